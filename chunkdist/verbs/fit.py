"""`fit`: a metric with its statistics and parameters fixed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

from chunkdist.containers.types import Data
from chunkdist.engine.schedules import EachRow
from chunkdist.metrics import MetricLike
from chunkdist.space.first_pass import run
from chunkdist.space.request import Fit, Needs, Request, flag
from chunkdist.space.space import Space
from chunkdist.verbs.metric import Metric
from chunkdist.verbs.options import Chunked, Measuring, verb


@dataclass(frozen=True, eq=False, repr=False, init=False)
class FittedMetric(Metric, Fit):
    """What `fit` returns: a definition, and all that was given or learnt for it."""

    def __init__(self, space: Space) -> None:
        request, definition = space.request, space.request.metric.for_later()
        fit = Fit(
            definition=definition,
            settings=space.settings,
            nan_policy=request.nan_policy,
            min_periods=request.min_periods,
            encoding=request.selection.encoding or space.x.table.encoding,
        )
        vars(self).update(vars(definition), **vars(fit))

    def __repr__(self) -> str:
        return f"<Metric {self.name}, fitted to {self.settings.size} features>"

    @cached_property
    def rank(self) -> int:
        """For ``"mahalanobis"``, how many independent directions the data have."""
        if self.family.statistics != "covariance":
            raise AttributeError(f"{self.name} has no rank; 'mahalanobis' has.")
        return self.settings.whitening().rank


class _Options(Measuring, Chunked): ...


@verb
def fit(
    data: Data, metric: MetricLike, *, robust: bool = False, **options: Unpack[_Options]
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
    needs = Needs(EachRow, at_once=True, robust=flag("robust", robust))
    request = Request.of(data, None, metric, needs, options)
    learns_covariance = request.metric.family.statistics == "covariance" and not request.fit
    if robust and (not learns_covariance or "VI" in request.metric_parameters):
        raise ValueError(
            "robust=True estimates a covariance. Use it with 'mahalanobis', without VI=."
        )
    return run(request, FittedMetric)
