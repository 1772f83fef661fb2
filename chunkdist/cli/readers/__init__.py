"""A path or URL in; a lazy table or array out. Nothing here knows about distances."""

from contextlib import ExitStack
from typing import Any

from chunkdist.cli.readers import arrays, delimited, parquet
from chunkdist.cli.readers.options import Options
from chunkdist.cli.readers.paths import locate

__all__ = ["Options", "read"]

READERS = {
    "parquet": parquet.read_parquet,
    "npy": arrays.read_npy,
    "netcdf": arrays.read_netcdf,
    "zarr": arrays.read_zarr,
}


def read(url: str, options: Options, cleanup: ExitStack) -> Any:
    """Open a file, folder or glob. The result is usable until ``cleanup`` closes."""
    kind, fs, paths = locate(url, options)
    if kind == "csv":
        return delimited.read_csv(fs, paths, options, cleanup)
    try:
        return READERS[kind](fs, paths, options)
    except (ValueError, OSError, KeyError) as error:
        # The libraries' messages seldom say which file they mean.
        raise ValueError(f"Cannot read {url} as {kind}: {error}") from error
