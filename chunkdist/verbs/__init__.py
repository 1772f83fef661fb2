"""One short function for each verb: unwrap, fit, tile, wrap."""

from chunkdist.verbs.matrix import condensed, pairwise
from chunkdist.verbs.neighbors import graph, nearest, within
from chunkdist.verbs.rowwise import outliers, paired
from chunkdist.verbs.statistics import fit, moments

__all__ = [
    "condensed", "fit", "graph", "moments", "nearest", "outliers", "paired", "pairwise", "within",
]  # fmt: skip
