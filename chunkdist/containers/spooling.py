"""A stream of Arrow tables as parts that any task can read, as often as it needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
import pyarrow as pa

from chunkdist.containers.arrow import (
    columns_with_nulls,
    in_schema,
    index_columns,
    stored_range,
    to_frame,
)
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.cluster import active_client
from chunkdist.runtime.collections import lazy_frame
from chunkdist.runtime.grid import ranges, spans
from chunkdist.runtime.progress import Progress, progress_bar
from chunkdist.runtime.tasks import Call, same, shared
from chunkdist.storage.scratch import Scratch, StagedTable

if TYPE_CHECKING:
    import dask.dataframe as dd

PART_BYTES = 2**24
CHUNK_BYTES = 500  # Arrow's own cost for each column of a batch, however short.
SENT_BYTES = 2**24  # This much may travel in a cluster's graph, and so needs no shared folder.


class Part(NamedTuple):
    """Consecutive rows of a table."""

    read: Callable[[], pa.Table]
    rows: int
    labels: pd.RangeIndex | None = None
    """Its index, if that is neither in its columns nor follows from the schema."""


@dataclass(frozen=True)
class Parts:
    """A table in parts, whose own types may be narrower than those of the whole."""

    parts: Sequence[Part]
    schema: pa.Schema
    with_nulls: set[str]
    """The columns that may hold nulls."""
    are_staged: bool = False

    def _ranges(self) -> Sequence[pd.RangeIndex | None]:
        """Each part's index, or None where columns hold it."""
        if index_columns(self.schema):
            return [None] * len(self.parts)
        positions = ranges(part.rows for part in self.parts)
        stored = stored_range(self.schema, positions[-1].stop)
        whole = pd.RangeIndex(positions[-1].stop) if stored is None else stored
        return [
            whole[rows.start : rows.stop] if part.labels is None else part.labels
            for part, rows in zip(self.parts, positions)
        ]

    def to_pandas(self) -> pd.DataFrame:
        tables = [in_schema(part.read(), self.schema) for part in self.parts]
        return to_frame(pa.concat_tables(tables), self.with_nulls)

    def to_dask(self) -> "dd.DataFrame":
        if not self.parts:
            raise ValueError("The input has no rows. Check how it was written.")
        common, indexes = (shared(self.schema), shared(self.with_nulls)), self._ranges()
        calls = [Call(_read, part.read, index, *common) for part, index in zip(self.parts, indexes)]
        no_labels = None if indexes[0] is None else indexes[0][:0]
        return lazy_frame(
            calls, _read(self.schema.empty_table, no_labels, self.schema, self.with_nulls)
        )


def _read(
    read: Callable[[], pa.Table], index: pd.Index | None, schema: pa.Schema, with_nulls: set[str]
) -> pd.DataFrame:
    frame = to_frame(in_schema(read(), schema), with_nulls)
    return frame if index is None else frame.set_axis(index)


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The schema that holds the rows of all these, such as floats for integers and floats."""
    if all(schema.equals(schemas[0]) for schema in schemas):  # Only then may names repeat.
        return schemas[0]
    return pa.unify_schemas(schemas, promote_options="permissive")


@dataclass(frozen=True)
class Spooler:
    """What reads a stream once: into memory if it is small, and otherwise into scratch."""

    memory: int | None
    scratch: Callable[[], Scratch]
    """Gives the folder, and is called only if that is needed."""
    progress: Progress

    @cached_property
    def budget(self) -> Budget:
        """That of this process, which reads the stream wherever the tasks run."""
        return Budget.of_this_process(self.memory).with_threads_that_fit()

    @cached_property
    def part_bytes(self) -> int:
        return min(PART_BYTES, 1 + self.budget.task_bytes // 16)

    @cached_property
    def bytes_to_hold(self) -> int:
        resident = self.budget.max_resident_bytes
        return min(resident, SENT_BYTES) if active_client() else resident

    def spool(self, tables: Iterable[pa.Table]) -> Parts:
        """The rows of these tables, of which few are in memory at a time."""
        held: list[pa.Table] = []
        staged: list[Part] = []
        schema, with_nulls, size, scratch = None, set[str](), 0, None
        bar = progress_bar("Reading", self.progress, unit=" rows")
        with nullcontext() if bar is None else bar:
            for table in _in_even_sizes(tables, self.part_bytes):
                earlier = table.schema if schema is None else schema
                schema = common_schema([earlier, table.schema])
                lacking = {*earlier.names} ^ {*table.column_names}
                with_nulls |= columns_with_nulls(table) | lacking
                held.append(table)
                size += table.nbytes
                if size > self.bytes_to_hold:
                    scratch = scratch or self._shared_scratch()
                    staged += [_staged(each, scratch) for each in held]
                    held.clear()
                if bar is not None:
                    bar.update(len(table))
        parts = staged or [Part(partial(same, table), len(table)) for table in held]
        return Parts(parts, schema, with_nulls, are_staged=bool(staged))

    def _shared_scratch(self) -> Scratch:
        scratch = self.scratch()
        scratch.create()
        scratch.require_shared()
        return scratch


def _staged(table: pa.Table, scratch: Scratch) -> Part:
    return Part(partial(_read_staged, scratch.put([table])[0], scratch), len(table))


def _read_staged(table: StagedTable, scratch: Scratch) -> pa.Table:
    """The table. Its `scratch` is named so that a lazy result keeps the folder alive."""
    return table.read()


def _in_even_sizes(tables: Iterable[pa.Table], most_bytes: int) -> Iterator[pa.Table]:
    """Large tables cut and small ones joined, since each part costs a task and a file."""
    run: list[pa.Table] = []
    room = most_bytes
    for table in tables:
        pieces = 1 + (size := table.nbytes) // (2 * most_bytes)
        piece_bytes = size // pieces + min(CHUNK_BYTES * table.num_columns, most_bytes // 16)
        for rows in spans(max(len(table), 1), 1 + len(table) // pieces):
            if piece_bytes > room and any(map(len, run)):
                yield _joined(run)
                run, room = [], most_bytes
            run.append(table[rows])
            room -= piece_bytes
    if run:
        yield _joined(run)


def _joined(tables: list[pa.Table]) -> pa.Table:
    schema = common_schema([table.schema for table in tables])
    filled = [in_schema(table, schema) for table in tables if len(table)]
    return pa.concat_tables(filled).combine_chunks() if filled else in_schema(tables[0], schema)
