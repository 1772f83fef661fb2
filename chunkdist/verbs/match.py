"""`match`: pairs in which no row is used twice, the closest first."""

from typing import Unpack

from chunkdist.containers.types import Data, Frame
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.matching import closest_first
from chunkdist.space.request import Needs, Request, number
from chunkdist.space.space import Space
from chunkdist.verbs.options import Including, Searching, Storing, verb


class _Options(Searching, Including, Storing): ...


@verb
def match(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    threshold: float | None = None,
    **options: Unpack[_Options],
) -> Frame:
    """One-to-one pairs: the closest first, then the closest of the rest; among equals, by i and j.

    Without `other`, rows are paired among themselves, with i < j. It is computed at once.

    Parameters
    ----------
    {shared}
    threshold : float, optional
        The greatest distance, or the least similarity, of a pair.

    Returns
    -------
    DataFrame
        An edge table in order of i, without the rows that are left over. A dask DataFrame for
        chunked input, and with `out` (``x.parquet``).

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.match(np.array([[0.0], [3.0]]), other=np.array([[2.0], [9.0]]))
       i  j  distance
    0  0  1       9.0
    1  1  0       1.0
    """
    threshold = None if threshold is None else number("threshold", threshold)
    request = Request.of(data, other, metric, Needs(Search, rounds=True), options)
    return run(request, _match, threshold=threshold)


def _match(space: Space, threshold: float | None) -> Frame:
    if space.is_self:
        require_symmetric(space)
    return space.edge_table(closest_first(space, space.limit(threshold)))
