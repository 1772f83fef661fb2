"""Parcels of rows or results, sorted into buckets by one task and collected by another."""

import io
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from chunkdist.kernels.sorting import in_order_of
from chunkdist.kernels.sparse_rows import SparseRows, Values, stacked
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

    arrays: dict[str, Any]
    """Arrays, or for the values of sparse rows, `SparseRows`."""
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
        arrays = {n: stacked([p.arrays[n] for p in parcels]) for n in parcels[0].arrays}
        labels = [each.labels for each in parcels if each.labels is not None]
        return cls(arrays, join_labels(labels) if labels else None)

    @classmethod
    def of_rows(cls, rows: Rows) -> "Parcel":
        return cls({VALUES: rows.read_as_stored(), **rows.read_keys()}, rows.labels())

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
            column, layout = _as_bytes(array)
            columns.append(column)
            fields.append(pa.field(name, column.type, metadata={"layout": json.dumps(layout)}))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))

    @classmethod
    def of_table(cls, table: pa.Table, label_names: Sequence[object]) -> "Parcel":
        arrays, labels = {}, None
        for field, column in zip(table.schema, table.columns):
            if field.metadata and b"layout" in field.metadata:
                layout = json.loads(field.metadata[b"layout"])
                arrays[field.name] = stacked([_from_bytes(each, *layout) for each in column.chunks])
        if (levels := table.drop_columns(list(arrays))).num_columns:
            frame = levels.to_pandas()
            labels = frame.set_index(list(frame)).index.set_names(label_names)
        return cls(arrays, labels)


def _entry_type(dtype: np.dtype | str) -> np.dtype:
    return np.dtype([("column", "<i8"), ("value", dtype)])


def _as_bytes(array: Values) -> tuple[pa.Array, list[Any]]:
    layout = [array.dtype.str, array.shape[1:]]
    if isinstance(array, SparseRows):
        entries = np.empty(len(array.values), _entry_type(array.dtype))
        entries["column"], entries["value"] = array.columns, array.values
        buffers = array.starts.astype(np.int64) * entries.itemsize, entries.view(np.uint8)
        return pa.Array.from_buffers(
            pa.large_binary(), len(array), [None, *map(pa.py_buffer, buffers)]
        ), layout
    kind = pa.binary(array.itemsize * int(np.prod(array.shape[1:])))
    content = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return pa.Array.from_buffers(kind, len(array), [None, content]), layout


def _from_bytes(chunk: pa.Array, dtype: str, shape: list[int]) -> Values:
    """Of a chunk as a stream gives it, which starts at the beginning of its buffers."""
    if chunk.type != pa.large_binary():
        count = len(chunk) * int(np.prod(shape))
        return np.frombuffer(chunk.buffers()[1], dtype, count).reshape(-1, *shape)
    kind, (_, ends, content) = _entry_type(dtype), chunk.buffers()
    starts = np.frombuffer(ends, np.int64, len(chunk) + 1) // kind.itemsize
    entries = np.frombuffer(content or b"", kind, starts[-1])[starts[0] :]
    return SparseRows(
        starts - starts[0], entries["column"].copy(), entries["value"].copy(), shape[0]
    )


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
        """The file is one Arrow stream a bucket, and then an index. It appears whole."""
        table = self.parcel.as_table()
        index = np.zeros((3, len(self.starts)), "<u8")
        index[0] = self.starts
        with (unfinished := file.parent / uuid.uuid4().hex).writing() as out:
            for bucket, (start, stop) in enumerate(pairwise(self.starts.tolist())):
                stream = io.BytesIO()
                if start < stop:
                    with pa.ipc.new_stream(stream, table.schema) as writer:
                        writer.write_table(table.slice(start, stop - start))
                out.write(content := stream.getvalue())
                index[1, bucket + 1] = index[1, bucket] + len(content)
                index[2, bucket] = xxh3_64_intdigest(content)
            index[2, -1] = xxh3_64_intdigest(index.ravel()[:-1].data)
            out.write(index.tobytes())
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
        index = np.frombuffer(content[-24 * (count + 1) :], "<u8").reshape(3, -1).copy()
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
