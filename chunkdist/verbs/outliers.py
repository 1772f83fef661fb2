"""`outliers`: how far each row lies from the rest."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from chunkdist.containers.types import Data, InMemory, ScoresResult, Xarray
from chunkdist.engine.schedules import EachRow
from chunkdist.kernels.minkowski import WhitenedElsewhere
from chunkdist.kernels.settings import Settings
from chunkdist.metrics import MetricLike, built_in
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import Sizes
from chunkdist.space.first_pass import run
from chunkdist.space.request import Chunks, Fit, Needs, Request, flag
from chunkdist.space.results import Result
from chunkdist.space.space import Space
from chunkdist.space.tables import Columns
from chunkdist.stats.gaussian import Scorer, Scores, unscored
from chunkdist.storage.location import PathLike
from chunkdist.verbs.metric import Metric
from chunkdist.verbs.options import Grouping, Reading, Storing, verb
from chunkdist.verbs.outliers_by_group import scores_by_group

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


EACH_GROUP = built_in("mahalanobis", family=WhitenedElsewhere)


class _Keywords(Reading, Grouping, total=False):
    alpha: float
    robust: bool
    explain: bool


class _Options(Reading, Grouping, Storing): ...


# fmt: off
@overload
def outliers(data: Data, *, reference: "Data | Metric | None" = ..., out: PathLike,
             overwrite: bool = ..., chunks: Chunks = ...,
             **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: Xarray, *, reference: "Data | Metric | None" = ..., chunks: Chunks = ...,
             **options: Unpack[_Keywords]) -> "xr.Dataset": ...
@overload
def outliers(data: "da.Array | dd.DataFrame", *, reference: "Data | Metric | None" = ...,
             chunks: Chunks = ..., **options: Unpack[_Keywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: InMemory, *, reference: "InMemory | Metric | None" = ...,
             **options: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def outliers(data: Data, *, reference: "Data | Metric | None" = ..., chunks: Chunks = ...,
             out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[_Keywords]) -> ScoresResult: ...
# fmt: on
@verb
def outliers(
    data: Data,
    *,
    alpha: float = 0.025,
    robust: bool = False,
    reference: "Data | Metric | None" = None,
    explain: bool = False,
    **options: Unpack[_Options],
) -> ScoresResult:
    """Each row's Mahalanobis distance from the centre, its p-value, and whether it is an outlier.

    Parameters
    ----------
    {shared}
    alpha : float
        The share of clean Gaussian rows to flag.
    robust : bool
        Fit the reweighted minimum covariance determinant, which outliers cannot drag along.
    reference : like data, or a fitted metric, optional
        Known-good data to fit, in place of `data` itself; or ``fit(good, "mahalanobis")``.
    by : name, list of names, or one key a row, optional
        Give each group its own centre and covariance. A group that is too small gets NaN.
    explain : bool
        Add ``feature``: the one furthest from what the row's other features predict.
    nan_policy : {'propagate', 'omit', 'raise'}, optional
        With ``'omit'``, a row with gaps is scored on the features that it has, which ``count``
        counts. The fit takes complete rows in any case.

    Returns
    -------
    DataFrame or Dataset
        distance, p_value and outlier, labelled like `data`. Lazy for chunked input, and a dask
        DataFrame with `out` (``x.parquet``).

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> x = np.random.default_rng(0).standard_normal((100, 2))
    >>> x[7] = 9
    >>> scores = chunkdist.outliers(x, alpha=0.001)
    >>> scores.index[scores["outlier"]].tolist()
    [7]
    """
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha={alpha!r} is not allowed. Give a probability between 0 and 1.")
    needs, has_groups = Needs(EachRow, robust=flag("robust", robust)), options.get("by") is not None
    if omits := options.get("nan_policy") == "omit":  # The fit still takes only complete rows.
        options["nan_policy"] = "propagate"
    if isinstance(reference, Metric):
        if _checked_model(reference, robust or has_groups).settings.dtype == float:
            options["dtype"] = options.get("dtype") or "float64"
        request = Request.of(data, None, reference, needs, options)
    else:
        metric: MetricLike = EACH_GROUP if has_groups else "mahalanobis"
        request = Request.of(data, reference, metric, needs, options)
    request = replace(request, names=("data", "reference"))
    explain = flag("explain", explain)
    scores = run(request, _outliers, alpha=float(alpha), explain=explain, omits=omits)
    if hasattr(type(scores), "attrs"):  # For the plot. A dask DataFrame has no place for it.
        scores.attrs["alpha"] = float(alpha)
    return scores


def _checked_model(model: Metric, is_refitted: bool) -> Fit:
    is_whitened = model.family.statistics == "covariance"
    if (
        not (isinstance(model, Fit) and is_whitened)
        or model.settings.VI is not None
        or model.settings.shrinkage
    ):
        raise ValueError(
            "As reference=, a model has to be chunkdist.fit(good, 'mahalanobis'), without VI= or "
            "shrinkage=, since p-values rest on the covariance of the rows themselves."
        )
    if is_refitted:
        raise ValueError(
            "A fitted model is one centre and covariance, so robust= and by= do not apply. Give "
            "robust= to chunkdist.fit; for by=, give the good rows themselves as reference=."
        )
    if model.settings.statistics and model.settings.statistics.is_pooled:
        raise ValueError(
            "A model that was fitted with by= has no one centre. Give the good rows themselves as "
            "reference=, and by= here."
        )
    return model


def _outliers(space: Space, alpha: float, explain: bool, omits: bool) -> ScoresResult:
    if statistics := space.settings.statistics:
        are_new = not space.is_self or space.request.fit is not None
        scorer = Scorer.of(statistics, space.x.precision, are_new, explain, omits)
        scores = space.map_rows(partial(_score, scorer, space.sizes), "Scores")
    else:
        scores = Result(scores_by_group(space, explain, omits), space.output, "scores")
    blanks = {name: blank[0] for name, blank in unscored(1, explain, omits).items()}
    names = _feature_names(space.settings)
    return scores.per_row(blanks, partial(_as_columns, alpha, space.settings.dtype, names))


def _as_columns(alpha: float, dtype: np.dtype, names: ExtensionArray, scores: Scores) -> Columns:
    with np.errstate(over="ignore"):
        columns: Columns = {n: scores[n].astype(dtype, copy=False) for n in ("distance", "p_value")}
    p_values = columns["p_value"]
    columns["outlier"] = pd.arrays.BooleanArray(p_values < alpha, np.isnan(p_values))
    if "count" in scores:
        columns["count"] = scores["count"]
    if "feature" in scores:
        columns["feature"] = names.take(scores["feature"], allow_fill=True)
    return columns


def _feature_names(settings: Settings) -> ExtensionArray:
    positions = pd.Index(settings.kept.positions if settings.kept else range(settings.size))
    names = positions if settings.names is None else settings.names
    if names.dtype.kind in "iu":
        return pd.array(names.to_numpy())
    return pd.array([*map(str, names.to_flat_index())], "string")


def _score(scorer: Scorer, sizes: Sizes, rows: Rows) -> Records:
    runs = [Records(unscored(0, scorer.explains, scorer.omits))]
    for values in rows.read_in_cache(sizes):
        runs.append(Records(scorer(values)))
        advance(len(values))
    return Records.for_each(rows.positions, **Records.join(runs).arrays)
