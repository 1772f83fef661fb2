"""A result on disk: whose it is, whether it is whole, and how to resume or replace it.

Blocks are written in place, and the file that lets readers in comes last. What a job needs only
while it runs lies in a work folder beside the result. Subclasses know the two formats.
"""

import errno
import io
import json
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
from dask.utils import format_bytes
from filelock import FileLock, Timeout

from chunkdist.prepare.fingerprint import digest
from chunkdist.stats.moments import Moments
from chunkdist.storage.location import TEMPORARY, Place

FORMAT = 1
MANIFEST = "_chunkdist.json"
MARKER = "0-unfinished.parquet"  # Not valid Parquet, and first by name, so readers fail at once.
ROOT = "zarr.json"


class Identity(NamedTuple):
    """Digests of a job: with its rows in the order read, and with a shuffle's in any order."""

    ordered: str
    unordered: str
    shuffled: bool


class DiskTooSmall(OSError, ValueError):
    pass


@dataclass(frozen=True)
class Writer:
    """What a task needs in order to store a block."""

    folder: Place
    run: Place
    run_id: bytes

    def file(self, name: str) -> Place:
        """Refuses once another run has taken over, so that two runs' blocks never mix."""
        with suppress(FileNotFoundError):
            if self.run.read() == self.run_id:
                return self.folder / name
        raise FileExistsError(
            f"Another job took over {self.folder}, or this worker cannot see it. Let one job at "
            "a time write there, on storage that all workers share."
        )


class Store:
    suffix: ClassVar[str]

    def __init__(self, out: Any, overwrite: bool, scratch: Any, storage_options: Any) -> None:
        if not os.fspath(out).rstrip("/\\").lower().endswith(self.suffix):
            raise ValueError(f"out={os.fspath(out)!r} must end in {self.suffix} for this result.")
        self.out = self.folder = Place.of(out, storage_options)
        self.overwrite, self.storage_options = overwrite, storage_options
        self.work = Place(self.out.fs, f"{self.out.path}.chunkdist-work")
        self.scratch = self.work / "staged"
        if scratch is not None:  # Named after the result, so that a later run can clear it.
            self.scratch = (
                Place.of(scratch, storage_options) / f"chunkdist-{digest(str(self.out))[:16]}"
            )
        self.manifest: dict[str, Any] = {}
        self.moments: Moments | None = None
        self._lock: Any = None

    # What each format supplies

    def is_published(self, folder: Place) -> bool:
        raise NotImplementedError

    def missing(self) -> set[str]:
        """The blocks of `manifest["plan"]` that are absent or cut short."""
        raise NotImplementedError

    def withdraw(self) -> None:
        """Make readers fail on the folder."""
        raise NotImplementedError

    # Before the job is known

    def open(self) -> None:
        self._read_manifest(self.out)
        if self.out.is_local:
            os.makedirs(self.work.path, exist_ok=True)
            lock = FileLock((self.work / "lock").path, timeout=0, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                raise FileExistsError(
                    f"Another job is writing {self.out}. Wait for it, or choose another out=."
                ) from None
            self._lock = lock
            if (self.work / "old").exists() and not self.out.exists():
                os.rename((self.work / "new").path, self.out.path)  # A swap was cut short.
        probe = self.work / "probe"
        probe.write(b"")
        try:
            probe.check_shared("out=")
        finally:
            probe.remove()

    def _read_manifest(self, folder: Place) -> dict[str, Any] | None:
        """None for a free path. Anything that is not a result of ours is refused."""
        if not folder.exists():
            return None
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            manifest = json.loads((folder / MANIFEST).read())
            if manifest["format"] > FORMAT:
                raise FileExistsError(f"{folder} comes from a newer chunkdist. Upgrade to use it.")
            return manifest
        if folder.fs.isdir(folder.path) and all(map(_is_leftover, folder.names())):
            return None
        raise FileExistsError(
            f"{folder} exists and is not a chunkdist result, so it is left alone, even with "
            "overwrite=True. Choose another out=."
        )

    @property
    def has_history(self) -> bool:
        return (self.out / MANIFEST).exists()

    # Once it is known

    def claim(self, job: Identity) -> bool:
        """Take the path for this job. True if its result is already there, whole."""

        def is_this_job(manifest: dict[str, Any] | None) -> bool:
            key = "unordered" if job.shuffled else "ordered"
            return manifest is not None and manifest[key] == getattr(job, key)

        found = self._read_manifest(self.out)
        if found and not is_this_job(found):
            self._check_replaceable(found)
            if self.out.is_local and self.is_published(self.out):
                self.folder = self.work / "new"
                found = self._read_manifest(self.folder)
        self.job = job
        if found and is_this_job(found):
            self.manifest = found
            if self.is_published(self.folder) and not self.missing():
                # Unless another job is part of the way to replacing it.
                if self.folder != self.out or not (self.work / "new").exists():
                    self.close_up()
                return True
        return False

    def restart_unless(self, job: Identity) -> None:
        """Finished blocks are of use only if the rows are in the same order as they were."""
        self.job = job
        if self.manifest.get("ordered") != job.ordered:
            self.manifest = {}

    def _check_replaceable(self, found: dict[str, Any]) -> None:
        if not self.overwrite:
            raise FileExistsError(
                f"{self.out} holds another job's result ({found['about']['verb']}, "
                f"{found['about']['metric']}): its data, labels, metric, parameters or dtype "
                "differ. Choose another out=, or pass overwrite=True to replace it."
            )
        for name in self.out.names():
            if not _is_ours(name, found):
                raise FileExistsError(
                    f"{self.out} also holds {name!r}, which chunkdist did not write. Move it "
                    "away before replacing the result, or choose another out=."
                )

    def recall(self, name: str) -> bytes | None:
        """A note that an earlier run of this job left in the work folder."""
        note = self.work / "notes" / f"{self.manifest.get('ordered')}-{name}"
        return note.read() if self.manifest and note.exists() else None

    def note(self, name: str, content: bytes) -> None:
        (self.work / "notes" / f"{self.manifest['ordered']}-{name}").write(content)

    def remember(self, learn: Callable[[], Moments]) -> Moments:
        """The statistics that the finished blocks were computed with."""
        if saved := self.recall("moments.npz"):
            return Moments(**np.load(io.BytesIO(saved)))
        self.moments = learn()
        return self.moments

    def begin(self, about: dict[str, Any], plan: Any, entries: list[str], size: int) -> Writer:
        """Start, or take up, writing `size` bytes. An earlier run's block plan prevails."""
        resumed = bool(self.manifest)
        if self.folder.is_local:
            needed = size - sum(self.folder.sizes().values())
            if needed > (free := shutil.disk_usage(self.work.path).free):
                raise DiskTooSmall(
                    errno.ENOSPC,
                    f"The result needs {format_bytes(needed)} of disk space and {self.out.parent} "
                    f"has {format_bytes(free)} free. Free some, or choose another out=",
                )
        writer = Writer(self.folder, self.work / "run", uuid.uuid4().hex.encode())
        writer.run.write(writer.run_id)
        stale = self._read_manifest(self.folder)
        self.withdraw()
        if not resumed:
            for name in self.folder.names() if stale else ():
                if name not in (MANIFEST, MARKER) and _is_ours(name, stale):
                    (self.folder / name).remove()
            (self.work / "notes").remove()
            self.manifest = {
                "format": FORMAT, "about": about, "plan": plan, "entries": entries,
                "ordered": self.job.ordered, "unordered": self.job.unordered,
            }  # fmt: skip
            (self.folder / MANIFEST).write(json.dumps(self.manifest).encode())
        if moments := self.moments:
            saved = io.BytesIO()
            np.savez(saved, **{each.name: getattr(moments, each.name) for each in fields(moments)})
            self.note("moments.npz", saved.getvalue())
        return writer

    def verify(self, writer: Writer) -> None:
        """Just before publishing: this run still owns the folder, and every block is in it."""
        writer.file(MANIFEST)
        if lost := self.missing():
            raise OSError(f"{self.folder / min(lost)} went missing. Run the job again to resume.")
        for name in self.folder.sizes():
            if name.endswith(TEMPORARY):
                (self.folder / name).remove()

    def close_up(self) -> None:
        """After publishing: put the result in its place, and clear the work away."""
        if self.folder != self.out:
            (self.work / "old").remove()
            os.rename(self.out.path, (self.work / "old").path)
            os.rename(self.folder.path, self.out.path)
            self.folder = self.out
        self.scratch.remove()
        self.work.remove()

    def close(self) -> None:
        """Unlock. A run that never began to write leaves nothing behind."""
        if self._lock or not self.out.is_local:
            if not (self.work / "run").exists():
                self.scratch.remove()
                self.work.remove()
            if self._lock:
                self._lock.release()


def store_for(suffix: str) -> Any:
    """Imported on demand, since Zarr and xarray are slow to import."""
    return import_module(f"chunkdist.storage{suffix}").STORE


def _is_leftover(name: str) -> bool:
    return name == MARKER or name.endswith(TEMPORARY)


def _is_ours(name: str, manifest: Any) -> bool:
    numbered = name.startswith("part-") and name.endswith(".parquet") and name[5:-8].isdigit()
    return numbered or _is_leftover(name) or name in (MANIFEST, ROOT, *manifest["entries"])
