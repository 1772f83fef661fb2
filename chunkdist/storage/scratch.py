"""`Scratch`: a private folder for one job's temporary files, and how long it lasts."""

import atexit
import os
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask
import pyarrow as pa
from distributed import Client, Scheduler, default_client

from chunkdist.runtime.cluster import active_client
from chunkdist.runtime.progress import check_stop
from chunkdist.storage.checksums import DamagedFile, checksum
from chunkdist.storage.location import ABSENT, Location, PathLike, StorageOptions

MARKER = "scratch"
POLL_SECONDS = 2
LOST = (
    "It is a staged copy of the input. Call the verb again, with a scratch= folder that every "
    "worker shares and that nothing cleans while the result is in use."
)
_behind_lazy_results: "weakref.WeakValueDictionary[str, Scratch]" = weakref.WeakValueDictionary()


def temporary_folder(scratch: PathLike | None, storage_options: StorageOptions) -> Location:
    """The user's ``scratch=``, or else dask's temporary directory."""
    default = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    return Location.of(default) if scratch is None else Location.of(scratch, storage_options)


class Scratch:
    """A folder of temporary files. All that read it refer to this object, whose end frees it."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.is_created = folder, False

    @classmethod
    def inside(cls, parent: Location) -> "Scratch":
        """A new one, which `create` has yet to make."""
        return cls(parent / f"chunkdist-{uuid.uuid4().hex}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.folder,)

    def create(self) -> None:
        if not self.is_created:
            self.is_created = True
            self.folder.make_folder(private=True)  # A copy of the data is for its owner alone.
            (self.folder / MARKER).write(b"Staged input of a chunkdist job.\n")

    def remove(self) -> None:
        if self.is_created:
            self.is_created = False
            self.folder.remove()

    def require_shared(self) -> None:
        (self.folder / MARKER).require_shared("scratch=")

    def new_file(self) -> Location:
        if not (self.folder / MARKER).exists():
            raise ValueError(
                f"{self.folder} was deleted, or a worker cannot see it. Give scratch= a folder on "
                "a file system that every worker shares, or an object store's URL."
            )
        return self.folder / uuid.uuid4().hex

    def put(self, tables: Iterable[pa.Table]) -> list["StagedTable"]:
        """Write tables to one new file, from which each can be read alone."""
        file, staged, start = self.new_file(), [], 0
        with file.writing() as opened:
            for table in tables:
                with pa.ipc.new_stream(stream := pa.BufferOutputStream(), table.schema) as writer:
                    writer.write_table(table)
                content = memoryview(stream.getvalue())
                opened.write(content)
                staged.append(StagedTable(file, start, start + len(content), checksum(content)))
                start += len(content)
        return staged

    def remove_when_unused(self) -> None:
        """Remove it once the last lazy result that refers to it is gone, or at exit."""
        client = active_client()
        removal = _Removal(self.folder, os.getpid(), frozenset(client.futures if client else ()))
        atexit.register(removal.now)
        weakref.finalize(self, removal.soon).atexit = False
        if client is None:  # A scheduler in this process would keep its copies alive in its logs.
            _behind_lazy_results[str(self.folder)] = self


def read_staged(file: Location, start: int, stop: int) -> bytes:
    check_stop()
    try:
        return file.read(start, stop)
    except ABSENT:
        raise DamagedFile(f"{file} is gone. {LOST}") from None


@dataclass(frozen=True)
class StagedTable:
    """An Arrow stream that is a part of a file in scratch."""

    file: Location
    start: int
    stop: int
    checksum: str

    def read(self) -> pa.Table:
        if checksum(content := read_staged(self.file, self.start, self.stop)) != self.checksum:
            raise DamagedFile(f"{self.file} is damaged. {LOST}")
        return pa.ipc.open_stream(content).read_all()

    def describe(self) -> list[Any]:
        """Where it is, as JSON from which a later run can `restore` it."""
        return [self.file.name, self.start, self.stop, self.checksum]

    @classmethod
    def restore(cls, described: list[Any], folder: Location) -> "StagedTable":
        return cls(folder / described[0], *described[1:])


def _unpickle(folder: Location) -> Scratch:
    return _behind_lazy_results.get(str(folder)) or Scratch(folder)


@dataclass(frozen=True, eq=False)
class _Removal:
    folder: Location
    process: int
    earlier_futures: frozenset[Hashable]
    """The futures that were there before the result, and so cannot come from it."""

    def now(self) -> None:
        atexit.unregister(self.now)
        if self.process == os.getpid():  # A forked child inherits exit handlers.
            with suppress(OSError):
                self.folder.remove()

    def soon(self) -> None:
        client = None
        with suppress(ValueError):  # dask's own lookup raises on the thread of the client's loop.
            client = default_client()
        futures = {*client.futures} - self.earlier_futures if client else set()
        if not futures and self.folder.is_local:
            self.now()
            return
        # The collector may call this from any thread, also one that serves the network.
        with suppress(RuntimeError):  # Python is exiting.
            threading.Thread(target=self._after, args=[client, futures], daemon=True).start()

    def _after(self, client: Client | None, futures: set[Hashable]) -> None:
        """A result that was persisted and then dropped has tasks that may yet read the folder."""
        while futures and client is not None and client.status == "running":
            with suppress(Exception):
                if futures.isdisjoint(client.futures) and not client.run_on_scheduler(
                    _knows_any, futures
                ):
                    break
            time.sleep(POLL_SECONDS)
        self.now()


def _knows_any(keys: set[Hashable], dask_scheduler: Scheduler) -> bool:
    return any(key in dask_scheduler.tasks for key in keys)
