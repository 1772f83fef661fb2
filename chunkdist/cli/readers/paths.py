"""Which files a path, URL or glob means, and their format."""

from glob import has_magic
from pathlib import PurePosixPath

from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem, url_to_fs
from fsspec.utils import infer_compression

from chunkdist.cli.readers.options import Options
from chunkdist.extras import require_for_url

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], "netcdf"),
    ".npy": "npy",
    ".zarr": "zarr",
}
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _name(path: str) -> PurePosixPath:
    return PurePosixPath((path.partition("?")[0] if path.startswith("http") else path).lower())


def compression(path: str) -> str | None:
    method = infer_compression(_name(path).name)
    return None if method == "zip" else method  # fsspec would read just an archive's first file.


def _format(path: str) -> str | None:
    name = _name(path)
    return FORMATS.get((name.with_suffix("") if compression(path) else name).suffix)


def locate(url: str, options: Options) -> tuple[str, AbstractFileSystem, list[str]]:
    """The format, the file system, and the files in natural order."""
    require_for_url(url)
    fs, root = url_to_fs(url, **(options.storage_options or {}))
    if (options.format or _format(root)) == "zarr":
        return "zarr", fs, [root]
    # A name such as "data [2].csv" is a glob only if there is no such file.
    if fs.isfile(root):
        paths = [root]
    elif fs.isdir(root):
        if any(fs.exists(f"{root}/{marker}") for marker in ZARR_MARKERS):
            return "zarr", fs, [root]
        # Writers keep their own notes in _SUCCESS, .crc, _temporary/ and the like.
        inside = {path: "/" + path.removeprefix(root) for path in fs.find(root)}
        paths = [path for path, rest in inside.items() if "/_" not in rest and "/." not in rest]
    elif has_magic(root):
        found = fs.glob(root, detail=True)
        paths = [path for path, info in found.items() if info["type"] != "directory"]
        paths = [path for path in paths if not _name(path).name.startswith(("_", "."))]
    else:
        fs.info(root)  # Tells a missing file from a refused login.
        paths = [root]
    if not paths:
        raise FileNotFoundError(f"No files found at {url}.")

    paths.sort(key=natural_sort_key)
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
            "Pass --format csv, parquet, zarr, netcdf or npy; save a workbook as CSV first."
        )
    return kind, fs, paths
