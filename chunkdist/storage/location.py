"""Paths on any file system that fsspec knows."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from chunkdist.extras import require_for_url
from chunkdist.runtime.budget import active_client

TEMPORARY = ".unfinished"


@dataclass(frozen=True)
class Place:
    fs: Any
    path: str

    @classmethod
    def of(cls, url: Any, storage_options: dict[str, Any] | None) -> "Place":
        url = os.fspath(url)
        require_for_url(url)
        fs, path = fsspec.url_to_fs(url, **(storage_options or {}) if "://" in url else {})
        return cls(
            fs, os.path.realpath(path) if isinstance(fs, LocalFileSystem) else path.rstrip("/")
        )

    def __truediv__(self, name: str) -> "Place":
        return Place(self.fs, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def parent(self) -> "Place":
        return Place(self.fs, self.path.rpartition("/")[0] or "/")

    def exists(self) -> bool:
        self.fs.invalidate_cache()  # Workers write here too, so a remembered listing is stale.
        return bool(self.fs.exists(self.path))

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=stop)

    def write(self, content: bytes) -> None:
        with self.writing() as file:
            file.write(content)

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """All or nothing: an upload is committed last, and a local file is renamed into place."""
        if not self.is_local:
            with self.fs.open(self.path, "wb", autocommit=False) as file:
                yield file
            file.commit()
            return
        folder, name = os.path.split(self.path)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}{TEMPORARY}")
        try:
            with open(partial, "wb") as file:
                yield file
            os.replace(partial, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def names(self) -> list[str]:
        """What lies directly in this folder."""
        paths = self.fs.ls(self.path, detail=False) if self.exists() else []
        return [name for path in paths if (name := path[len(self.path) + 1 :].strip("/"))]

    def sizes(self) -> dict[str, int]:
        """Every file below this folder."""
        found: dict[str, int] = {}
        self.fs.invalidate_cache()
        for folder, _, files in self.fs.walk(self.path, detail=True):
            inside = folder[len(self.path) + 1 :]
            found |= {f"{inside}/{name}".strip("/"): info["size"] for name, info in files.items()}
        return found

    def remove(self) -> None:
        # fsspec's own rm would read brackets and stars in a name as a pattern.
        if self.is_local and os.path.isdir(self.path):
            shutil.rmtree(self.path)
            return
        for name in self.sizes() or [""]:
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.path}/{name}".rstrip("/"))

    def check_shared(self, option: str) -> None:
        """Refuse a file that some worker of the active cluster cannot see."""
        client = active_client()
        blind = [
            worker
            for worker, sees in (client.run(self.exists) if client else {}).items()
            if not sees
        ]
        if blind:
            raise ValueError(unseen(self.parent, option, blind[0]))


def unseen(place: Place, option: str, worker: str = "") -> str:
    return (
        f"Worker {worker}".rstrip() + f" cannot see {place}. Give {option} a folder on a file "
        "system that every worker shares, or an object store's URL."
    )
