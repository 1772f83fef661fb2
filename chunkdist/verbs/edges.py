"""A job's search, as edges: in memory, lazy or stored."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from chunkdist.containers.results import BlockTables
from chunkdist.containers.types import Frame
from chunkdist.engine.closest import NearestK, NearestMany, WithinThreshold
from chunkdist.engine.edge_tables import EdgeDetails, EdgeTable
from chunkdist.engine.edges import Edges
from chunkdist.engine.searches.base import TITLE, ResultBlocks, Searcher
from chunkdist.engine.sinks import StoredTable, fill
from chunkdist.prepare.job import Job
from chunkdist.runtime.budget import free_memory, require_memory
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.sizes import SHORTLISTED_EDGES
from chunkdist.runtime.tasks import Call
from chunkdist.verbs.searching import evaluator_of, label_bytes, limit_of, result_grid, searcher


def _is_k_large(job: Job, k: int) -> bool:
    """Whether so many pairs are wanted that a screen would only be in the way."""
    is_whitened = job.request.metric.family.statistics == "covariance"  # It has no direct tiles.
    has_groups = job.options.by is not None
    return job.sizes.is_k_large(k, len(job.y.rows)) and not (is_whitened or has_groups)


def _search(job: Job, is_triangle: bool, with_details: bool = True) -> Searcher[Edges]:
    options, limit, corpus = job.options, limit_of(job), len(job.y.rows)
    k, budget = options.k, job.sizes.budget
    is_k_large = k is not None and _is_k_large(job, k)
    evaluator = evaluator_of(job, is_direct=is_k_large)
    details = EdgeDetails(evaluator, with_details and options.nan_policy == "omit")
    reducer: NearestK | NearestMany | WithinThreshold
    if k is None:
        room = budget.memory if budget.is_remote else free_memory()
        most_edges = max(room // job.sizes.edge_bytes(label_bytes(job)), corpus)
        reducer = WithinThreshold(limit, details, most_edges)
    elif k > corpus - job.is_self and not options.keys and options.threshold is None:
        raise ValueError(
            f"k={k} is more than the {corpus - job.is_self} rows that can be neighbours. Lower k."
        )
    elif is_k_large:
        reducer = NearestMany(k, limit, details, job.sizes.tile)
    else:
        reducer = NearestK(max(1, _most_neighbors(job)[0]), limit, details)
    search = searcher(
        job, reducer, evaluator=evaluator, is_triangle=is_triangle, with_labels=with_details
    )
    most = min(search.most_entries, SHORTLISTED_EDGES)
    return replace(search, most_entries=most) if is_k_large else search


def _edge_table(job: Job) -> EdgeTable:
    return EdgeTable(
        value_name=job.value_name,
        dtype=job.kernel.dtype,
        is_ranked=job.options.k is not None,
        is_stored=job.store is not None,
        target_type=job.y.rows.label_type,
        wants_p_values=bool(job.options.p_values),
    )


def _table(table: EdgeTable, blocks: ResultBlocks[Edges], block: Block) -> Call[pd.DataFrame]:
    return Call(table.make, *blocks.both(block))


def _most_neighbors(job: Job) -> tuple[int, int]:
    """For any one query, and for all of them together."""
    own, theirs = (
        side.table.keys["by"].groups if "by" in side.table.keys else None for side in (job.x, job.y)
    )
    k = min(job.options.k or 0, len(job.y.rows))
    if own is None or theirs is None or not len(theirs.words):
        return k, k * len(job.x.rows)
    partners = np.minimum(theirs.rows, k).take(
        np.searchsorted(theirs.words, own.words), mode="clip"
    )
    return int(partners.max(initial=1)), int(partners @ own.rows)


def _require_room(job: Job, with_details: bool) -> None:
    if (k := job.options.k) is not None:
        queries = len(job.x.rows)
        size = _most_neighbors(job)[1] * job.sizes.edge_bytes(label_bytes(job) * with_details // 3)
        remedy = "Write them to disk with out='n.parquet', or pass chunks='auto'."
        require_memory(size, f"{k:,} neighbours of {queries:,} rows", remedy)


def edges_in_memory(job: Job, is_triangle: bool) -> Edges:
    """Without labels or other details."""
    search = _search(job, is_triangle, with_details=False)
    _require_room(job, with_details=False)
    return search.in_memory()


def edge_tables(job: Job) -> BlockTables:
    search = _search(job, job.lists_each_pair_once)
    table = _edge_table(job)
    if job.is_lazy:
        empty = table.make(search.reducer.nothing(job.x.rows, job.y.rows), job.x.rows)
        blocks = search.blocks(result_grid(job, search), is_lazy=True)
        return BlockTables(blocks.grid, [_table(table, blocks, b) for b in blocks.grid], empty)
    _require_room(job, with_details=True)
    whole = Grid(tuple((length,) for length in job.x.table.samples.known_shape))
    found = table.make(search.in_memory(), job.x.rows)
    return BlockTables(whole, [found], like=found)


def stored_edges(job: Job) -> Frame:
    search = _search(job, job.lists_each_pair_once)
    table = _edge_table(job)
    assert job.store is not None
    neighbors = _most_neighbors(job)[1] // max(1, len(job.x.rows))
    grid = job.result_blocks(partial(result_grid, search=search), neighbors)
    blocks = search.blocks(grid, is_lazy=False, store=job.store)
    sink = StoredTable(job.store, job.runner, with_index=False)
    return fill(sink, blocks.with_work, lambda b: _table(table, blocks, b), job.runner, TITLE)
