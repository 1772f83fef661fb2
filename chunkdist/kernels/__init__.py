"""How each family of metrics is computed on blocks of rows, in NumPy. Nothing here knows of dask."""
