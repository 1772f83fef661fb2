"""How a task writes a file of a result.

It writes into a folder of its run's own, and the calling process moves the file into place. So a
task that is run twice, or that ends after its job was stopped, cannot touch any result.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_128

from chunkdist.runtime.progress import check_stop
from chunkdist.storage.location import Location


class Receipt(NamedTuple):
    """A task's word that it has written a file."""

    name: str
    """The file's path in the result."""
    waiting_as: str
    checksum: str


class HashingStream:
    """As much of a file as Parquet's writer needs."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.hash = file, xxh3_128()

    def write(self, content: bytes | memoryview) -> int:
        check_stop()
        self.hash.update(content)
        return self.file.write(content)


@dataclass(frozen=True)
class Writer:
    """What a task needs to write a file of a result."""

    out: Location
    owner_file: Location
    """The file that names the one run that may write."""
    folder: Location
    """The folder that is named after this run."""

    @property
    def is_owner(self) -> bool:
        return self.owner_file.read_if_there() == self.folder.name.encode()

    def require_owner(self) -> None:
        if not self.is_owner:
            raise FileExistsError(
                f"Another job took over {self.out}, or {self.owner_file.parent} was deleted or is "
                "out of this worker's sight. Let one job at a time write there, on storage that "
                "all workers share, and call again."
            )

    def write(self, name: str, fill: Callable[[HashingStream], object]) -> Receipt:
        self.require_owner()
        file = self.folder / uuid.uuid4().hex
        with file.writing(durable=True) as opened:
            fill(stream := HashingStream(opened))
        if not self.is_owner:  # Whoever took over may have cleared up already.
            file.remove()
            self.require_owner()
        return Receipt(name, file.name, stream.hash.hexdigest())

    def write_bytes(self, name: str, content: bytes) -> Receipt:
        return self.write(name, lambda stream: stream.write(content))
