"""A local folder that one job at a time may use."""

import os
from contextlib import suppress

from filelock import FileLock, Timeout

from chunkdist.storage.location import Location

LOCK = "lock"


class LockedFolder:
    """A folder that is created and held. Other stores than local ones have no locks."""

    def __init__(self, folder: Location, guards: object, private: bool = False) -> None:
        self.folder = folder
        folder.make_folder(private)
        self._lock = FileLock((folder / LOCK).path, thread_local=False) if folder.is_local else None
        try:
            if self._lock:
                self._lock.acquire(timeout=0)
        except Timeout:
            raise FileExistsError(
                f"Another job is writing {guards}. Wait for it, or choose another out=."
            ) from None

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def remove(self) -> None:
        """Empty it, unlock, and only then remove it: Windows and NFS keep an open file."""
        if not self._lock:
            self.folder.remove()
            return
        try:
            for name in {*self.folder.names()} - {LOCK}:
                (self.folder / name).remove()
        finally:
            self.release()
        with suppress(OSError):  # The next job may have moved in.
            (self.folder / LOCK).remove()
            os.rmdir(self.folder.path)
