"""`moments`: the statistics of pass 1, labelled."""

from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from chunkdist.containers.types import Data, StatisticResult
from chunkdist.engine.matrix import MatrixTasks
from chunkdist.engine.schedules import EachRow, Matrix
from chunkdist.engine.sinks import SquareArray
from chunkdist.kernels.angular import CentredSpreads, covariance
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.settings import Settings
from chunkdist.metrics import built_in
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.sizes import LONG, Sizes
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request
from chunkdist.space.space import Space
from chunkdist.verbs.options import Chunked, Reading, verb


class _Statistics(Kernel):
    """The family of a call that compares no rows, and wants all that pass 1 can learn."""

    statistics = "moments"


MOMENTS = built_in("moments", family=_Statistics)
COVARIANCE = built_in("covariance", family=CentredSpreads, finish=covariance)


@dataclass(frozen=True, eq=False)
class Statistics:
    """What `moments` returns. All use the divisor n − 1, and are labelled like the features."""

    count: "int | StatisticResult"
    """The number of complete rows; with ``nan_policy="omit"``, each feature's own count."""
    mean: StatisticResult
    variance: StatisticResult
    _covariance: "StatisticResult | None" = field(repr=False)

    @property
    def covariance(self) -> StatisticResult:
        if self._covariance is None:
            raise MemoryError(
                f"The covariance of {self.mean.size:,} features did not fit in memory=. Raise it, "
                "or use pairwise('pearson', between='columns', out=...)."
            )
        return self._covariance


class _Options(Reading, Chunked, total=False):
    min_periods: int | None


@verb
def moments(data: Data, **options: Unpack[_Options]) -> Statistics:
    """The count, mean, variance and covariance of the features, from one stable pass.

    Parameters
    ----------
    {shared}

    Returns
    -------
    Statistics
        With ``count``, ``mean``, ``variance`` and ``covariance``. With ``nan_policy="omit"``,
        each covariance uses the rows that have both features, as in pandas.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 9]}).dist.moments().covariance
         x     y
    x  1.0   3.5
    y  3.5  13.0
    """
    return run(Request.of(data, None, MOMENTS, Needs(EachRow, at_once=True), options), _moments)


def _moments(space: Space) -> Statistics:
    assert space.settings.statistics is not None
    found, table, omits = space.settings.statistics.moments, space.x.table, space.request.omits

    def labelled(values: np.ndarray) -> StatisticResult:
        with np.errstate(over="ignore"):
            values = values.astype(space.settings.dtype)
        if kept := space.settings.kept:
            values, found = np.full((kept.all_size,) * values.ndim, np.nan, values.dtype), values
            values[np.ix_(*[kept.positions] * values.ndim)] = found
        return table.statistic(values)

    matrix = None
    if space.sizes.holds_covariance:
        matrix = labelled(_covariance_with_gaps(space) if omits else found.covariance)
    count = table.statistic(found.count.astype(int)) if omits else int(found.count[0])
    return Statistics(count, labelled(found.mean), labelled(found.variance), matrix)


def _covariance_with_gaps(space: Space) -> np.ndarray:
    """The covariance as a metric between the columns, whose features are the rows."""
    columns, count = space.x.rows.transposed(), space.settings.size
    settings = Settings(len(columns.features), min_periods=max(2, space.settings.min_periods or 0))
    kernel = CentredSpreads(COVARIANCE, settings)
    sizes = Sizes(space.sizes.budget, settings.size, LONG)
    whole = Grid(((count,),))
    tasks = MatrixTasks(
        kernel, sizes, columns, columns, Matrix.of((whole, whole), is_symmetric=True)
    )
    sink = SquareArray((count, count), settings.dtype, space.runner, is_mirrored=False)
    return tasks.fill(sink, space.runner)
