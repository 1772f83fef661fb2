"""A job's search, as edges: in memory, lazy or stored."""

from dataclasses import replace

import numpy as np
import pandas as pd

from chunkdist.containers.results import BlockTables
from chunkdist.containers.types import Frame
from chunkdist.prepare.job import Job
from chunkdist.rows.staging import staged_copy
from chunkdist.runtime.budget import free_memory, require_memory
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.tasks import Call
from chunkdist.tiles.edges import EdgeDetails, Edges, EdgeTable
from chunkdist.tiles.reducers import NearestK, WithinThreshold
from chunkdist.tiles.schedules import Search, passes_through
from chunkdist.tiles.search import TITLE, SearchBlocks, SearchTasks
from chunkdist.tiles.sinks import Gathered, StoredTable, fill


def _label_bytes(job: Job) -> int:
    return job.x.rows.label_bytes + job.y.rows.label_bytes


def _details(job: Job) -> EdgeDetails:
    if job.options.nan_policy != "omit":
        return EdgeDetails(job.sizes)
    return EdgeDetails(
        job.sizes, np.ones(job.kernel.size) if job.kernel.w is None else job.kernel.w
    )


def _search(job: Job, is_triangle: bool, with_details: bool = True) -> SearchTasks:
    k, threshold, budget = job.options.k, job.options.threshold, job.sizes.budget
    queries, corpus = job.x.rows, job.y.rows if with_details else job.y.rows.with_labels(None)
    details = _details(job) if with_details else EdgeDetails(job.sizes)
    schedule = Search(is_self=job.is_self, first_column=1 if is_triangle else None)
    common = job.kernel, job.sizes, job.runner, queries, corpus, schedule
    if k is not None:
        if k > (candidates := len(corpus) - job.is_self):
            raise ValueError(
                f"k={k} is more than the {candidates} rows that can be neighbours. Lower k."
            )
        return SearchTasks(*common, NearestK(k, details), k=k)
    assert threshold is not None
    limit = -threshold if job.request.metric.similarity else threshold
    room = budget.memory if budget.is_remote else free_memory()
    most_edges = max(room // job.sizes.edge_bytes(_label_bytes(job)), len(corpus))
    return SearchTasks(*common, WithinThreshold(limit, details, most_edges), limit=limit)


def _grid(job: Job, search: SearchTasks) -> Grid:
    """Blocks of queries whose edges fit in a task."""
    most_edges = job.sizes.block_edges(_label_bytes(job))
    if search.k is not None:
        return job.row_blocks(search.block_rows(max(1, most_edges // search.k)))
    rows = search.block_rows(len(search.queries))
    if job.options.block_rows or not len(search.queries) or not (job.is_lazy or job.store):
        return Grid.regular((len(search.queries),), job.options.block_rows or rows)
    within_partitions = search.queries.cuts(rows) if search.queries.is_streamed else []
    starts = sorted(
        {cut.start for cut in [*search.cuts_for_edges(most_edges, rows), *within_partitions]}
    )
    return Grid((tuple(np.diff([*starts, len(search.queries)]).tolist()),))


def _blocks(job: Job, search: SearchTasks, grid: Grid) -> SearchBlocks:
    if len(grid) > 1 and passes_through(search.corpus, job.sizes):
        # Pass 1 left it to stream past one block of queries, which the edges turn out not to allow.
        search = replace(search, corpus=staged_copy(search.corpus, job.scratch, job.runner))
    return search.blocks(grid, job.is_lazy)


def _edge_table(job: Job) -> EdgeTable:
    is_ranked, is_stored = job.options.k is not None, job.store is not None
    return EdgeTable(job.value_name, job.kernel.dtype, is_ranked, is_stored, job.y.rows.label_type)


def _table(table: EdgeTable, blocks: SearchBlocks, block: Block) -> Call[pd.DataFrame]:
    queries = blocks.queries(block)
    return Call(table.make, blocks.result(block, queries), queries)


def edges_in_memory(job: Job, is_triangle: bool, with_details: bool = True) -> Edges:
    search, queries = _search(job, is_triangle, with_details), len(job.x.rows)
    if search.k is not None:
        size = queries * search.k * job.sizes.edge_bytes(_label_bytes(job) * with_details // 3)
        remedy = "Write them to disk with out='n.parquet', or pass chunks='auto'."
        require_memory(size, f"{search.k:,} neighbours of {queries:,} rows", remedy)
        can_mirror = job.is_self and job.request.metric.symmetric and search.tiling.can_mirror
        if can_mirror and job.runner.in_process:
            return search.mirrored_in_place()
    found = 0

    def check(edges: Edges) -> None:
        nonlocal found
        if isinstance(search.reducer, WithinThreshold):
            search.reducer.require_room(found := found + len(edges))

    return Edges.end_to_end(_blocks(job, search, _grid(job, search)).gather(Gathered(check)))


def edge_tables(job: Job) -> BlockTables:
    table, is_triangle = _edge_table(job), job.is_self and job.options.k is None
    empty = table.make(_details(job).add_to(Edges.none(), job.x.rows, job.y.rows), job.x.rows)
    if job.is_lazy:
        search = _search(job, is_triangle)
        blocks = _blocks(job, search, _grid(job, search))
        return BlockTables(
            blocks.grid, [_table(table, blocks, block) for block in blocks.grid], empty
        )
    whole = Grid(tuple((length,) for length in job.x.table.samples.known_shape))
    return BlockTables(whole, [table.make(edges_in_memory(job, is_triangle), job.x.rows)], empty)


def stored_edges(job: Job) -> Frame:
    search, table = _search(job, job.is_self and job.options.k is None), _edge_table(job)
    is_resumed = job.store is not None and job.store.manifest is not None
    plan = {} if is_resumed else {"block_rows": _grid(job, search).chunks[0]}
    store, plan = job.begin_storing(
        plan, [], len(search.queries) * (search.k or 0) * table.dtype.itemsize
    )
    blocks = _blocks(job, search, Grid((tuple(plan["block_rows"]),)))
    sink = StoredTable(store, job.runner, with_index=False)
    return fill(
        sink, blocks.with_work, lambda block: _table(table, blocks, block), job.runner, TITLE
    )
