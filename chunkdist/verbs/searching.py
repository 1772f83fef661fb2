"""From a job to the search that suits it."""

from dataclasses import replace
from typing import Any

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.reducers import SearchReducer
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.searches.all_pairs import AllPairs
from chunkdist.engine.searches.base import Searcher
from chunkdist.engine.searches.by_group import ByGroup
from chunkdist.engine.searches.by_place import ByPlace
from chunkdist.kernels.sparse import kernel_for
from chunkdist.rows.partitions import InMemory
from chunkdist.rows.rows import Rows
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.sizes import SHORTLISTED_EDGES
from chunkdist.space.job import Job
from chunkdist.space.keys import windows
from chunkdist.space.results import Result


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


def search(
    job: Job,
    reducer: SearchReducer,
    *,
    is_direct: bool = False,
    is_triangle: bool = False,
    with_details: bool = False,
    rows: Rows | None = None,
) -> Result:
    """With `is_triangle`, only the pairs i < j. With `with_details`, edges get labels and counts.

    `rows` stand in for those of a job that has one input.
    """
    queries, corpus = (job.x.rows, job.y.rows) if rows is None else (rows, rows)
    index, kernel = job.request.corpus, job.kernel
    is_indexed = index is not None and index.input.source_rows is job.y.source_rows
    if reducer.ranks_pairs:
        has_gaps = any(each.survey and each.survey.incomplete for each in (job.x, job.y))
        settings = replace(
            job.settings, has_gaps=has_gaps, is_reproducible=True, is_direct=is_direct
        )
        kernel = kernel_for(job.request.metric, settings, job.sizes.layout)
    # Labels that are at hand are looked up in the end, and others by the tasks that read the rows.
    are_here = all(isinstance(each, InMemory) for each in corpus.label_partitions)
    carries_labels = with_details and not are_here
    most_entries = job.sizes.block_edges(label_bytes(job))
    common: dict[str, Any] = {
        "evaluator": Evaluator.of(kernel, job.sizes, bool(job.options.absolute)),
        "runner": job.runner,
        "queries": queries,
        "corpus": corpus if carries_labels else corpus.with_labels(None),
        "schedule": Search(
            is_self=job.is_self,
            first_column=1 if is_triangle else None,
            windows=windows([job.x.table, job.y.table]),
        ),
        "reducer": reducer,
        "wants_counts": with_details and job.options.nan_policy == "omit",
        "most_entries": min(most_entries, SHORTLISTED_EDGES) if is_direct else most_entries,
        "scratch": job.scratch,
        "cache": index.prepared if index and is_indexed else Cache(job.sizes.prepared_rows),
        "reuse": "index" if is_indexed else "never",
        "round_keys": (),
    }
    work: Searcher = ByGroup(**common) if "by" in queries.keys else AllPairs(**common)
    is_large = not is_indexed and job.sizes.needs_cells(len(queries), len(corpus))
    if is_large and isinstance(work, AllPairs) and isinstance(work.tiling, TreeScreen):
        work = ByPlace(**common, screen=work.tiling)
    name = f"{reducer} {carries_labels and corpus.label_type and corpus.label_type.empty.dtype}"
    targets = (
        corpus.only_labels() if are_here else replace(corpus.only_labels(), label_partitions=())
    )
    return Result(work, job.output, name, targets if with_details else None)
