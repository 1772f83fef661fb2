"""Where the batches of a large CSV wait, so that any task can read any of them again."""

import hashlib
import os
import shutil
import tempfile
import uuid
import weakref
from contextlib import ExitStack, suppress
from dataclasses import replace

import dask
import pyarrow as pa
from filelock import FileLock, Timeout
from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from chunkdist.cli.readers.options import Options

# Up to this many bytes travel in the task graph, so small input needs no shared folder.
INLINE_BYTES = 8 * 2**20

Part = bytes | tuple[AbstractFileSystem, str]


class Stage:
    def __init__(self, source: str, options: Options, cleanup: ExitStack) -> None:
        self.source, self.options, self.cleanup = source, options, cleanup
        self.parts: list[Part] = []
        self.size = 0
        self.folder = ""

    def add(self, cells: pa.Array) -> None:
        table, sink = pa.table({"cells": cells}), pa.BufferOutputStream()
        packed = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=packed) as writer:
            writer.write_table(table)
        data = sink.getvalue().to_pybytes()
        self.size += len(data)
        if self.size <= INLINE_BYTES:
            self.parts.append(data)
            return
        if not self.folder:
            self._create()
        path = f"{self.folder}/{len(self.parts)}.arrow"
        self.fs.pipe_file(path, data)
        self.parts.append((self.fs, path))

    def _create(self) -> None:
        options = self.options
        home = options.scratch or options.out or dask.config.get("temporary-directory", None)
        self.fs, home = url_to_fs(home or tempfile.gettempdir(), **(options.storage_options or {}))
        if options.out and not options.scratch:
            home = home.rstrip("/").rpartition("/")[0]
        # A job that was killed outright finds its folder again, and so removes it in the end.
        job = f"{self.source} {replace(options, storage_options=None)}"
        if not options.out:
            job = uuid.uuid4().hex
        self.folder = f"{home}/.chunkdist-csv-{hashlib.sha256(job.encode()).hexdigest()[:16]}"
        if isinstance(self.fs, LocalFileSystem):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            os.chmod(self.folder, 0o700)  # Fails if the folder is someone else's.
            try:
                self.cleanup.enter_context(FileLock(f"{self.folder}/lock", timeout=0))
            except Timeout:
                raise FileExistsError(f"Another run is already writing {options.out}.") from None
        self.cleanup.callback(weakref.finalize(self.cleanup, _remove, self.fs, self.folder))


def _remove(fs: AbstractFileSystem, folder: str) -> None:
    with suppress(FileNotFoundError):
        if isinstance(fs, LocalFileSystem):
            shutil.rmtree(folder)  # fs.rm would take brackets in the path for a glob.
        else:
            fs.rm(folder, recursive=True)


def load(part: Part) -> pa.Array:
    try:
        data = part if isinstance(part, bytes) else part[0].cat_file(part[1])
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"A worker cannot see the staged copy of the CSV input ({error}). "
            "Pass --scratch with a folder or URL that all workers share."
        ) from error
    return pa.ipc.open_stream(data).read_all()["cells"].combine_chunks()
