"""Results with one entry for each row, as `paired` and `outliers` have."""

from collections.abc import Callable

import pandas as pd

from chunkdist.containers.results import BlockTables
from chunkdist.containers.types import Frame
from chunkdist.prepare.job import Job
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.tasks import Call
from chunkdist.tiles.sinks import Gathered, StoredTable, fill

MakeTable = Callable[[Block], Call[pd.DataFrame]]


def index_of(rows: Rows) -> pd.Index:
    labels = rows.labels()
    return pd.RangeIndex(rows.positions.start, rows.positions.stop) if labels is None else labels


def empty_index(rows: Rows) -> pd.Index:
    return rows.label_type.empty if rows.label_type else pd.RangeIndex(0)


def _grid(job: Job) -> Grid:
    rows = job.x.rows
    return job.row_blocks(
        job.sizes.row_results_block(len(rows), rows.is_streamed, rows.label_bytes)
    )


def _with_work(grid: Grid) -> Callable[[], list[tuple[Block, float]]]:
    return lambda: [(block, len(block.rows)) for block in grid]


def row_tables(job: Job, make: MakeTable, empty: pd.DataFrame, title: str) -> BlockTables:
    grid = _grid(job)
    if job.is_lazy:
        return BlockTables(grid, [make(block) for block in grid], empty)
    return BlockTables(grid, fill(Gathered(), _with_work(grid), make, job.runner, title), empty)


def stored_row_tables(job: Job, make: MakeTable, row_bytes: int, title: str) -> Frame:
    store, plan = job.begin_storing(
        {"block_rows": _grid(job).chunks[0]}, [], len(job.x.rows) * row_bytes
    )
    sink = StoredTable(store, job.runner, with_index=empty_index(job.x.rows).nlevels == 1)
    return fill(sink, _with_work(Grid((tuple(plan["block_rows"]),))), make, job.runner, title)
