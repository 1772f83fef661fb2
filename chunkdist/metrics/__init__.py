"""What each metric is, in NumPy. Nothing here knows of dask."""

from chunkdist.metrics.definition import FittedMetric, Metric
from chunkdist.metrics.kernel import Kernel, Settings
from chunkdist.metrics.registry import REGISTRY, MetricLike, lookup

__all__ = ["REGISTRY", "FittedMetric", "Kernel", "Metric", "MetricLike", "Settings", "lookup"]
