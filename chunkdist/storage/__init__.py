"""Results on disk: locations, locks, resuming, and the Zarr and Parquet formats."""
