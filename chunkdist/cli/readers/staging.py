"""Where the batches of a large CSV wait, so that any task can read any of them again."""

from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from chunkdist.cli.readers.options import Options
from chunkdist.storage.checksums import checksum
from chunkdist.storage.location import Location
from chunkdist.storage.lock import LockedFolder
from chunkdist.storage.scratch import Scratch, StagedFile, temporary_folder

# Up to this many bytes travel in the task graph, so small input needs no shared folder.
INLINE_BYTES = 8 * 2**20

CellBatch = bytes | StagedFile


class CellBatches:
    def __init__(self, source: str, options: Options, cleanup: ExitStack) -> None:
        self.source, self.options, self.cleanup = source, options, cleanup
        self.batches: list[CellBatch] = []
        self.size = 0
        self.scratch: Scratch | None = None

    def add(self, cells: pa.Array) -> None:
        table, sink = pa.table({"cells": cells}), pa.BufferOutputStream()
        packed = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=packed) as writer:
            writer.write_table(table)
        content = sink.getvalue().to_pybytes()
        self.size += len(content)
        if self.size > INLINE_BYTES:
            self.scratch = self.scratch or self._create_scratch()
        self.batches.append(self.scratch.put(content) if self.scratch else content)

    def _create_scratch(self) -> Scratch:
        options = self.options
        home = temporary_folder(options.scratch, options.storage_options)
        if options.out:
            # A job that was killed outright finds its folder again, and so removes it in the end.
            job = checksum(f"{self.source} {replace(options, storage_options=None)}".encode())
            home = (
                home
                if options.scratch
                else Location.of(options.out, options.storage_options).parent
            )
            home /= f".chunkdist-csv-{job[:16]}"
            self.cleanup.callback(LockedFolder(home, options.out, private=True).remove)
        scratch = Scratch.inside(home)
        self.cleanup.callback(scratch.remove)
        scratch.create()
        return scratch


def load(batch: CellBatch) -> pa.Array:
    content = batch if isinstance(batch, bytes) else batch.read()
    return pa.ipc.open_stream(content).read_all()["cells"].combine_chunks()
