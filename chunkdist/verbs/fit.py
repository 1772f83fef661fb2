"""`fit`: a metric with its statistics and parameters fixed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

import numpy as np

from chunkdist.containers.types import Data
from chunkdist.engine.schedules import EachRow
from chunkdist.loops.numerics import comparable, incomplete_rows
from chunkdist.metrics import MetricLike
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop
from chunkdist.runtime.sizes import CACHE_CELLS
from chunkdist.runtime.tasks import fold, tree
from chunkdist.space.checks import warn_of_rows_left_out
from chunkdist.space.first_pass import run
from chunkdist.space.keys import count_missing, doubtful_groups
from chunkdist.space.request import Fit, Needs, Request, flag
from chunkdist.space.space import Space
from chunkdist.stats.moments import Moments
from chunkdist.stats.pooled import Pooled
from chunkdist.verbs.metric import Metric
from chunkdist.verbs.options import Chunked, Grouping, Measuring, verb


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


class _Options(Measuring, Grouping, Chunked): ...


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
    by : name, list of names, or one class a row, optional
        For ``"mahalanobis"`` and ``"seuclidean"``: pool the spread within these classes, as linear
        discriminant analysis does. The divisor is the number of rows less that of the classes.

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
    if "by" not in request.selection.keys:
        return run(request, FittedMetric)
    family, is_given = request.metric.family, request.metric_parameters.keys() & {"V", "VI"}
    if not (family.statistics and family.is_euclidean) or is_given or robust or request.fit:
        raise ValueError(
            "by= pools the spread within classes. Use it with 'mahalanobis' or 'seuclidean', and "
            "without V=, VI= and robust=."
        )
    return run(request, _fit_within_classes)


def _fit_within_classes(space: Space) -> FittedMetric:
    statistics, rows, sizes = space.settings.statistics, space.x.rows, space.sizes
    assert statistics is not None
    warn_of_rows_left_out(
        space.request,
        [],
        count_missing(space.x, sizes, space.runner),
        doubtful_groups(space.inputs, is_indexed=False),
    )
    calls = rows.calls(_pool, sizes, statistics.moments, space.request.omits)
    (pooled,) = space.x.runner(space.runner).run([tree(Pooled.merge, calls)], "Statistics")
    moments = replace(statistics.moments, count=pooled.degrees + 1, products=pooled.products)
    if (is_fixed := moments.varies & ~(moments.deviation > 0)).any():
        raise ValueError(
            f"Feature {space.x.features.name(is_fixed.argmax())} varies within no class, so it has "
            "no pooled spread. Leave it out, or give classes of several rows."
        )
    distinct = min(statistics.distinct_rows, int(moments.count.max()))
    statistics = replace(statistics, moments=moments, distinct_rows=distinct, is_pooled=True)
    return FittedMetric(replace(space, settings=replace(space.settings, statistics=statistics)))


def _pool(rows: Rows, overall: Moments, omits: bool) -> Pooled:
    def of_span(span: slice) -> Pooled:
        check_stop()
        values, words = comparable(rows[span].read()), rows[span].keys["by"].read()[:, 0]
        counts = ~np.isnan(words) & (omits | ~incomplete_rows(values))
        return Pooled.of(words[counts], values[counts] / overall.unit, overall.products.ndim == 2)

    step = max(1, CACHE_CELLS // len(rows.features))
    return fold(Pooled.merge, map(of_span, spans(len(rows), step)))
