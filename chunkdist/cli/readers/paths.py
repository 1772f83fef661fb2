"""Which files a path, URL or glob means, and their format."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import PurePosixPath

from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.extras import require_for_url
from chunkdist.storage.location import entries_of

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".vec"], "csv"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], "netcdf"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm"], "excel"),
    ".npy": "npy",
    ".npz": "npz",
    ".mtx": "mtx",
    ".zarr": "zarr",
}
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
TABLE_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", ".hoodie_partition_metadata": "Hudi"}
HIDDEN = (".", "~$")  # Excel keeps ~$x.xlsx beside a workbook that is open.
OWN_NOTES = "_chunkdist"


def _name(path: str) -> PurePosixPath:
    return PurePosixPath((path.partition("?")[0] if path.startswith("http") else path).lower())


def compression(path: str) -> str | None:
    method = infer_compression(_name(path).name)
    return None if method == "zip" else method  # fsspec would read just an archive's first file.


def suffix(path: str) -> str:
    name = _name(path)
    return (name.with_suffix("") if compression(path) else name).suffix


def _format(path: str) -> str | None:
    return FORMATS.get(suffix(path))


class Listing:
    """The files in a folder or behind a glob.

    Neither fsspec's `glob` nor Python's will do: both take an unreadable folder for an empty one.
    """

    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self.is_local = isinstance(fs, LocalFileSystem)
        self._entries: dict[str, dict[str, bool]] = {}

    def entries(self, folder: str) -> dict[str, bool]:
        """The names in a folder, and whether each is a folder."""
        if folder not in self._entries:
            if self.is_local:  # fsspec takes a link for a file, and leaves out a broken one.
                found = {entry.name: entry.is_dir() for entry in os.scandir(folder or "/")}
            else:
                found = entries_of(self.fs, folder)
            self._entries[folder] = found
        return self._entries[folder]

    def below(self, folder: str) -> list[str]:
        """Every file, without the notes that writers keep in _SUCCESS, .crc and the like."""
        files = []
        for inner in self._folders(folder):
            names = [name for name, is_folder in self.entries(inner).items() if not is_folder]
            files += [f"{inner}/{name}" for name in names if self._is_plain(inner, name)]
        return files

    def glob(self, pattern: str) -> list[str]:
        parts = pattern.split("/")
        start = next(n for n, part in enumerate(parts) if has_magic(part))
        try:
            self.entries(root := "/".join(parts[:start]))
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = dict(self._matches(root, parts[start:]))
        files = [path for path, is_folder in found.items() if not is_folder]
        has_files = bool(files)
        for folder in filter(found.get, found):
            if _format(folder) or not has_files:  # Spark calls its folders x.parquet.
                files += self.below(folder)
            elif "**" not in parts:
                warnings.warn(f"Skipped the folder {folder}: the glob matches files.", stacklevel=1)
        return [*dict.fromkeys(files)]

    def _matches(self, folder: str, parts: list[str]) -> Iterator[tuple[str, bool]]:
        part, *rest = parts
        if part == "**":
            for inner in self._folders(folder):
                yield from self._matches(inner, rest or ["*"])
            return
        for name, is_folder in self.entries(folder).items():
            is_hidden = name.startswith(HIDDEN) and not part.startswith(HIDDEN)
            is_note = name.startswith(OWN_NOTES) or (name[0] == "_" and not _format(name))
            is_match = fnmatchcase(name, part.replace("[^", "[!")) and not is_hidden
            if name != part and (not is_match or (is_note and not (is_folder and rest))):
                continue
            if not rest:
                yield f"{folder}/{name}", is_folder
            elif is_folder:
                yield from self._matches(f"{folder}/{name}", rest)

    def _folders(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        """This folder and all below it."""
        if (real := self.real(folder)) not in above:  # A link may lead back up.
            yield folder
            for name, is_folder in self.entries(folder).items():
                if is_folder and self._is_plain(folder, name):
                    yield from self._folders(f"{folder}/{name}", (*above, real))

    def _is_plain(self, folder: str, name: str) -> bool:
        may_be_data = self.entries(folder)[name] or _format(name)
        if name.startswith("_") and may_be_data and not name.startswith(OWN_NOTES):
            warnings.warn(f"Skipped {folder}/{name}: its name starts with _.", stacklevel=1)
        return not name.startswith(("_", *HIDDEN))

    def real(self, path: str) -> str:
        return os.path.realpath(path) if self.is_local else path

    def _refuse_table(self, folder: str) -> None:
        """Refuse a Delta, Hudi or Iceberg table: only its log says which files are superseded."""
        entries = self.entries(folder)
        kinds = [kind for marker, kind in TABLE_MARKERS.items() if marker in entries]
        notes = self.entries(f"{folder}/metadata") if entries.get("metadata") else ()
        if any(".metadata.json" in name for name in notes):
            kinds.append("Iceberg")
        if kinds:
            raise ValueError(
                f"{folder} is a table in {kinds[0]} format, whose files include superseded and "
                "deleted rows. Export its current rows to plain Parquet, and give that."
            )

    def refuse_tables_above(self, paths: list[str]) -> None:
        """Refuse such tables among the folders searched, and above a data/ or year=2024/."""
        for folder in {os.path.dirname(path) for path in paths}:
            while folder in self._entries:
                self._refuse_table(folder)
                inner, folder = folder, os.path.dirname(folder)
                if re.search("/(data|[^/]*=[^/]*)$", inner):
                    with suppress(OSError):  # It is not part of the input, and may be closed.
                        self.entries(folder)
                if folder == inner:
                    break


def _once_each(paths: list[str], listing: Listing) -> list[str]:
    first: dict[str, str] = {}
    for path in paths:
        if (earlier := first.setdefault(listing.real(path), path)) != path:
            warnings.warn(f"Skipped {path}: it is the same file as {earlier}.", stacklevel=1)
    return [*first.values()]


def locate(url: str, options: ReadOptions) -> tuple[str, AbstractFileSystem, list[str]]:
    """The format, the file system, and the files in natural order."""
    require_for_url(url)
    fs, root = url_to_fs(url, **(options.storage_options or {}))
    if (options.format or _format(root)) == "zarr":
        return "zarr", fs, [root]
    listing = Listing(fs)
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
            f"Cannot tell the format of {paths[0]} from its name. Pass --format, if it is one of "
            f"{', '.join(dict.fromkeys(FORMATS.values()))}; or else save it as one of these."
        )
    return kind, fs, paths
