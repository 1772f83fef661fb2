"""Exact, fast distances and similarities for data too big for memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chunkdist import accessor

if TYPE_CHECKING:
    from chunkdist import plot, sklearn  # noqa: F401
    from chunkdist.verbs.classify import classify
    from chunkdist.verbs.clusters import clusters
    from chunkdist.verbs.condensed import condensed
    from chunkdist.verbs.count_within import count_within
    from chunkdist.verbs.deduplicate import deduplicate
    from chunkdist.verbs.diverse import diverse
    from chunkdist.verbs.fit import fit
    from chunkdist.verbs.graph import graph
    from chunkdist.verbs.hdbscan import hdbscan
    from chunkdist.verbs.index import index
    from chunkdist.verbs.kmedoids import kmedoids
    from chunkdist.verbs.linkage import linkage
    from chunkdist.verbs.match import match
    from chunkdist.verbs.metric import Metric
    from chunkdist.verbs.moments import moments
    from chunkdist.verbs.nearest import nearest
    from chunkdist.verbs.outliers import outliers
    from chunkdist.verbs.paired import paired
    from chunkdist.verbs.pairwise import pairwise
    from chunkdist.verbs.silhouette import silhouette
    from chunkdist.verbs.within import within

__version__ = "0.3.0"
__all__ = [
    "Metric",
    "classify",
    "clusters",
    "condensed",
    "count_within",
    "deduplicate",
    "diverse",
    "fit",
    "graph",
    "hdbscan",
    "index",
    "kmedoids",
    "linkage",
    "match",
    "moments",
    "nearest",
    "outliers",
    "paired",
    "pairwise",
    "silhouette",
    "within",
]

accessor.register()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `chunkdist --help` does not wait for dask and Numba.
    if name in ("plot", "sklearn"):
        return import_module(f"chunkdist.{name}")
    if name in __all__:
        return getattr(import_module(f"chunkdist.verbs.{name.lower()}"), name)
    raise AttributeError(f"module 'chunkdist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plot", "sklearn"]
