"""`Store`: the path given as ``out=``. Whose result is there, is it whole, and may it be replaced?

What a job needs only while it runs lies in a work folder beside the result:

    lock, owner      who may write
    <manifest id>/   this job's notes, and an empty file that names each finished file's checksum
    <run id>/        files that tasks have written, until they are moved into the result
    staged/          copies of the input
    new/, old/       a result that replaces another, and for a moment the one that it replaces
"""

import errno
import os
import shutil
import uuid
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote, unquote

from dask.utils import format_bytes

from chunkdist.runtime.grid import spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.storage.checksums import CheckedFile, checksum, seal, unseal
from chunkdist.storage.formats import FORMAT, JSON_MANIFEST, Identity, Manifest, Suffix, format_for
from chunkdist.storage.location import Location, PathLike, StorageOptions
from chunkdist.storage.lock import LOCK, LockedFolder
from chunkdist.storage.writer import Receipt, Writer

CHECKS_IN_A_TASK = 8


class DiskTooSmall(OSError, ValueError):
    """The result would not fit on its disk."""


class Store:
    """The path of one stored result.

    Use it in a ``with`` block: `claim`; then unless `is_whole`, `begin`, `keep` and `publish`.
    """

    def __init__(
        self, out: PathLike, suffix: Suffix, scratch: PathLike | None, options: StorageOptions
    ) -> None:
        if not os.fspath(out).rstrip("/\\").lower().endswith(suffix):
            raise ValueError(f"out={os.fspath(out)!r} must end in {suffix} for this result.")
        self.format, self.out = format_for(suffix), Location.of(out, options)
        self.work = replace(self.out, path=f"{self.out.path}.chunkdist-work")
        self.staged = self.work / "staged"
        if scratch is not None:  # Named after the result, so that a later run can clear it.
            name = f"chunkdist-{checksum(str(self.out).encode())[:16]}"
            self.staged = Location.of(scratch, options) / name
        self.writer = Writer(self.out, self.work / "owner", self.work / uuid.uuid4().hex)
        self.folder = self.out
        """Where this job's files go."""
        self.manifest: Manifest | None = None
        """This job's manifest, once an earlier run or `begin` has made one."""
        self.intact: dict[str, str] = {}
        """The checksum of each file that needs no more work."""
        self.about: dict[str, str] = {}
        """What the manifest is to say of the job, for people."""
        self.on_exit = ExitStack()
        self._notes: dict[str, bytes] = {}
        self._is_writing = False

    def __enter__(self) -> Self:
        self._read_manifest(self.out)  # Before anything is created beside a stranger's folder.
        self._lock = LockedFolder(self.work, self.out)
        try:
            self._finish_swap()
            if not any(
                manifest.identity and manifest.identity.unordered for manifest in self._found
            ):
                self.staged.remove()  # Only a shuffle's rows cannot be staged again.
            probe = self.work / f"{self.writer.folder.name}.probe"
            try:
                probe.write(b"")
                probe.require_shared("out=")
            finally:
                probe.remove()
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Unlock. The work folder stays only while some job here is unfinished."""
        try:
            self.on_exit.close()
            if self.writer.is_owner:
                self.writer.owner_file.write(b"")  # Tasks that are still running give up.
                self.work.abort_uploads()
            if not self.writer.owner_file.exists():
                self.staged.remove()
                self._lock.remove()
        except OSError:
            if error is None:  # Otherwise the first failure is the one to report.
                raise
        finally:
            self._lock.release()

    def _finish_swap(self) -> None:
        if (self.work / "old").exists() and not self.out.exists():
            rest = "new" if (self.work / "new").exists() else "old"
            os.rename((self.work / rest).path, self.out.path)

    # Whose result is it?

    @property
    def _found(self) -> list[Manifest]:
        found = map(self.format.read_manifest, (self.out, self.work / "new"))
        return [manifest for manifest in found if manifest]

    def _read_manifest(self, folder: Location) -> Manifest | None:
        """The manifest there, or None for a free path. What is no result of ours is refused."""
        if not folder.exists():
            return None
        names = folder.names() if folder.is_folder() else None
        if names and (manifest := self.format.read_manifest(folder)):
            if manifest.format > FORMAT:
                raise FileExistsError(f"{folder} comes from a newer chunkdist. Upgrade to use it.")
            return manifest
        if names == [] or names == [self.format.unfinished_mark]:
            return None
        if names and self.format.manifest_name in names:
            raise FileExistsError(
                f"{folder / self.format.manifest_name} is damaged, so nothing says whose result "
                "this is. Delete the folder to compute it again, or choose another out=."
            )
        raise FileExistsError(
            f"{folder} exists and is not a chunkdist result, so it is left alone, even with "
            "overwrite=True. Choose another out=."
        )

    def claim(
        self, identity: Identity, about: dict[str, str], overwrite: bool, runner: Runner
    ) -> None:
        """Take the path for this job, and find out which of its files are there and intact."""

        def is_this_job(found: Manifest | None) -> bool:
            return bool(found and found.identity and found.identity.is_same_job(identity))

        self.identity, self.about = identity, about
        found = self._read_manifest(self.out)
        if found and (not is_this_job(found) or (overwrite and found.files is not None)):
            self._require_replaceable(found, overwrite)
            found = None
            if self.out.is_local and self.format.is_readable(self.out):
                self.folder = self.work / "new"  # The old result stays until the new is whole.
                found = self.format.read_manifest(self.folder)
        if found and is_this_job(found):
            self.manifest = found
            self.intact = self._intact_files(found, runner)

    def _require_replaceable(self, found: Manifest, overwrite: bool) -> None:
        what = f"({found.about['verb']}, {found.about['metric']})"
        if not overwrite and found.format < FORMAT:
            raise FileExistsError(
                f"{self.out} holds a result {what} in format {found.format}, which cannot show "
                f"that it is this job's. Read it as it is with {self.format.reader}, choose "
                "another out=, or pass overwrite=True to compute it again."
            )
        if not overwrite:
            raise FileExistsError(
                f"{self.out} holds another job's result {what}: its data, labels, metric, "
                "parameters or dtype differ. Choose another out=, or pass overwrite=True to "
                "replace it."
            )
        for name in self.out.names():
            if not self._owns(name, found):
                raise FileExistsError(
                    f"{self.out} also holds {name!r}, which chunkdist did not write. Move it "
                    "away before replacing the result, or choose another out=."
                )

    def _owns(self, name: str, manifest: Manifest) -> bool:
        is_format_1 = name == JSON_MANIFEST or name.endswith(".unfinished")
        return is_format_1 or self.format.owns(name) or name in manifest.entries

    # Is it whole?

    def _intact_files(self, manifest: Manifest, runner: Runner) -> dict[str, str]:
        recorded = set((manifest.files or {}).items())
        for mark in (self.work / manifest.id / "done").names():
            name, _, digest = unquote(mark).rpartition(".")
            recorded.add((name, digest))
        listed = sorted(recorded)
        files = [CheckedFile(self.folder / name, digest) for name, digest in listed]
        groups = [files[span] for span in spans(len(files), CHECKS_IN_A_TASK)]
        calls = [Call(_check, group, work=len(group)) for group in groups]
        verdicts = (each for group in runner.run(calls, "Verifying") for each in group)
        return dict(file for file, is_intact in zip(listed, verdicts) if is_intact)

    @property
    def is_whole(self) -> bool:
        files = self.manifest and self.manifest.files
        if not files or self.folder != self.out or not files.items() <= self.intact.items():
            return False
        is_open = self.format.is_readable(self.out) and self.format.is_manifest_intact(self.out)
        return is_open and not self._strays(files)

    def _strays(self, files: dict[str, str]) -> list[str]:
        """Names of the kind that we write, which are no part of this result."""
        assert self.manifest is not None
        wanted = {self.format.manifest_name, *(name.partition("/")[0] for name in files)}
        return [n for n in self.folder.names() if n not in wanted and self._owns(n, self.manifest)]

    def result(self) -> Any:
        assert self.manifest is not None and self.manifest.files is not None
        if not (self.work / "new").exists():  # Otherwise another job is part of the way here.
            self.writer.owner_file.remove()
        files = self.manifest.files.items()
        checked = {name: CheckedFile(self.out / name, digest) for name, digest in files}
        return self.format.open(checked, self.manifest)

    # Notes from one run to the next

    def recall(self, name: str) -> bytes | None:
        """A note of an earlier run of this job, unless it is lost or damaged."""
        if self.manifest is None:
            return None
        return unseal((self.work / self.manifest.id / name).read_if_there())

    def note(self, name: str, content: bytes) -> None:
        """Keep a note for a later run. `begin` writes it down."""
        self._notes[name] = content

    def interim_folder(self) -> Location:
        """A folder for files that are to last until this job is finished."""
        self._start_writing([])
        assert self.manifest is not None
        (folder := self.work / self.manifest.id / "interim").make_folder()
        return folder

    def start_again(self) -> None:
        """Forget what earlier runs did."""
        self.manifest, self.intact = None, {}

    # Writing

    @property
    def plan(self) -> dict[str, Any]:
        """The block sizes of an earlier run, which this one has to keep."""
        return self.manifest.plan if self.manifest else {}

    def begin(self, plan: dict[str, Any], entries: list[str], size: int) -> dict[str, Any]:
        """Start or resume writing about `size` bytes. Returns the plan that prevails."""
        self._require_space(size)
        self._start_writing(entries, plan)
        assert self.manifest is not None
        if not self.manifest.plan or not {*entries} <= {*self.manifest.entries}:
            entries = sorted({*entries, *self.manifest.entries})
            self.manifest = replace(self.manifest, plan=self.plan or plan, entries=entries)
            self._write_manifest()
        return self.plan

    def _start_writing(self, entries: list[str], plan: dict[str, Any] | None = None) -> None:
        if self._is_writing:
            return
        self._is_writing = True
        self.writer.folder.make_folder()
        self.writer.owner_file.write(self.writer.folder.name.encode())
        if self.folder != self.out and not self.manifest:
            self.folder.remove()
        self.folder.make_folder()
        replaced = None if self.manifest else self._read_manifest(self.folder)
        self.format.shut_out_readers(self.folder)
        if not self.manifest:
            entries = sorted({*entries, *(replaced.entries if replaced else ())})
            self.manifest = Manifest(
                FORMAT, self.about, entries, self.identity, uuid.uuid4().hex, plan or {}
            )
            self._write_manifest()
            for name in self._strays({}):
                if name != self.format.unfinished_mark:
                    (self.folder / name).remove()
        notes = self.work / self.manifest.id
        kept = {LOCK, "owner", "staged", notes.name, self.writer.folder.name, self.folder.name}
        for name in {*self.work.names()} - kept:
            (self.work / name).remove()
        (notes / "done").make_folder()
        for name, content in self._notes.items():
            (notes / name).write(seal(content))

    def _require_space(self, size: int) -> None:
        if not self.folder.is_local:
            return
        held = sum(os.path.getsize((self.folder / name).path) for name in self.folder.files())
        if size - held > (free := shutil.disk_usage(self.work.path).free):
            raise DiskTooSmall(
                errno.ENOSPC,
                f"The result needs {format_bytes(size - held)} of disk space and {self.out.parent} "
                f"has {format_bytes(free)} free. Free some, or choose another out=",
            )

    def _write_manifest(self) -> None:
        assert self.manifest is not None
        content = self.format.encode_manifest(self.manifest, self.folder)
        self._move_in(self.writer.write_bytes(self.format.manifest_name, content))
        self.folder.sync_folder()

    def _move_in(self, receipt: Receipt) -> None:
        self.writer.require_owner()
        target = self.folder / receipt.name
        (self.writer.folder / receipt.waiting_as).move_to(target)
        if not self.writer.is_owner:  # Taken over just now. A gap gets repaired; a mix would not.
            if CheckedFile(target, receipt.checksum).is_intact():
                target.remove()
            self.writer.require_owner()

    def keep(self, receipt: Receipt) -> None:
        """Make a file that a task wrote a part of the result."""
        assert self.manifest is not None
        mark = quote(f"{receipt.name}.{receipt.checksum}", safe="")
        (self.work / self.manifest.id / "done" / mark).write(b"")
        self._move_in(receipt)
        self.intact[receipt.name] = receipt.checksum

    def publish(self, last_file: Receipt | None = None) -> None:
        """Let readers in. `last_file` is the one that they look for first, if there is one."""
        assert self.manifest is not None
        files = self.intact | ({last_file.name: last_file.checksum} if last_file else {})
        if lost := self.intact.keys() - {*self.folder.files()} - {last_file and last_file.name}:
            raise OSError(f"{self.folder / min(lost)} went missing. Call again to resume the job.")
        for name in self._strays(files):
            if name != self.format.unfinished_mark:
                (self.folder / name).remove()
        for inner in {os.path.dirname(name) for name in files}:
            (self.folder / inner).sync_folder()
        self.manifest = replace(self.manifest, files=dict(sorted(files.items())))
        self._write_manifest()
        if last_file:
            self._move_in(last_file)
        if self.format.unfinished_mark:
            (self.folder / self.format.unfinished_mark).remove()
        self.folder.sync_folder()
        if self.folder != self.out:
            os.rename(self.out.path, (self.work / "old").path)
            os.rename(self.folder.path, self.out.path)
            self.folder = self.out
        self.out.parent.sync_folder()
        self.work.abort_uploads()


def _check(files: list[CheckedFile]) -> list[bool]:
    return [file.is_intact() for file in files]
