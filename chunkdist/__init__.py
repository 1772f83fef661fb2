"""Exact, fast distances and similarities for data too big for memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chunkdist import accessor

if TYPE_CHECKING:
    from chunkdist import plot, sklearn  # noqa: F401
    from chunkdist.kernels.definition import Metric
    from chunkdist.verbs import (
        clusters,
        condensed,
        count_within,
        fit,
        graph,
        index,
        moments,
        nearest,
        outliers,
        paired,
        pairwise,
        silhouette,
        within,
    )

__version__ = "0.3.0"
__all__ = [
    "Metric",
    "clusters",
    "condensed",
    "count_within",
    "fit",
    "graph",
    "index",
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
        home = "kernels.definition" if name == "Metric" else "verbs"
        return getattr(import_module(f"chunkdist.{home}"), name)
    raise AttributeError(f"module 'chunkdist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plot", "sklearn"]
