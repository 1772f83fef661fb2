"""The record in a stored result that says whose it is and what it holds."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chunkdist.storage.checksums import checksum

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
        return same_rows and own.shape == theirs.shape and np.allclose(own, theirs, 1e-12, 0, True)


@dataclass(frozen=True)
class Manifest:
    format: int
    about: dict[str, str]
    """The verb, metric and parameters, for people."""
    entries: list[str]
    """Names in the folder that belong to chunkdist, besides the format's own."""
    identity: Identity | None = None
    """None in format 1, whose hash could take one job for another."""
    id: str = ""
    """New each time that a job starts from nothing."""
    plan: dict[str, Any] = field(default_factory=dict)
    """The block sizes, which a resumed job has to keep."""
    files: dict[str, str] | None = None
    """The checksum of each file, once the job is finished."""

    def to_json(self) -> bytes:
        record = asdict(self)
        return json.dumps(record | {"checksum": checksum(json.dumps(record).encode())}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest | None":
        """None if it is damaged. Of another format, only enough to describe and replace it."""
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
