"""What each metric is, in NumPy. Nothing here knows of dask or labels."""

from chunkdist.metrics.base import Metric
from chunkdist.metrics.registry import REGISTRY, lookup

__all__ = ["REGISTRY", "Metric", "lookup"]
