"""`Location`: a path on any file system that fsspec knows, without fsspec's surprises.

There, `exists` and `walk` take a failed request for "nothing here", and `rm` and `mv` take
brackets in a name for a pattern.
"""

import errno
import io
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem

from chunkdist.extras import require_for_url
from chunkdist.runtime.cluster import active_client
from chunkdist.runtime.progress import check_stop

PathLike = str | os.PathLike[str]
StorageOptions = dict[str, Any] | None
ABSENT = (FileNotFoundError, NotADirectoryError)
COPY_PAUSES = [0.02 * 2**n for n in range(7)] + [2] * 900  # Seconds: half an hour in all.
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_connections = threading.local()


@dataclass(frozen=True)
class Location:
    """A file or folder, with its file system."""

    filesystem: AbstractFileSystem
    path: str
    url_start: str = ""
    """The protocol and host, for messages. It holds no login."""

    @classmethod
    def of(cls, url: PathLike, storage_options: StorageOptions = None) -> "Location":
        url = os.fspath(url)
        require_for_url(url)
        fs, path = fsspec.url_to_fs(url, **(storage_options or {}) if "://" in url else {})
        while isinstance(fs, CachingFileSystem):  # It would go on serving what we have replaced.
            fs = fs.fs
        if isinstance(fs, LocalFileSystem):
            return cls(fs, os.path.realpath(path))
        path = path.rstrip("/")
        start = url[: url.rindex(path)] if path in url else url[: url.index("://") + 3]
        return cls(fs, path, re.sub(r"://[^/]*@", "://", start))

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url_start + self.path

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def parent(self) -> "Location":
        return replace(self, path=os.path.dirname(self.path))

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def fs(self) -> AbstractFileSystem:
        fs = self.filesystem
        if self._is_ftp:  # Threads cannot share a connection.
            own = vars(_connections)
            key = repr(fs.storage_options)
            fs = own[key] = own.get(key) or type(fs)(**fs.storage_options)
        fs.invalidate_cache()  # Other processes write here too.
        return fs

    @property
    def _is_ftp(self) -> bool:
        return self.filesystem.protocol == "ftp"

    @property
    def _has_folders(self) -> bool:
        return not self.filesystem.async_impl  # Object stores are the asynchronous ones.

    # Reading

    def _kind(self) -> str | None:
        try:
            return self.fs.info(self.path)["type"]
        except ABSENT:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        if start is None or stop is None:
            return self.fs.cat_file(self.path)
        if self.filesystem.async_impl:
            return self.fs.cat_file(self.path, start=start, end=stop)
        with self.reading() as file:  # Arrow's `cat_file` cannot read a range from 0.
            file.seek(start)
            return file.read(stop - start)

    def reading(self) -> BinaryIO:
        # FTP can end a download early only by an abort, which often breaks the connection.
        return io.BytesIO(self.read()) if self._is_ftp else self.fs.open(self.path, "rb")

    def read_if_there(self) -> bytes | None:
        try:
            return self.read()
        except (*ABSENT, IsADirectoryError):
            return None

    def _entries(self) -> dict[str, bool]:
        try:
            return entries_of(self.fs, self.path)
        except ABSENT:
            return {}

    def names(self) -> list[str]:
        return list(self._entries())

    def files(self) -> Iterator[str]:
        """The relative path of every file below this folder."""
        for name, is_folder in self._entries().items():
            yield from (f"{name}/{each}" for each in (self / name).files()) if is_folder else [name]

    # Writing

    def make_folder(self, private: bool = False) -> None:
        with self._naming_a_full_disk():
            if self.is_local:
                os.makedirs(self.path, 0o700 if private else 0o777, exist_ok=True)
            elif self._has_folders and not self.exists():
                if self.parent.path not in ("", "/"):
                    self.parent.make_folder()
                try:
                    self.fs.mkdir(self.path)
                except Exception:  # Each protocol has its own error for "it exists".
                    if not self.exists():
                        raise

    @contextmanager
    def writing(self, durable: bool = False) -> Iterator[BinaryIO]:
        """A new file in a folder that exists. After a failure, no file or upload is left."""
        with self._naming_a_full_disk():
            file = open(self.path, "wb") if self.is_local else self.fs.open(self.path, "wb")  # noqa: SIM115
            try:
                with file:
                    yield file
                    if durable and self.is_local:
                        file.flush()
                        os.fsync(file.fileno())
            except BaseException:
                with suppress(Exception):
                    file.discard()  # type: ignore[union-attr]
                with suppress(Exception):
                    self.remove()
                raise

    def write(self, content: bytes, durable: bool = False) -> None:
        with self.writing(durable) as file:
            file.write(content)

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in DISK_FULL or "Free some" in str(error):
                raise
            raise OSError(
                error.errno,
                f"No space is left to write {self}. Free some and call again, which resumes a job "
                "with out=; or put out= or scratch= on a larger disk",
            ) from error

    def move_to(self, target: "Location") -> None:
        """Move a file in one step, as far as the file system can."""
        target.parent.make_folder()
        if self.is_local:
            os.replace(self.path, target.path)
        elif type(fs := self.fs).mv is AbstractFileSystem.mv:
            fs.cp_file(self.path, target.path)
            target._wait_for_size(fs.size(self.path))
            fs.rm_file(self.path)
        else:
            target.remove()
            fs.mv(self.path, target.path)

    def _wait_for_size(self, size: int) -> None:
        """Wait for a copy. On Azure it outlasts its request, and fails without its source."""
        for pause in COPY_PAUSES:
            with suppress(*ABSENT):
                if self.fs.size(self.path) == size:
                    return
            check_stop()
            time.sleep(pause)
        raise OSError(f"The store did not finish copying to {self}. Call again to resume the job.")

    def sync_folder(self) -> None:
        """Make the names in this folder survive a power cut, where the system allows it."""
        if self.is_local:
            with suppress(PermissionError):  # Windows cannot open a folder.
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    with suppress(OSError):  # Some network file systems cannot sync one.
                        os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def remove(self) -> None:
        """A file or a folder, if it is there."""
        with suppress(*ABSENT):
            if self.is_local and os.path.isdir(self.path):
                shutil.rmtree(self.path)
            elif self.is_local:
                os.remove(self.path)
            elif (kind := self._kind()) is not None:
                self._remove_remote(kind == "directory")

    def _remove_remote(self, is_folder: bool) -> None:
        with suppress(*ABSENT):
            if not is_folder:
                self.fs.rm_file(self.path)
                return
            for name, inner_is_folder in self._entries().items():
                (self / name)._remove_remote(inner_is_folder)
            if self._has_folders:
                self.fs.rmdir(self.path)

    def abort_uploads(self) -> None:
        """End the multipart uploads below here that a killed process began. S3 charges for them."""
        if hasattr(fs := self.fs, "list_multipart_uploads"):
            bucket, _, prefix = self.path.partition("/")
            with suppress(OSError):  # It takes a permission of its own.
                found = fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{prefix}/")
                for upload in found.get("Uploads", ()):
                    fs.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    def require_shared(self, option: str) -> None:
        """Refuse a file that some worker of the active cluster cannot see."""
        client = active_client()
        # A worker may leave before it answers. If one cannot look at all, its tasks will say why.
        for worker, sees in (client.run(self.exists, on_error="ignore") if client else {}).items():
            if not sees:
                raise ValueError(
                    f"Worker {worker} cannot see {self.parent}. Give {option} a folder on a file "
                    "system that every worker shares, or an object store's URL."
                )


def entries_of(fs: AbstractFileSystem, folder: str) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    # Consoles mark a folder on an object store with an empty key of its name.
    return {
        os.path.basename(entry["name"].rstrip("/")): entry["type"] == "directory"
        for entry in fs.ls(folder, detail=True)
        if entry["name"].strip("/") != folder.strip("/") and not entry["name"].endswith("_$folder$")
    }
