"""The first pass alone: `moments` and `fit`."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.metrics import Metric
from chunkdist.metrics.angular import Angular, covariance
from chunkdist.prepare.job import Job
from chunkdist.runtime.budget import PANEL, Plan
from chunkdist.runtime.tasks import shared
from chunkdist.tiles.loop import Tiler
from chunkdist.tiles.matrix import by_panels
from chunkdist.verbs.options import (
    Between,
    Chunks,
    MetricLike,
    NanPolicy,
    Options,
    Path,
    Size,
    verb,
)

COVARIANCE = Angular(name="covariance", centred=True, finish=covariance)


@dataclass(frozen=True, eq=False)
class Statistics:
    """What `moments` returns. All use the divisor n − 1, and are labelled like the features."""

    count: Any
    """The number of complete rows; with ``nan_policy="omit"``, each feature's own count."""
    mean: Any
    variance: Any
    _covariance: Any = field(repr=False)

    @property
    def covariance(self) -> Any:
        if self._covariance is None:
            raise MemoryError(
                f"The covariance of {self.mean.size:,} features did not fit in memory=. Raise it, "
                "or use pairwise('pearson', between='columns', out=...)."
            )
        return self._covariance


@verb
def moments(
    data: Any,
    *,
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
    with Job("moments", "once", data, "euclidean", None, Options.among(locals())) as job:
        job.prepare(moments=True)
        found, table, kind = job.moments, job.x.table, job.metric.dtype
        matrix = found.covariance if found.products.ndim == 2 else None
        if job.metric.omits and job.plan.holds_covariance:
            matrix = _covariance_with_gaps(job)

        def labelled(values: Any) -> Any:
            with np.errstate(over="ignore"):
                return None if values is None else table.statistic(values.astype(kind))

        count = (
            table.statistic(found.count.astype(int)) if job.metric.omits else int(found.count[0])
        )
        return Statistics(count, labelled(found.mean), labelled(found.variance), labelled(matrix))


def _covariance_with_gaps(job: Job) -> np.ndarray:
    columns = job.x.rows.transposed()
    size = len(columns.features)
    metric = replace(COVARIANCE, size=size, min_periods=max(2, job.metric.min_periods or 0))
    tiler = Tiler(metric, Plan(job.budget, max(size, PANEL + 1), False))
    return job.runner.run([by_panels(tiler, shared(tiler), columns, None)], "Statistics")[0]


@verb
def fit(
    data: Any,
    metric: MetricLike,
    *,
    robust: bool = False,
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
) -> Metric:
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
    with Job("fit", "once", data, metric, None, Options.among(locals())) as job:
        if robust and (job.metric.needs != "covariance" or VI is not None):
            raise ValueError(
                "robust=True estimates a covariance. Use it with 'mahalanobis', without VI=."
            )
        job.prepare(robust=robust)
        return job.metric
