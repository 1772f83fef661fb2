"""`within`: the pairs that are at least so close."""

from typing import TYPE_CHECKING, Unpack, overload

import pandas as pd

from chunkdist.containers.types import Data, Frame, InMemory
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.space.first_pass import run
from chunkdist.space.request import Chunks, Needs, Request, number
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


class _Keywords(Searching, Including, total=False):
    absolute: bool
    p_values: bool


class _Options(Searching, Including, Storing): ...


# fmt: off
@overload
def within(data: Data, threshold: float, metric: MetricLike = ..., *, other: "Data | None" = ...,
           out: PathLike, overwrite: bool = ..., chunks: Chunks = ...,
           **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def within(data: "da.Array | dd.DataFrame", threshold: float, metric: MetricLike = ..., *,
           other: "Data | None" = ..., chunks: Chunks = ...,
           **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def within(data: InMemory, threshold: float, metric: MetricLike = ..., *,
           other: "InMemory | None" = ..., **options: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def within(data: Data, threshold: float, metric: MetricLike = ..., *, other: "Data | None" = ...,
           chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
           **options: Unpack[_Keywords]) -> Frame: ...
# fmt: on
@verb
def within(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    absolute: bool = False,
    p_values: bool = False,
    **options: Unpack[_Options],
) -> Frame:
    """The pairs at least as close as `threshold`; without `other`, each once, with i < j.

    Under a metric that is not symmetric, each direction is a pair of its own.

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
    threshold = number("threshold", threshold)
    request = Request.of(data, other, metric, Needs(Search), options)
    absolute, p_values = absolute_flag(request, absolute), p_values_flag(request, p_values)
    return run(request, _within, threshold=threshold, absolute=absolute, p_values=p_values)


def _within(space: Space, threshold: float, absolute: bool, p_values: bool) -> Frame:
    once = space.is_self and not space.is_directed
    found = space.within(
        threshold, each_pair_once=once, absolute=absolute, with_details=True, p_values=p_values
    )
    return found.edges()
