"""From a job to the search that suits it, and to the blocks of its result."""

from dataclasses import replace
from typing import Any

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.reducers import Reducer
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.searches.all_pairs import AllPairs
from chunkdist.engine.searches.base import Found, Searcher
from chunkdist.engine.searches.by_group import ByGroup
from chunkdist.engine.searches.by_place import ByPlace
from chunkdist.metrics.sparse import kernel_for
from chunkdist.prepare.job import Job
from chunkdist.prepare.keys import windows
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.memo import Memo


def evaluator_of(job: Job, is_direct: bool = False) -> Evaluator:
    kernel = job.kernel
    if job.request.verb.name != "silhouette":  # It only adds values up.
        has_gaps = any(each.survey and each.survey.incomplete for each in (job.x, job.y))
        settings = replace(
            job.settings, has_gaps=has_gaps, is_reproducible=True, is_direct=is_direct
        )
        kernel = kernel_for(job.request.metric, settings)
    return Evaluator.of(kernel, job.sizes, bool(job.options.absolute))


def limit_of(job: Job) -> float:
    """The greatest score that is within the threshold, in the precision of the result."""
    if (threshold := job.options.threshold) is None:
        return np.inf
    with np.errstate(over="ignore"):
        return float(
            job.kernel.dtype.type(-threshold if job.request.metric.similarity else threshold)
        )


def label_bytes(job: Job) -> int:
    return job.x.rows.label_bytes + job.y.rows.label_bytes


def searcher(
    job: Job,
    reducer: Reducer[Any, Found],
    *,
    evaluator: Evaluator | None = None,
    is_triangle: bool = False,
    with_labels: bool = False,
    rows: Rows | None = None,
) -> Searcher[Found]:
    """With `is_triangle`, only the pairs i < j. With `with_labels`, the corpus keeps its own.

    `rows` stand in for those of a job that has one input.
    """
    queries, corpus = (job.x.rows, job.y.rows) if rows is None else (rows, rows)
    index = job.request.corpus
    is_indexed = index is not None and index.input.source_rows is job.y.source_rows
    schedule = Search(
        is_self=job.is_self,
        first_column=1 if is_triangle else None,
        windows=windows([job.x.table, job.y.table]),
    )
    common: dict[str, Any] = {
        "evaluator": evaluator or evaluator_of(job),
        "runner": job.runner,
        "queries": queries,
        "corpus": corpus if with_labels or is_indexed else corpus.with_labels(None),
        "schedule": schedule,
        "reducer": reducer,
        "most_entries": job.sizes.block_edges(label_bytes(job)),
        "scratch": job.scratch,
        "memo": index.prepared.get(job.kernel.preparation, Memo) if index and is_indexed else None,
    }
    if "by" in queries.keys:
        return ByGroup(**common)
    plain = AllPairs(**common)
    is_large = not is_indexed and job.sizes.needs_cells(len(queries), len(corpus))
    if is_large and isinstance(plain.tiling, TreeScreen):
        return ByPlace(**common, screen=plain.tiling)
    return plain


def result_grid(job: Job, search: Searcher) -> Grid:
    """For a lazy or stored result: blocks of queries whose results fit in a task."""
    queries, rows = search.queries, search.block_rows()
    if search.reducer.entries_per_row:
        return job.row_blocks(rows)
    if job.options.block_rows or not len(queries):
        return Grid.regular((len(queries),), rows)
    cuts = [*search.sampled_cuts(), *(queries.cuts(rows) if queries.is_streamed else ())]
    return Grid.of_starts((cut.start for cut in cuts), len(queries))
