"""Parcels of rows or results, sorted into buckets by one task and collected by another."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from chunkdist.kernels.sorting import in_order_of
from chunkdist.rows.labels import LabelType, join_labels, storable
from chunkdist.rows.rows import Rows
from chunkdist.runtime.progress import check_stop
from chunkdist.storage.checksums import DamagedFile
from chunkdist.storage.location import ABSENT, Location
from chunkdist.storage.scratch import LOST

VALUES = "values"


@dataclass(frozen=True, eq=False)
class Parcel:
    """Arrays with an entry for each of some rows, and perhaps labels, all in memory."""

    arrays: dict[str, np.ndarray]
    labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, at: np.ndarray | slice) -> "Parcel":
        arrays = {name: array[at] for name, array in self.arrays.items()}
        return Parcel(arrays, None if self.labels is None else self.labels[at])

    @classmethod
    def join(cls, parcels: Sequence["Parcel"]) -> "Parcel":
        if len(parcels) == 1:
            return parcels[0]
        arrays = {n: np.concatenate([p.arrays[n] for p in parcels]) for n in parcels[0].arrays}
        labels = [each.labels for each in parcels if each.labels is not None]
        return cls(arrays, join_labels(labels) if labels else None)

    @classmethod
    def of_rows(cls, rows: Rows) -> "Parcel":
        return cls({VALUES: rows.read(), **rows.read_keys()}, rows.labels())

    def as_rows(self) -> Rows:
        keys = {name: Rows.of(array, array.dtype) for name, array in self.arrays.items()}
        return keys.pop(VALUES).with_keys(keys).with_labels(self.labels)

    def as_table(self) -> pa.Table:
        """Each row of an array is stored as its bytes, whatever its type and shape."""
        table = pa.table({})
        if self.labels is not None:
            levels = storable(self.labels, LabelType.of(self.labels))
            table = pa.Table.from_pandas(levels, preserve_index=False)
        columns, fields = table.columns, list(table.schema)
        for name, array in self.arrays.items():
            kind = pa.binary(array.itemsize * int(np.prod(array.shape[1:])))
            content = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            columns.append(pa.Array.from_buffers(kind, len(array), [None, content]))
            layout = json.dumps([array.dtype.str, array.shape[1:]])
            fields.append(pa.field(name, kind, metadata={"layout": layout}))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))

    @classmethod
    def of_table(cls, table: pa.Table, label_names: Sequence[object]) -> "Parcel":
        arrays, labels = {}, None
        for field, column in zip(table.schema, table.columns):
            if field.metadata and b"layout" in field.metadata:
                dtype, shape = json.loads(field.metadata[b"layout"])
                chunks = [np.frombuffer(each.buffers()[1], np.uint8) for each in column.chunks]
                width = field.type.byte_width
                content = [own[: len(each) * width] for own, each in zip(chunks, column.chunks)]
                arrays[field.name] = np.concatenate(content).view(dtype).reshape(-1, *shape)
        if (levels := table.drop_columns(list(arrays))).num_columns:
            frame = levels.to_pandas()
            labels = frame.set_index(list(frame)).index.set_names(label_names)
        return cls(arrays, labels)


@dataclass(frozen=True, eq=False)
class Buckets:
    """One task's parcel, in order of bucket."""

    starts: np.ndarray
    """Where each bucket's entries start, and where the last one's end."""
    parcel: Parcel

    @classmethod
    def of(cls, parcel: Parcel, numbers: np.ndarray, count: int) -> "Buckets":
        """An entry whose number is `count` is dropped."""
        order, starts = in_order_of(numbers, count + 1)
        is_in_place = count == 1 and starts[1] == len(parcel)
        return cls(starts[:-1], parcel if is_in_place else parcel.take(order[: starts[-2]]))

    def spill(self, file: Location) -> "SpilledBuckets":
        """The file is an index and then one Arrow stream a bucket. It appears whole."""
        table, streams = self.parcel.as_table(), []
        for start, stop in zip(self.starts, self.starts[1:]):
            sink = pa.BufferOutputStream()
            if start < stop:
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table.slice(start, stop - start))
            streams.append(sink.getvalue())
        index = np.zeros((3, len(self.starts)), "<u8")
        index[0], index[1] = self.starts, np.cumsum([index.nbytes, *map(len, streams)])
        index[2, :-1] = [*map(xxh3_64_intdigest, streams)]
        index[2, -1] = xxh3_64_intdigest(index.ravel()[:-1].data)
        with (unfinished := file.parent / uuid.uuid4().hex).writing() as out:
            for content in (index.tobytes(), *streams):
                out.write(memoryview(content))
        unfinished.move_to(file)
        return SpilledBuckets(file, index)


@dataclass(frozen=True, eq=False)
class SpilledBuckets:
    file: Location
    index: np.ndarray
    """For each bucket: its first entry, its first byte, and its checksum."""

    @property
    def starts(self) -> np.ndarray:
        return self.index[0].astype(np.int64)

    @classmethod
    def if_intact(cls, file: Location, count: int) -> "SpilledBuckets | None":
        """What an earlier run or computation wrote."""
        content = memoryview(file.read_if_there() or b"")
        if len(content) < 24 * (count + 1):
            return None
        index = np.frombuffer(content, "<u8", 3 * (count + 1)).reshape(3, -1).copy()
        if xxh3_64_intdigest(index.ravel()[:-1].data) != index[2, -1]:
            return None
        streams = (content[start:stop] for start, stop in zip(index[1], index[1, 1:]))
        is_intact = [*map(xxh3_64_intdigest, streams)] == index[2, :-1].tolist()
        return cls(file, index) if is_intact else None

    def read(self, bucket: int) -> pa.Table:
        check_stop()
        try:
            content = self.file.read(*self.index[1, bucket : bucket + 2].tolist())
        except ABSENT:
            raise DamagedFile(f"{self.file} is gone. {LOST}") from None
        if xxh3_64_intdigest(content) != self.index[2, bucket]:
            raise DamagedFile(f"{self.file} is damaged. {LOST}")
        return pa.ipc.open_stream(content).read_all()


def collect(
    sources: Sequence[Buckets | SpilledBuckets], bucket: int, label_names: Sequence[object]
) -> Parcel | None:
    """One bucket's entries, from one source after another; None if there are none."""
    held, tables = [], []
    for source in sources:
        if isinstance(source, Buckets) and source.starts[bucket] < source.starts[bucket + 1]:
            held.append(source.parcel.take(slice(*source.starts[bucket : bucket + 2])))
        elif isinstance(source, SpilledBuckets) and np.ptp(source.index[0, bucket : bucket + 2]):
            tables.append(source.read(bucket))
    if tables:
        table = pa.concat_tables(tables, promote_options="permissive")
        return Parcel.of_table(table, label_names)
    return Parcel.join(held) if held else None
