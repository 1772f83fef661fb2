"""The first pass alone: `moments` and `fit`."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.containers.types import (
    Data,
    Names,
    PerFeature,
    StatisticResult,
)
from chunkdist.engine.matrix import MatrixTasks
from chunkdist.engine.schedules import Matrix, RowByRow
from chunkdist.engine.sinks import SquareArray
from chunkdist.kernels.angular import CentredSpreads, covariance
from chunkdist.kernels.definition import BuiltIn, FittedMetric
from chunkdist.kernels.settings import Settings
from chunkdist.metrics import MetricLike
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.sizes import LONG, Sizes
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import Between, Chunks, NanPolicy, Request, Shrinkage, Size, Verb
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.signatures import documented

COVARIANCE = BuiltIn("covariance", family=CentredSpreads, finish=covariance)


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


def _covariance_with_gaps(job: Job) -> np.ndarray:
    """It is a metric between the columns, whose features are the rows, taken in panels."""
    columns, count = job.x.rows.transposed(), job.settings.size
    settings = Settings(len(columns.features), min_periods=max(2, job.settings.min_periods or 0))
    sizes = Sizes(job.sizes.budget, settings.size, LONG)
    whole = Grid(((count,),))
    tasks = MatrixTasks(
        CentredSpreads(COVARIANCE, settings),
        sizes,
        columns,
        columns,
        Matrix.of((whole, whole), True),
    )
    return tasks.fill(SquareArray((count, count), settings.dtype, False), job.runner)


def _moments(job: Job) -> Statistics:
    assert job.settings.statistics is not None
    found, table, omits = job.settings.statistics.moments, job.x.table, job.request.omits

    def labelled(values: np.ndarray) -> StatisticResult:
        with np.errstate(over="ignore"):
            values = values.astype(job.settings.dtype)
        if kept := job.settings.kept:
            values, found = np.full((kept.all_size,) * values.ndim, np.nan, values.dtype), values
            values[np.ix_(*[kept.positions] * values.ndim)] = found
        return table.statistic(values)

    matrix = None
    if job.sizes.holds_covariance:
        matrix = labelled(_covariance_with_gaps(job) if omits else found.covariance)
    count = table.statistic(found.count.astype(int)) if omits else int(found.count[0])
    return Statistics(count, labelled(found.mean), labelled(found.variance), matrix)


def fitted_metric(job: Job) -> FittedMetric:
    request = job.request
    return FittedMetric.of(
        request.metric.for_later(),
        settings=job.settings,
        nan_policy=job.options.nan_policy,
        min_periods=request.chosen_min_periods,
        encoding=request.selection.encoding or job.x.table.encoding,
    )


MOMENTS = Verb("moments", RowByRow, _moments, wants_moments=True)
FIT = Verb("fit", RowByRow, fitted_metric)


@documented
def moments(
    data: Data,
    *,
    columns: Names = None,
    label: Hashable = None,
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
) -> Statistics:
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
    return run(Request.of(MOMENTS, locals())).result


@documented
def fit(
    data: Data,
    metric: MetricLike,
    *,
    robust: bool = False,
    columns: Names = None,
    label: Hashable = None,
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
) -> FittedMetric:
    """A metric with its statistics and parameters fixed, to pass to the other verbs.

    Parameters
    ----------
    {shared}
    robust : bool
        For ``"mahalanobis"``: use the covariance that `outliers` uses with ``robust=True``.

    Returns
    -------
    Metric
        It pickles, and aligns new data by feature name. A fitted ``"mahalanobis"`` has ``rank``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> metric = chunkdist.fit(np.array([[0.0], [2.0], [4.0]]), "seuclidean")
    >>> chunkdist.condensed(np.array([[10.0], [16.0]]), metric)
    array([3.])
    """
    return run(Request.of(FIT, locals())).result
