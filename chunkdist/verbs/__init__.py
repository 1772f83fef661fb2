"""The public functions. Each is a `Verb` for pass 1, and a few lines for pass 2."""

from chunkdist.verbs.indexing import index
from chunkdist.verbs.matrix import condensed, pairwise
from chunkdist.verbs.neighbors import graph, nearest, within
from chunkdist.verbs.outlier_scores import outliers
from chunkdist.verbs.row_pairs import paired
from chunkdist.verbs.statistics import fit, moments
from chunkdist.verbs.summaries import clusters, count_within, silhouette

__all__ = [
    "clusters", "condensed", "count_within", "fit", "graph", "index", "moments", "nearest",
    "outliers", "paired", "pairwise", "silhouette", "within",
]  # fmt: skip
