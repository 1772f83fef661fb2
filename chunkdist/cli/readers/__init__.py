"""A path or URL in; a lazy table or array out. Nothing here knows about distances."""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from fsspec import AbstractFileSystem

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import Located, locate

__all__ = ["ReadOptions", "read", "read_together"]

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


def read_together(sides: list[tuple[str, ReadOptions]], cleanup: ExitStack) -> list[Any]:
    """Open the inputs of one job, such that their keys can be compared."""
    located = [locate(url, options) for url, options in sides]
    are_text = all(kind == "csv" for kind, _, _ in located)
    opened = [
        # Beside a file whose keys have types, text may have to be numbers too.
        _open(url, found, options if are_text else replace(options, measures=options.keys), cleanup)
        for (url, options), found in zip(sides, located)
    ]
    options = sides[0][1]
    for name in {*options.keys} - {*options.measures} if are_text else ():
        kinds = [frame[name].dtype.kind if name in frame.columns else "" for frame in opened]
        if {"i", "O"} <= {*kinds}:  # Whole numbers print as they were typed.
            opened = [frame.astype({name: "string"}) for frame in opened]
    return opened


def read(url: str, options: ReadOptions, cleanup: ExitStack) -> Any:
    """Open a file, folder or glob. The result is usable until ``cleanup`` closes."""
    return read_together([(url, options)], cleanup)[0]


def _open(url: str, found: Located, options: ReadOptions, cleanup: ExitStack) -> Any:
    kind, fs, paths = found
    reader = getattr(import_module(f"{__name__}.{MODULES[kind]}"), f"read_{kind}")
    if kind == "csv":
        return reader(fs, paths, options, cleanup)
    try:
        if kind not in ("zarr", "mtx") and not _can_seek(fs, paths[0]):
            fs, paths = _downloaded(fs, paths, options, cleanup)
        return reader(fs, paths, options)
    except (ValueError, OSError, KeyError) as error:
        # The libraries' messages seldom say which file they mean.
        raise ValueError(f"Cannot read {url} as {kind}: {error}") from error


def _can_seek(fs: AbstractFileSystem, path: str) -> bool:
    """Whether a file can be read in parts. A web server need not give its length, nor a range."""
    if "http" not in fs.protocol:
        return True
    with suppress(ValueError), fs.open(path, cache_type="none") as file:
        file.seek(1)
        return len(file.read(1)) == 1
    return False


def _downloaded(
    fs: AbstractFileSystem, paths: list[str], options: ReadOptions, cleanup: ExitStack
) -> tuple[AbstractFileSystem, list[str]]:
    from chunkdist.storage.scratch import Scratch, temporary_folder

    scratch = Scratch.inside(temporary_folder(options.scratch, options.storage_options))
    cleanup.callback(scratch.remove)
    scratch.create()
    copies = [scratch.new_file() for _ in paths]
    for path, copy in zip(paths, copies):
        with fs.open(path, block_size=0) as download, copy.writing() as file:
            shutil.copyfileobj(download, file, 2**20)
    return scratch.folder.filesystem, [copy.path for copy in copies]
