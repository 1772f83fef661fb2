"""A path or URL in; a lazy table or array out. Nothing here knows about distances."""

from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from typing import Any

from chunkdist.cli.readers.files import Files
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import locate

__all__ = ["ReadOptions", "read_together"]

# The module of each format's reader. Only that one is imported, since xarray and scipy are slow to.
MODULES = {
    "csv": "delimited",
    "excel": "delimited",
    "parquet": "parquet",
    "arrow": "records",
    "jsonl": "records",
    "npy": "arrays",
    "npz": "sparse",
    "mtx": "sparse",
    "netcdf": "grids",
    "zarr": "grids",
}


def read_together(sides: list[tuple[str, ReadOptions]], cleanup: ExitStack) -> list[Any]:
    """The inputs of one job, with keys that can be compared. They last until `cleanup` closes."""
    located = [locate(url, options) for url, options in sides]
    are_text = all(MODULES[kind] == "delimited" for kind, _, _ in located)
    opened = []
    for (_, options), (kind, fs, paths) in zip(sides, located):
        # Beside a file whose keys have types, text may have to be numbers too.
        own = options if are_text else replace(options, number_keys=options.keys)
        read = getattr(import_module(f"{__name__}.{MODULES[kind]}"), f"read_{kind}")
        opened.append(read(Files(fs, paths, own, cleanup)))
    for name in {*options.keys} - {*options.measures} if are_text else ():
        kinds = [frame[name].dtype.kind if name in frame.columns else "" for frame in opened]
        if {"i", "O"} <= {*kinds}:  # Whole numbers print as they were typed.
            opened = [frame.astype({name: "string"}) for frame in opened]
    return opened
