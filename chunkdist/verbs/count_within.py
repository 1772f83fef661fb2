"""`count_within`: how many rows are close to each row."""

from typing import Unpack

from chunkdist.containers.types import ColumnResult, Data, Frame, Keys
from chunkdist.engine.closest import CountWithin
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, number
from chunkdist.space.space import Space
from chunkdist.verbs.options import Searching, Storing, absolute_flag, verb


class _Options(Searching, Storing): ...


@verb
def count_within(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    weights: "Keys" = None,
    absolute: bool = False,
    **options: Unpack[_Options],
) -> "ColumnResult | Frame":
    """How many rows are at least as close as `threshold`. Without `other`, not the row itself.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, to count.
    weights : name, or one number a row, optional
        Add up these instead of counting. With `other`, they belong to its rows.

    Returns
    -------
    1-D array, Series or DataArray
        Labelled like `data`, and lazy for chunked input. With `out` (``x.parquet``), a dask
        DataFrame with the column ``count``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.count_within(np.array([[0.0], [1.0], [2.0], [9.0]]), 1)
    array([1, 2, 1, 0])
    """
    threshold = number("threshold", threshold)
    request = Request.of(data, other, metric, Needs(Search), options, weights=weights)
    return run(request, _count, threshold=threshold, absolute=absolute_flag(request, absolute))


def _count(space: Space, threshold: float, absolute: bool) -> "ColumnResult | Frame":
    counting = CountWithin(space.limit(threshold), is_weighted="weights" in space.y.rows.keys)
    return space.search(counting, absolute=absolute).per_row({"count": 0})
