"""Which files a path, URL or glob means, and their format."""

import warnings
from glob import has_magic
from pathlib import PurePosixPath

from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem, url_to_fs
from fsspec.utils import infer_compression

from chunkdist.cli.readers.listing import Listing
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.extras import require_for_url

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".vec"], "csv"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], "netcdf"),
    ".npy": "npy",
    ".npz": "npz",
    ".mtx": "mtx",
    ".zarr": "zarr",
}
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
Located = tuple[str, AbstractFileSystem, list[str]]
"""The format, the file system, and the files in natural order."""


def _name(path: str) -> PurePosixPath:
    return PurePosixPath((path.partition("?")[0] if path.startswith("http") else path).lower())


def compression(path: str) -> str | None:
    method = infer_compression(_name(path).name)
    return None if method == "zip" else method  # fsspec would read just an archive's first file.


def _format(path: str) -> str | None:
    name = _name(path)
    return FORMATS.get((name.with_suffix("") if compression(path) else name).suffix)


def _once_each(paths: list[str], listing: Listing) -> list[str]:
    first: dict[str, str] = {}
    for path in paths:
        if (earlier := first.setdefault(listing.real(path), path)) != path:
            warnings.warn(f"Skipped {path}: it is the same file as {earlier}.", stacklevel=1)
    return [*first.values()]


def locate(url: str, options: ReadOptions) -> Located:
    require_for_url(url)
    fs, root = url_to_fs(url, **(options.storage_options or {}))
    if (options.format or _format(root)) == "zarr":
        return "zarr", fs, [root]
    listing = Listing(fs, _format)
    # A name such as "data [2].csv" is a glob only if there is no such file.
    if fs.isfile(root):
        paths = [root]
    elif (is_folder := fs.isdir(root)) or has_magic(root):
        if is_folder and any(fs.exists(f"{root}/{marker}") for marker in ZARR_MARKERS):
            return "zarr", fs, [root]
        found = listing.below(root.rstrip("/")) if is_folder else listing.glob(root)
        listing.refuse_tables_above(found)
        paths = _once_each(sorted(found, key=natural_sort_key), listing)
    else:
        fs.info(root)  # Tells a missing file from a refused login.
        paths = [root]
    if not paths:
        raise FileNotFoundError(f"No files found at {url}.")

    examples = {options.format or _format(path): path for path in paths}
    if len(examples) > 1:
        raise ValueError(
            f"{url} holds several kinds of file ({', '.join(examples.values())}). "
            "Choose with a glob in quotes, such as 'folder/*.parquet'."
        )
    (kind,) = examples
    if kind is None:
        raise ValueError(
            f"Cannot tell the format of {paths[0]} from its name. "
            "Pass --format csv, parquet, zarr, netcdf, npy, npz or mtx; "
            "save a workbook as CSV first."
        )
    return kind, fs, paths
