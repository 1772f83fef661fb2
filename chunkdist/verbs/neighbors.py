"""The closest pairs, without the matrix: `nearest`, `within` and `graph`."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.types import (
    ArrowStream,
    Data,
    Frame,
    InMemory,
    Keys,
    Names,
    Neighbors,
    NeighborsResult,
    PerFeature,
    Xarray,
)
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import (
    Between,
    Chunks,
    NanPolicy,
    Request,
    Shrinkage,
    Size,
    Verb,
)
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.edges import edge_table, edges_of
from chunkdist.verbs.signatures import EdgeKeywords, NearestKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr
    from scipy.sparse import csr_matrix


def _nearest(job: Job) -> NeighborsResult:
    table, k, corpus = job.x.table, job.options.k, job.y.table.samples
    assert k is not None
    dress = partial(table.neighbors, name=job.value_name, k=k, corpus=corpus)
    return edges_of(job, is_triangle=False).edges(edge_table(job), dress)


def _within(job: Job) -> Frame:
    return edges_of(job, job.lists_each_pair_once).edges(edge_table(job))


def _graph(job: Job) -> "csr_matrix":
    is_triangle = job.is_self and job.options.k is None and job.request.metric.is_symmetric
    found = edges_of(job, is_triangle, with_details=False).gather()
    if is_triangle:
        mirrored = Records.edges(found["j"], found["i"], found["score"])
        found = Records.join([found, mirrored]).in_order()
    return as_graph(found, (len(job.x.rows), len(job.y.rows)), job.kernel.dtype, job.is_self)


def as_graph(
    edges: Records, shape: tuple[int, int], dtype: np.dtype, with_self: bool
) -> "csr_matrix":
    """Edges that are in order as a sparse matrix, which keeps that order."""
    from scipy.sparse import csr_matrix  # Slow to import, and seldom needed.

    starts = np.searchsorted(edges["i"], np.arange(shape[0] + 1))
    values, j = edges["score"].astype(dtype), edges["j"]
    if with_self:
        values = np.insert(values, starts[:-1], 0)
        j = np.insert(j, starts[:-1], range(shape[0]))
        starts += np.arange(shape[0] + 1)
    return csr_matrix((values, j, starts), shape=shape)


def require_threshold(threshold: float | None) -> None:
    if threshold is None:
        raise ValueError("threshold=None is not allowed. Give a number.")


def require_k_or_threshold(k: int | None, threshold: float | None) -> None:
    if (k is None) == (threshold is None):
        raise ValueError("graph needs exactly one of k= and threshold=.")


NEAREST = Verb("nearest", Search, _nearest, ".parquet", can_be_lazy=True, learns_from_other=True)
WITHIN = Verb("within", Search, _within, ".parquet", can_be_lazy=True, learns_from_other=True)
GRAPH = Verb("graph", Search, _graph, needs_distance=True, learns_from_other=True)


# fmt: off
@overload
def nearest(data: Data, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            out: PathLike, overwrite: bool = ..., chunks: Chunks = ...,
            **options: Unpack[NearestKeywords]) -> "dd.DataFrame": ...
@overload
def nearest(data: "np.ndarray | da.Array", k: int, metric: MetricLike = ..., *,
            other: "Data | None" = ..., chunks: Chunks = ...,
            **options: Unpack[NearestKeywords]) -> Neighbors: ...
@overload
def nearest(data: Xarray, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., **options: Unpack[NearestKeywords]) -> "xr.Dataset": ...
@overload
def nearest(data: "dd.DataFrame", k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., **options: Unpack[NearestKeywords]) -> "dd.DataFrame": ...
@overload
def nearest(data: ArrowStream | pd.DataFrame, k: int, metric: MetricLike = ..., *,
            other: "InMemory | None" = ..., **options: Unpack[NearestKeywords]) -> pd.DataFrame: ...
@overload
def nearest(data: Data, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
            **options: Unpack[NearestKeywords]) -> NeighborsResult: ...
# fmt: on
@documented
def nearest(
    data: Data,
    k: int,
    metric: MetricLike = "euclidean",
    *,
    threshold: float | None = None,
    other: "Data | None" = None,
    by: "Keys" = None,
    exclude: "Keys" = None,
    absolute: bool = False,
    p_values: bool = False,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
    other_label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> NeighborsResult:
    """The `k` closest rows to each row, exactly: closest first, and equal values by position.

    Without `other`, a row is not its own neighbour. With it, statistics come from `other` alone.

    Parameters
    ----------
    {shared}
    k : int
        How many neighbours to find for each row.
    threshold : float, optional
        Keep only those that are at least this close.

    Returns
    -------
    tuple, DataFrame or Dataset
        ``(distances, indices)`` for arrays and a Dataset for xarray. For DataFrames, with `out`
        (``x.parquet``), and for arrays with `p_values`, an edge table: i, j, source, target, the
        value and rank.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> pd.DataFrame({"x": [0, 1, 5]}, index=["a", "b", "c"]).dist.nearest(1)
       i  j source target  distance  rank
    0  0  1      a      b       1.0     1
    1  1  0      b      a       1.0     1
    2  2  1      c      b       4.0     1
    """
    if k is None:
        raise ValueError("k=None is not allowed. Give a whole number from 1 up.")
    return run(Request.of(NEAREST, locals())).result


# fmt: off
@overload
def within(data: Data, threshold: float, metric: MetricLike = ..., *, other: "Data | None" = ...,
           out: PathLike, overwrite: bool = ..., chunks: Chunks = ...,
           **options: Unpack[EdgeKeywords]) -> "dd.DataFrame": ...
@overload
def within(data: "da.Array | dd.DataFrame", threshold: float, metric: MetricLike = ..., *,
           other: "Data | None" = ..., chunks: Chunks = ...,
           **options: Unpack[EdgeKeywords]) -> "dd.DataFrame": ...
@overload
def within(data: InMemory, threshold: float, metric: MetricLike = ..., *,
           other: "InMemory | None" = ..., **options: Unpack[EdgeKeywords]) -> pd.DataFrame: ...
@overload
def within(data: Data, threshold: float, metric: MetricLike = ..., *, other: "Data | None" = ...,
           chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
           **options: Unpack[EdgeKeywords]) -> Frame: ...
# fmt: on
@documented
def within(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    by: "Keys" = None,
    exclude: "Keys" = None,
    absolute: bool = False,
    p_values: bool = False,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
    other_label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> Frame:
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
    require_threshold(threshold)
    return run(Request.of(WITHIN, locals())).result


@documented
def graph(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    k: int | None = None,
    threshold: float | None = None,
    other: "Data | None" = None,
    by: "Keys" = None,
    exclude: "Keys" = None,
    columns: Names = None,
    label: Hashable = None,
    other_label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> "csr_matrix":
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
    require_k_or_threshold(k, threshold)
    return run(Request.of(GRAPH, locals())).result
