"""The hot loops. Nothing here knows of metrics, labels or dask."""
