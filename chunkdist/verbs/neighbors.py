"""The closest pairs, without the matrix: `nearest`, `within` and `graph`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.prepare.job import Job
from chunkdist.prepare.loading import Access
from chunkdist.tiles.neighbors import Edges
from chunkdist.verbs.options import (
    Between,
    Chunks,
    MetricLike,
    NanPolicy,
    Options,
    Path,
    Size,
    verb,
    whole_number,
)
from chunkdist.verbs.searching import Searching


def _checked_threshold(threshold: Any) -> float:
    value = np.asarray(threshold)
    if value.ndim or value.dtype.kind not in "iuf" or np.isnan(value):
        raise ValueError(f"threshold={threshold!r} is not allowed. Give a number.")
    return float(value)


@verb
def nearest(
    data: Any,
    k: int,
    metric: MetricLike = "euclidean",
    *,
    other: Any = None,
    out: Path | None = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    """The `k` closest rows to each row, exactly: closest first, and equal values by position.

    Without `other`, a row is not its own neighbour. With it, statistics come from `other` alone.

    Parameters
    ----------
    {shared}
    k : int
        How many neighbours to find for each row.

    Returns
    -------
    tuple, DataFrame or Dataset
        ``(distances, indices)`` for arrays and a Dataset for xarray. For DataFrames, and with
        `out` (``x.parquet``), an edge table: i, j, source, target, the value and rank.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> pd.DataFrame({"x": [0, 1, 5]}, index=["a", "b", "c"]).dist.nearest(1)
       i  j source target  distance  rank
    0  0  1      a      b       1.0     1
    1  1  0      b      a       1.0     1
    2  2  1      c      b       4.0     1
    """
    k = whole_number("k", k)
    with Job("nearest", "segments", data, metric, other, Options.among(locals()), k=k) as job:
        job.prepare(".parquet", lazy=True, learn_from="other")
        if job.finished:
            return job.store.read()
        search = Searching(job, k, None, once=False)
        if job.store:
            return search.store()
        return job.x.table.neighbors(search.strips(), job.name, k, job.y.table.samples)


@verb
def within(
    data: Any,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: Any = None,
    out: Path | None = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    """The pairs at least as close as `threshold`; without `other`, each once, with i < j.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, to keep.

    Returns
    -------
    DataFrame
        An edge table: i, j, source and target if there are labels, and the value. A dask
        DataFrame for chunked input, and with `out` (``x.parquet``).

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.within(np.array([[0.0], [1.0], [5.0], [0.0]]), 1)
       i  j  distance
    0  0  3       0.0
    1  0  1       1.0
    2  1  3       1.0
    """
    threshold = _checked_threshold(threshold)
    options = Options.among(locals())
    # To be written as they are found, a block's pairs must all come from one task.
    access: Access = "segments" if out is None else "whole"
    with Job("within", access, data, metric, other, options, threshold=threshold) as job:
        job.prepare(".parquet", lazy=True, learn_from="other")
        if job.finished:
            return job.store.read()
        search = Searching(job, None, threshold, once=job.is_self)
        return search.store() if job.store else search.strips().frame()


@verb
def graph(
    data: Any,
    metric: MetricLike = "euclidean",
    *,
    k: int | None = None,
    threshold: float | None = None,
    other: Any = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    """A sparse matrix of neighbours, for scikit-learn's ``metric="precomputed"``.

    Rows are sorted by distance and zeros are stored. Without `other`, each row holds itself first.

    Parameters
    ----------
    {shared}
    k : int, optional
        How many neighbours each row has, besides itself.
    threshold : float, optional
        The greatest distance to keep. Give this or `k`.

    Returns
    -------
    scipy.sparse.csr_matrix

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.graph(np.array([[0.0], [1.0], [5.0]]), k=1).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """
    if (k is None) == (threshold is None):
        raise ValueError("graph needs exactly one of k= and threshold=.")
    k = None if k is None else whole_number("k", k)
    threshold = None if threshold is None else _checked_threshold(threshold)
    with Job("graph", "segments", data, metric, other, Options.among(locals())) as job:
        job.refuse_similarity()
        job.prepare(learn_from="other")
        once = job.is_self and k is None and job.metric.symmetric
        edges = Searching(job, k, threshold, once).compute()._replace(target=None)
        if once:
            edges = Edges.join([edges, Edges(edges.j, edges.i, edges.score)])
        return edges.as_graph(len(job.x.rows), len(job.y.rows), job.metric.dtype, job.is_self)
