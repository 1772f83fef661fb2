"""Statistics of the features, in NumPy. Nothing here knows of dask or labels."""
