"""Results with one entry for each row, as `paired`, `outliers` and the summaries have."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.containers.results import BlockTables
from chunkdist.containers.types import ColumnResult, Frame
from chunkdist.engine.sinks import Gathered, StoredTable, fill
from chunkdist.prepare.job import Job
from chunkdist.rows.labels import label_columns, storable
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.tasks import Call, same

MakeTable = Callable[[Block], Call[pd.DataFrame]]


def index_of(rows: Rows) -> pd.Index:
    labels = rows.labels()
    return pd.RangeIndex(rows.positions.start, rows.positions.stop) if labels is None else labels


def empty_index(rows: Rows) -> pd.Index:
    return rows.label_type.empty if rows.label_type else pd.RangeIndex(0)


def row_grid(job: Job) -> Grid:
    rows = job.x.rows
    return job.row_blocks(
        job.sizes.row_results_block(len(rows), rows.is_streamed, rows.label_bytes)
    )


def _with_work(grid: Grid) -> Callable[[], list[tuple[Block, float]]]:
    return lambda: [(block, len(block.rows)) for block in grid]


def row_tables(
    job: Job, grid: Grid, make: MakeTable, empty: pd.DataFrame, title: str
) -> BlockTables:
    if job.is_lazy:
        return BlockTables(grid, [make(block) for block in grid], empty)
    return BlockTables(grid, fill(Gathered(), _with_work(grid), make, job.runner, title), empty)


def stored_row_tables(job: Job, grid: Grid, make: MakeTable, title: str) -> Frame:
    assert job.store is not None
    sink = StoredTable(job.store, job.runner, with_index=empty_index(job.x.rows).nlevels == 1)
    return fill(sink, _with_work(grid), make, job.runner, title)


def labelled_table(columns: Mapping[str, Any], rows: Rows, is_stored: bool) -> pd.DataFrame:
    index = index_of(rows) if len(rows) else empty_index(rows)
    if is_stored and index.nlevels > 1:  # dask has no MultiIndex.
        return pd.DataFrame(label_columns(index, None, "source") | dict(columns))
    if is_stored:
        name = f"{index.name}_" if index.name in columns else index.name
        index = pd.Index(storable(index, rows.label_type).iloc[:, 0]).rename(name)
    return pd.DataFrame(columns, index, copy=False)


def _one_column(name: str, values: np.ndarray, rows: Rows, is_stored: bool) -> pd.DataFrame:
    return labelled_table({name: values}, rows, is_stored)


def column_result(
    job: Job,
    name: str,
    dtype: np.dtype,
    grid: Grid,
    block_values: Callable[[Block], tuple[Call[np.ndarray], Call[Rows]]],
) -> "ColumnResult | Frame":
    """One number a row, from calls that give each block's numbers and its labelled rows."""

    def table(block: Block) -> Call[pd.DataFrame]:
        return Call(_one_column, name, *block_values(block), job.store is not None)

    if job.store:
        return stored_row_tables(job, grid, table, "Rows")
    empty = labelled_table({name: np.empty(0, dtype)}, job.x.rows[:0], is_stored=False)
    return job.x.table.column(row_tables(job, grid, table, empty, "Rows"), name)


def column_of(job: Job, name: str, values: np.ndarray) -> "ColumnResult | Frame":
    """The same, for numbers that are all in this process."""
    rows = job.x.rows.only_labels()

    def block_values(block: Block) -> tuple[Call[np.ndarray], Call[Rows]]:
        return Call(same, values[block.span], work=len(block.rows)), rows[block.span].deferred()

    return column_result(job, name, values.dtype, job.result_blocks(row_grid), block_values)
