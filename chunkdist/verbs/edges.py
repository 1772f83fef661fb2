"""A job's search, as edges: in memory, lazy or stored."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from chunkdist.engine.closest import NearestK, NearestMany, WithinThreshold
from chunkdist.engine.reducers import SearchReducer
from chunkdist.runtime.budget import free_memory, require_memory
from chunkdist.space.job import Job
from chunkdist.space.results import Result
from chunkdist.space.tables import Columns, EdgeTable
from chunkdist.verbs.searching import label_bytes, limit_of, search


def _is_k_large(job: Job, k: int) -> bool:
    """Whether so many pairs are wanted that a screen would only be in the way."""
    is_whitened = job.request.metric.family.statistics == "covariance"  # It has no direct tiles.
    has_groups = job.options.by is not None
    return job.sizes.is_k_large(k, len(job.y.rows)) and not (is_whitened or has_groups)


def edges_of(job: Job, is_triangle: bool, with_details: bool = True) -> Result:
    options, limit, corpus = job.options, limit_of(job), len(job.y.rows)
    k, budget = options.k, job.sizes.budget
    is_k_large = k is not None and _is_k_large(job, k)
    reducer: SearchReducer
    if k is None:
        room = budget.memory if budget.is_remote else free_memory()
        most_edges = max(room // job.sizes.edge_bytes(label_bytes(job)), corpus)
        reducer = WithinThreshold(limit, most_edges)
    elif k > corpus - job.is_self and not options.keys and options.threshold is None:
        raise ValueError(
            f"k={k} is more than the {corpus - job.is_self} rows that can be neighbours. Lower k."
        )
    elif is_k_large:
        reducer = NearestMany(k, limit, job.sizes.tile)
    else:
        reducer = NearestK(max(1, _most_neighbors(job)[0]), limit)
    if not (job.is_lazy or job.store):
        _require_room(job, with_details)
    return search(
        job, reducer, is_direct=is_k_large, is_triangle=is_triangle, with_details=with_details
    )


def edge_table(job: Job) -> Callable[..., EdgeTable]:
    derive = partial(_with_p_values, job.settings.size) if job.options.p_values else None
    return partial(EdgeTable, job.value_name, job.kernel.dtype, job.options.k is not None, derive)


def _with_p_values(features: int, edges: Columns) -> Columns:
    """Two-sided, from Student's t. That two points correlate perfectly shows nothing."""
    distances = (
        edges["distance"] if "distance" in edges else 1 - np.abs(edges["similarity"].astype(float))
    )
    distances = distances.astype(float)
    unexplained = np.clip(distances * (2 - distances), 0, 1)
    degrees = np.subtract(edges.get("count", features), 2)
    p_values = special.betainc(np.maximum(degrees, 1) / 2, 0.5, unexplained)
    return edges | {"p_value": np.where(degrees > 0, p_values, 1)}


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
