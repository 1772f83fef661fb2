"""The files in a folder or behind a glob.

Neither fsspec's `glob` nor Python's will do: both take an unreadable folder for an empty one.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import has_magic

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

TABLE_MARKERS = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    ".hoodie_partition_metadata": "a Hudi",
}
OWN_NOTES = "_chunkdist"


class Listing:
    def __init__(self, fs: AbstractFileSystem, is_data: Callable[[str], object]) -> None:
        self.fs = fs
        self.is_data = is_data
        self.is_local = isinstance(fs, LocalFileSystem)
        self._entries: dict[str, dict[str, bool]] = {}

    def entries(self, folder: str) -> dict[str, bool]:
        """The names in a folder, and whether each is a folder."""
        if folder not in self._entries:
            if self.is_local:  # fsspec takes a link for a file, and leaves out a broken one.
                found = {entry.name: entry.is_dir() for entry in os.scandir(folder or "/")}
            else:  # Consoles mark a folder on an object store with an empty key of its name.
                found = {
                    os.path.basename(entry["name"].rstrip("/")): entry["type"] == "directory"
                    for entry in self.fs.ls(folder, detail=True)
                    if entry["name"].strip("/") != folder.strip("/")
                    and not entry["name"].endswith("_$folder$")
                }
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
            if self.is_data(folder) or not has_files:  # Spark calls its folders x.parquet.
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
            is_hidden = name.startswith(".") and not part.startswith(".")
            is_note = name.startswith(OWN_NOTES) or (name[0] == "_" and not self.is_data(name))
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
        may_be_data = self.entries(folder)[name] or self.is_data(name)
        if name.startswith("_") and may_be_data and not name.startswith(OWN_NOTES):
            warnings.warn(f"Skipped {folder}/{name}: its name starts with _.", stacklevel=1)
        return not name.startswith(("_", "."))

    def real(self, path: str) -> str:
        return os.path.realpath(path) if self.is_local else path

    def _refuse_table(self, folder: str) -> None:
        """Such a table keeps superseded files, and only its log says which they are."""
        entries = self.entries(folder)
        kinds = [kind for marker, kind in TABLE_MARKERS.items() if marker in entries]
        notes = self.entries(f"{folder}/metadata") if entries.get("metadata") else ()
        if any(".metadata.json" in name for name in notes):
            kinds.append("an Iceberg")
        if kinds:
            raise ValueError(
                f"{folder} is {kinds[0]} table, whose files include superseded and deleted rows. "
                "Export its current rows to plain Parquet, and give that."
            )

    def refuse_tables_above(self, paths: list[str]) -> None:
        """In the folders that were searched, and above a table's data/ or year=2024/."""
        for folder in {os.path.dirname(path) for path in paths}:
            while folder in self._entries:
                self._refuse_table(folder)
                inner, folder = folder, os.path.dirname(folder)
                if re.search("/(data|[^/]*=[^/]*)$", inner):
                    with suppress(OSError):  # It is not part of the input, and may be closed.
                        self.entries(folder)
                if folder == inner:
                    break
