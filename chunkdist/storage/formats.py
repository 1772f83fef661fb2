"""What a `Store` needs to know of a format."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar, Literal

from chunkdist.storage.checksums import CheckedFile
from chunkdist.storage.location import Location
from chunkdist.storage.manifest import JSON_MANIFEST, Manifest

Suffix = Literal[".zarr", ".parquet"]
RUN_AGAIN = "Open the result anew if it was overwritten; otherwise run its job again to repair it."


def part_name(number: int) -> str:
    """Of the file for one block of a table."""
    return f"part-{number:07}.parquet"


class Format(ABC):
    manifest_name: ClassVar[str]
    reader: ClassVar[str]
    """The function that opens it without chunkdist."""
    unfinished_mark: ClassVar[str | None] = None
    """A file that makes readers fail, for a format that has none whose absence does."""

    @abstractmethod
    def encode_manifest(self, manifest: Manifest, folder: Location) -> bytes: ...

    def read_manifest(self, folder: Location) -> Manifest | None:
        text = (folder / JSON_MANIFEST).read_if_there()
        return None if text is None else Manifest.from_json(text)

    def is_manifest_intact(self, folder: Location) -> bool:
        """In what the manifest's own checksum does not cover."""
        return True

    @abstractmethod
    def owns(self, name: str) -> bool:
        """Whether a name in the folder is one that the format itself gives."""

    @abstractmethod
    def is_readable(self, folder: Location) -> bool: ...

    @abstractmethod
    def shut_out_readers(self, folder: Location) -> None: ...

    @abstractmethod
    def open(self, files: dict[str, CheckedFile], manifest: Manifest) -> object:
        """The lazy result, which checks each file as it reads it."""


def format_for(suffix: Suffix) -> Format:
    """Imported on demand, since Zarr and xarray are slow to import."""
    return import_module(f"chunkdist.storage{suffix}").FORMAT
