"""The only code that builds dask graphs: block plan, first pass, tiles and stores."""
