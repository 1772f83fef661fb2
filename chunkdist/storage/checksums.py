"""Checksums of stored and staged files."""

from dataclasses import dataclass

from xxhash import xxh3_128, xxh3_128_hexdigest

from chunkdist.runtime.progress import check_stop
from chunkdist.storage.location import ABSENT, Location

READ_BYTES = 2**23
checksum = xxh3_128_hexdigest


class DamagedFile(OSError):
    """A file is gone, or does not hold what was written."""


@dataclass(frozen=True)
class CheckedFile:
    """A file, and what it must hold."""

    location: Location
    checksum: str

    def read(self, remedy: str) -> bytes:
        content = self.location.read_if_there()
        if content is None or checksum(content) != self.checksum:
            fault = "is gone" if content is None else "is damaged or was replaced"
            raise DamagedFile(f"{self.location} {fault}. {remedy}")
        return content

    def is_intact(self) -> bool:
        found = xxh3_128()
        try:
            with self.location.reading() as file:
                while content := file.read(READ_BYTES):
                    check_stop()
                    found.update(content)
        except (*ABSENT, IsADirectoryError):
            return False
        return found.hexdigest() == self.checksum


def seal(content: bytes) -> bytes:
    """`content` with its checksum, for a file that nothing else vouches for."""
    return checksum(content).encode() + content


def unseal(sealed: bytes | None) -> bytes | None:
    """The content, or None if it is damaged."""
    content = (sealed or b"")[len(checksum(b"")) :]
    return content if seal(content) == sealed else None
