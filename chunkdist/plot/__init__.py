"""Pictures of results, on matplotlib. A large result is reduced to what the picture can show."""

from chunkdist.plot.heatmaps import heatmap
from chunkdist.plot.scores import outliers
from chunkdist.plot.trees import dendrogram

__all__ = ["dendrogram", "heatmap", "outliers"]
