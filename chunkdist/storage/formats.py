"""What all stored formats share: the manifest, and what a `Store` needs to know of a format."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Literal

import numpy as np

from chunkdist.storage.checksums import CheckedFile, checksum
from chunkdist.storage.location import Location

Suffix = Literal[".zarr", ".parquet"]
RUN_AGAIN = "Open the result anew if it was overwritten; otherwise run its job again to repair it."
FORMAT = 2
JSON_MANIFEST = "_chunkdist.json"


@dataclass(frozen=True)
class Identity:
    """What tells one job from another, whatever its chunks, memory and cluster."""

    ordered: str
    """A hash of the call, and of the rows in the order read."""
    unordered: str | None = None
    """For shuffled input, a hash of the call, the dask expression, and the rows in any order."""
    sample: list[str] = field(default_factory=list)
    """The values of a user's metric on some pairs, as text."""

    def is_same_job(self, other: "Identity") -> bool:
        same_rows = self.ordered == other.ordered or (self.unordered or False) == other.unordered
        own, theirs = np.array(self.sample, float), np.array(other.sample, float)
        # Another processor may round the last digits another way.
        is_close = own.shape == theirs.shape and np.allclose(own, theirs, 1e-12, 0, equal_nan=True)
        return same_rows and is_close


@dataclass(frozen=True)
class Manifest:
    """The record in a stored result that says whose it is and what it holds."""

    format: int
    about: dict[str, str]
    """The verb, metric and parameters, for people."""
    entries: list[str]
    """Names in the folder that belong to chunkdist, besides the format's own."""
    identity: Identity | None = None
    """The job's identity; None in format 1, whose hash could take one job for another."""
    id: str = ""
    """A name that is new each time that a job starts from nothing."""
    plan: dict[str, Any] = field(default_factory=dict)
    """The block sizes, which a resumed job has to keep."""
    files: dict[str, str] | None = None
    """The checksum of each file, once the job is finished."""

    def to_json(self) -> bytes:
        record = asdict(self)
        return json.dumps(record | {"checksum": checksum(json.dumps(record).encode())}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest | None":
        """The manifest, or None if it is damaged. Of another format, just enough to replace it."""
        try:
            record = json.loads(text)
            if record["format"] > FORMAT:
                return cls(record["format"], {}, [])
            if record["format"] == 1 and "checksum" not in record:
                return cls(1, record["about"], record["entries"])
            if record.pop("checksum") != checksum(json.dumps(record).encode()):
                return None
            return cls(**record | {"identity": Identity(**record["identity"])})
        except (ValueError, KeyError, TypeError):
            return None


def part_name(number: int) -> str:
    """The name of the file for one block of a table."""
    return f"part-{number:07}.parquet"


class Format(ABC):
    """A file format, as far as a `Store` has to know it."""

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
        """Whether the manifest is intact in what its own checksum does not cover."""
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
    """The format of a suffix. It is imported on demand, since Zarr and xarray are slow to."""
    return import_module(f"chunkdist.storage{suffix}").FORMAT
