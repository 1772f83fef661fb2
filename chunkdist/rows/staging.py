"""Staged copies of input, from which tasks read their own rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from chunkdist.loops.sparse_rows import SparseRows, Values
from chunkdist.rows.labels import LabelType, from_table, to_table
from chunkdist.rows.partitions import Partition, Streamed
from chunkdist.rows.rows import Rows, as_float
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.grid import spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.checksums import DamagedFile
from chunkdist.storage.location import Location
from chunkdist.storage.scratch import LOST, Scratch, StagedTable, read_staged

STORED_COLUMNS = 512  # Columns stored together, so that a window on long rows is a few reads.
RECORD_CELLS = 2**13


@dataclass(frozen=True)
class StagedValues:
    """Raw numbers: one panel of columns after another, each as records of rows and a checksum."""

    file: Location
    shape: tuple[int, int]
    dtype: str

    @classmethod
    def write(cls, values: np.ndarray, scratch: Scratch) -> "StagedValues":
        if type(values) is not np.ndarray:
            values = as_float(values, np.dtype(float))
        staged = cls(scratch.new_file(), (len(values), values.shape[1]), values.dtype.str)
        with staged.file.writing() as stream:
            for panel in spans(values.shape[1], STORED_COLUMNS):
                record = np.zeros((), staged._record(panel))
                for rows in spans(len(values), len(record["values"])):
                    record["values"][: rows.stop - rows.start] = values[rows, panel]
                    record["checksum"] = xxh3_64_intdigest(record["values"].data, rows.start)
                    stream.write(record.tobytes())
        return staged

    def _record(self, panel: slice) -> np.dtype:
        width = panel.stop - panel.start
        count = -(-self.shape[0] // (RECORD_CELLS // width))
        height = -(-self.shape[0] // count)
        return np.dtype([("values", self.dtype, (height, width)), ("checksum", "<u8")])

    def _read_panel(self, panel: slice, rows: slice) -> np.ndarray:
        record, full = self._record(panel), self._record(slice(0, STORED_COLUMNS))
        panel_bytes = -(-self.shape[0] // full["values"].shape[0]) * full.itemsize
        height, width = record["values"].shape
        first, stop = rows.start // height, -(-rows.stop // height)
        start = panel.start // STORED_COLUMNS * panel_bytes + first * record.itemsize
        raw = read_staged(self.file, start, start + (stop - first) * record.itemsize)
        records = np.frombuffer(raw, record, len(raw) // record.itemsize)
        found = list(
            map(xxh3_64_intdigest, records["values"], range(first * height, 2**62, height))
        )
        if len(records) != stop - first or found != records["checksum"].tolist():
            raise DamagedFile(f"{self.file} is damaged. {LOST}")
        values = records["values"].reshape(-1, width)
        return values[rows.start - first * height : rows.stop - first * height]

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        rows, columns = key
        panels = spans(
            self.shape[1], STORED_COLUMNS, columns.start // STORED_COLUMNS * STORED_COLUMNS
        )
        found = [
            self._read_panel(p, rows)[:, max(columns.start - p.start, 0) : columns.stop - p.start]
            for p in panels
            if p.start < columns.stop
        ]
        return np.hstack(found) if found[1:] else found[0]


@dataclass(frozen=True)
class StagedSparse:
    """Sparse rows as three staged arrays."""

    starts: StagedValues
    columns: StagedValues
    values: StagedValues
    features: int

    @classmethod
    def write(cls, rows: SparseRows, scratch: Scratch) -> "StagedSparse":
        # With one more entry, so that no file is empty.
        arrays = (
            np.append(each, each.dtype.type(0)) for each in (rows.starts, rows.columns, rows.values)
        )
        starts, columns, values = (StagedValues.write(each[:, None], scratch) for each in arrays)
        return cls(starts, columns, values, rows.features)

    def __getitem__(self, key: tuple[slice, slice]) -> SparseRows:
        (rows, columns), only = key, slice(0, 1)
        starts = self.starts[slice(rows.start, rows.stop + 1), only][:, 0].astype(np.int64)
        entries = slice(int(starts[0]), int(starts[-1]) + 1)
        own, values = (each[entries, only][:-1, 0].copy() for each in (self.columns, self.values))
        return SparseRows(starts - starts[0], own, values, self.features)[:, columns]


def stage(values: Values, scratch: Scratch) -> StagedValues | StagedSparse:
    if isinstance(values, SparseRows):
        return StagedSparse.write(values, scratch)
    return StagedValues.write(values, scratch)


@dataclass(frozen=True)
class StagedLabels:
    """Labels as a staged Arrow table."""

    table: StagedTable
    names: list[Any]

    @classmethod
    def write(cls, labels: pd.Index, scratch: Scratch) -> "StagedLabels":
        return cls(scratch.put([to_table(labels)])[0], list(labels.names))

    def __getitem__(self, rows: slice) -> pd.Index:
        return from_table(self.table.read()[rows], self.names)


def with_staged_labels(rows: Rows, labels: pd.Index, scratch: Scratch, most: int) -> Rows:
    """`rows` with these labels, staged from this process in partitions of `most`."""
    partitions = [
        Partition((rows.positions[span],), StagedLabels.write(labels[span], scratch))
        for span in spans(len(labels), most)
    ]
    return replace(rows, label_partitions=partitions, label_type=LabelType.of(labels))


def staged_here(rows: Rows, scratch: Scratch) -> Rows:
    """Rows that are in memory, staged by this thread as one partition."""
    values = Partition((rows.positions, rows.features), stage(rows.read_as_stored(), scratch))
    keys = {role: staged_here(each, scratch) for role, each in rows.keys.items()}
    staged = replace(rows, partitions=[values], keys=keys, scratch=scratch)
    labels = rows.labels()
    return staged if labels is None else with_staged_labels(staged, labels, scratch, len(rows))


def staged_copy(rows: Rows, scratch: Scratch, runner: Runner) -> Rows:
    """`rows` with their streamed partitions staged."""
    scratch.create()
    scratch.require_shared()

    def staged(partitions: Sequence[Partition], write: Callable[..., Any]) -> list[Call[Partition]]:
        return [
            Call(Partition, p.extent, Call(write, p.data, scratch, work=1))
            if isinstance(p, Streamed)
            else shared(p)
            for p in partitions
        ]

    values = staged(rows.partitions, stage)
    labels = staged(rows.label_partitions, StagedLabels.write)
    written = runner.run(values + labels, "Staging")
    rows = replace(rows, partitions=written[: len(values)], label_partitions=written[len(values) :])
    return replace(rows, scratch=scratch)


def is_staged(rows: Rows) -> bool:
    partitions = (*rows.partitions, *rows.label_partitions)
    is_own = any(
        isinstance(each.data, StagedValues | StagedSparse | StagedLabels) for each in partitions
    )
    return is_own or any(map(is_staged, rows.keys.values()))


def describe(rows: Rows) -> dict[str, Any]:
    """Staged rows as JSON, from which a later run can `restore` them."""
    values = [
        [p.rows.start, p.rows.stop, p.data.file.name, p.data.dtype]
        for p in rows.partitions
        if isinstance(p.data, StagedValues)
    ]
    labels = [
        [p.rows.start, p.rows.stop, p.data.table.describe()]
        for p in rows.label_partitions
        if isinstance(p.data, StagedLabels)
    ]
    keys = {role: describe(each) for role, each in rows.keys.items() if is_staged(each)}
    return {"values": values, "labels": labels, "keys": keys}


def restore(described: dict[str, Any], scratch: Scratch, like: Rows) -> Rows:
    """The rows of a DataFrame that an earlier run staged. Reading them shows if they are intact."""
    values, labels = [], []
    for start, stop, name, dtype in described["values"]:
        staged = StagedValues(scratch.folder / name, (stop - start, len(like.features)), dtype)
        values.append(Partition((range(start, stop), like.features), staged))
    for start, stop, table in described["labels"] if like.label_type else ():
        assert like.label_type is not None
        own = StagedLabels(StagedTable.restore(table, scratch.folder), like.label_type.names)
        labels.append(Partition((range(start, stop),), own))
    keys = {role: restore(own, scratch, like.keys[role]) for role, own in described["keys"].items()}
    labels = labels or list(like.label_partitions)
    return replace(like, partitions=values, label_partitions=labels).with_keys(keys)


def sendable(values: np.ndarray, scratch: Scratch, budget: Budget) -> Rows:
    """Values as rows that any task can read: staged, if they are too many to send to a cluster."""
    rows = Rows.of(values, values.dtype)
    if not budget.is_remote or values.nbytes <= budget.max_gather_bytes:
        return rows
    scratch.create()
    scratch.require_shared()
    return staged_here(rows, scratch)
