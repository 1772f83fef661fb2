"""A path or URL in; a lazy table or array out. Nothing here knows about distances."""

from contextlib import ExitStack
from importlib import import_module
from typing import Any

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import locate

__all__ = ["ReadOptions", "read"]

# The module of each format's reader. Only that one is imported, since xarray and scipy are slow to.
MODULES = {
    "csv": "delimited",
    "parquet": "parquet",
    "npy": "arrays",
    "npz": "sparse",
    "mtx": "sparse",
    "netcdf": "grids",
    "zarr": "grids",
}


def read(url: str, options: ReadOptions, cleanup: ExitStack) -> Any:
    """Open a file, folder or glob. The result is usable until ``cleanup`` closes."""
    kind, fs, paths = locate(url, options)
    reader = getattr(import_module(f"{__name__}.{MODULES[kind]}"), f"read_{kind}")
    if kind == "csv":
        return reader(fs, paths, options, cleanup)
    try:
        return reader(fs, paths, options)
    except (ValueError, OSError, KeyError) as error:
        # The libraries' messages seldom say which file they mean.
        raise ValueError(f"Cannot read {url} as {kind}: {error}") from error
