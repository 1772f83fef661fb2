"""`Records`: the one form in which rows and results move between tasks."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from chunkdist.loops.sorting import edge_order, ranks_in_runs
from chunkdist.loops.sparse_rows import SparseRows, Values, stacked
from chunkdist.rows.labels import from_table, join_labels, to_table
from chunkdist.rows.rows import Rows

VALUES = "values"
Renumber = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Records:
    """Named arrays of one length, and perhaps a label for each entry, all in memory.

    Rows have their `VALUES` and their keys. A result has "i", the position of the row that each
    entry belongs to. If its entries are *edges*, it also has each partner "j" and their "score".
    """

    arrays: dict[str, Any]
    labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> Any:
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def with_arrays(self, **arrays: np.ndarray) -> "Records":
        return Records(self.arrays | arrays, self.labels)

    def take(self, at: np.ndarray | slice) -> "Records":
        arrays = {name: array[at] for name, array in self.arrays.items()}
        return Records(arrays, None if self.labels is None else self.labels[at])

    @classmethod
    def join(cls, parts: Sequence["Records"]) -> "Records":
        """One after another."""
        filled = [each for each in parts if len(each)] or parts[-1:]
        if len(filled) == 1:
            return filled[0]
        arrays = {name: stacked([each[name] for each in filled]) for name in filled[0].arrays}
        labels = [each.labels for each in filled if each.labels is not None]
        return cls(arrays, join_labels(labels) if labels else None)

    # Rows

    @classmethod
    def of_rows(cls, rows: Rows) -> "Records":
        return cls({VALUES: rows.read_as_stored(), **rows.read_keys()}, rows.labels())

    def as_rows(self) -> Rows:
        keys = {name: Rows.of(array, array.dtype) for name, array in self.arrays.items()}
        return keys.pop(VALUES).with_keys(keys).with_labels(self.labels)

    # Results

    @classmethod
    def for_each(cls, rows: range, **arrays: np.ndarray) -> "Records":
        """A result with one entry for each of these rows."""
        return cls({"i": np.arange(rows.start, rows.stop), **arrays})

    @classmethod
    def edges(cls, i: Any = (), j: Any = (), scores: Any = ()) -> "Records":
        i, j = np.asarray(i, np.int64), np.asarray(j, np.int64)
        return cls({"i": i, "j": j, "score": np.asarray(scores, float)})

    def in_order(self) -> "Records":
        """The records sorted by row; and edges then by score, and by partner."""
        if "j" in self:
            return self.take(edge_order(self["i"], self["score"], self["j"]))
        return self.take(np.argsort(self["i"], kind="stable"))

    @property
    def ranks(self) -> np.ndarray:
        """For edges in order, each one's place among those of its row, from 0."""
        return ranks_in_runs(self["i"])

    def renumbered(self, **positions: Renumber) -> "Records":
        """The records with other positions in "i" or "j", as far as they have those."""
        own = positions.keys() & self.arrays.keys()
        return self.with_arrays(**{name: positions[name](self[name]) for name in own})

    # On disk

    def as_table(self) -> pa.Table:
        """An Arrow table, with each entry of an array as its bytes, whatever its type and shape."""
        table = pa.table({}) if self.labels is None else to_table(self.labels)
        columns, fields = table.columns, list(table.schema)
        for name, array in self.arrays.items():
            column, layout = _as_bytes(array)
            columns.append(column)
            fields.append(pa.field(name, column.type, metadata={"layout": json.dumps(layout)}))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))

    @classmethod
    def of_tables(cls, tables: Sequence[pa.Table], label_names: Sequence[object]) -> "Records":
        arrays, table = {}, pa.concat_tables(tables, promote_options="permissive")
        for field, column in zip(table.schema, table.columns):
            if field.metadata and b"layout" in field.metadata:
                layout = json.loads(field.metadata[b"layout"])
                arrays[field.name] = stacked([_from_bytes(each, *layout) for each in column.chunks])
        levels = table.drop_columns(list(arrays))
        return cls(arrays, from_table(levels, label_names) if levels.num_columns else None)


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
    """The array in a chunk as a stream gives it, which starts where its buffers do."""
    if chunk.type != pa.large_binary():
        count = len(chunk) * int(np.prod(shape))
        return np.frombuffer(chunk.buffers()[1], dtype, count).reshape(-1, *shape)
    kind, (_, ends, content) = _entry_type(dtype), chunk.buffers()
    starts = np.frombuffer(ends, np.int64, len(chunk) + 1) // kind.itemsize
    entries = np.frombuffer(content or b"", kind, starts[-1])[starts[0] :]
    return SparseRows(
        starts - starts[0], entries["column"].copy(), entries["value"].copy(), shape[0]
    )
