"""`nearest`: the k closest rows to each row."""

from functools import partial
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd

from chunkdist.containers.types import (
    ArrowStream,
    Data,
    InMemory,
    Neighbors,
    NeighborsResult,
    Xarray,
)
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.space.first_pass import run
from chunkdist.space.request import Chunks, Needs, Request, number, whole_number
from chunkdist.space.space import Space
from chunkdist.storage.location import PathLike
from chunkdist.verbs.options import (
    Including,
    Searching,
    Storing,
    absolute_flag,
    p_values_flag,
    verb,
)

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


class _Keywords(Searching, Including, total=False):
    threshold: float | None
    absolute: bool
    p_values: bool


class _Options(Searching, Including, Storing): ...


# fmt: off
@overload
def nearest(data: Data, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            out: PathLike, overwrite: bool = ..., chunks: Chunks = ...,
            **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def nearest(data: "np.ndarray | da.Array", k: int, metric: MetricLike = ..., *,
            other: "Data | None" = ..., chunks: Chunks = ...,
            **options: Unpack[_Keywords]) -> Neighbors: ...
@overload
def nearest(data: Xarray, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., **options: Unpack[_Keywords]) -> "xr.Dataset": ...
@overload
def nearest(data: "dd.DataFrame", k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def nearest(data: ArrowStream | pd.DataFrame, k: int, metric: MetricLike = ..., *,
            other: "InMemory | None" = ..., **options: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def nearest(data: Data, k: int, metric: MetricLike = ..., *, other: "Data | None" = ...,
            chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
            **options: Unpack[_Keywords]) -> NeighborsResult: ...
# fmt: on
@verb
def nearest(
    data: Data,
    k: int,
    metric: MetricLike = "euclidean",
    *,
    threshold: float | None = None,
    other: "Data | None" = None,
    absolute: bool = False,
    p_values: bool = False,
    **options: Unpack[_Options],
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
    k = whole_number("k", k)
    threshold = None if threshold is None else number("threshold", threshold)
    request = Request.of(data, other, metric, Needs(Search), options)
    absolute, p_values = absolute_flag(request, absolute), p_values_flag(request, p_values)
    return run(request, _nearest, k=k, threshold=threshold, absolute=absolute, p_values=p_values)


def _nearest(
    space: Space, k: int, threshold: float | None, absolute: bool, p_values: bool
) -> NeighborsResult:
    name, corpus = space.request.metric.value_name, space.y.table.samples
    found = space.nearest(k, threshold, absolute=absolute, with_details=True, p_values=p_values)
    dress = partial(space.x.table.neighbors, name=name, k=k, corpus=corpus)
    return found.edges(is_ranked=True, dress=dress)
