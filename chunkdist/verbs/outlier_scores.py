"""How far each row lies from the rest: `outliers`."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from pandas.api.extensions import ExtensionArray

from chunkdist.containers.types import (
    Data,
    InMemory,
    Keys,
    Names,
    ScoresResult,
    Xarray,
)
from chunkdist.engine.schedules import RowByRow
from chunkdist.kernels.definition import BuiltIn, FittedMetric, Metric
from chunkdist.kernels.minkowski import WhitenedElsewhere
from chunkdist.kernels.settings import Settings
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import Sizes
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import Between, Chunks, NanPolicy, Request, Size, Verb
from chunkdist.space.results import Result
from chunkdist.space.tables import Columns
from chunkdist.stats.scores import Scorer, Scores, unscored
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.outliers_by_group import scores_by_group
from chunkdist.verbs.signatures import OutlierKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


EACH_GROUP = BuiltIn("mahalanobis", family=WhitenedElsewhere)


def _as_columns(alpha: float, dtype: np.dtype, names: ExtensionArray, scores: Scores) -> Columns:
    with np.errstate(over="ignore"):
        columns: Columns = {n: scores[n].astype(dtype, copy=False) for n in ("distance", "p_value")}
    p_values = columns["p_value"]
    columns["outlier"] = pd.arrays.BooleanArray(p_values < alpha, np.isnan(p_values))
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
    runs = [Records(unscored(0, scorer.explains))]
    for values in rows.read_in_cache(sizes):
        runs.append(Records(scorer(values)))
        advance(len(values))
    return Records.for_each(rows.positions, **Records.join(runs).arrays)


def _outliers(job: Job) -> ScoresResult:
    explains, alpha = bool(job.options.explain), job.options.alpha
    assert alpha is not None
    if statistics := job.settings.statistics:
        are_new = not job.is_self or job.request.fitted is not None
        scorer = Scorer.of(statistics, job.x.precision, are_new, explains)
        scores = job.map_rows(partial(_score, scorer, job.sizes), "Scores")
    else:
        scores = Result(scores_by_group(job), job.output, "scores")
    blanks = {name: blank[0] for name, blank in unscored(1, explains).items()}
    names = _feature_names(job.settings)
    return scores.per_row(blanks, partial(_as_columns, float(alpha), job.kernel.dtype, names))


def outlier_request(arguments: dict[str, Any]) -> Request[ScoresResult]:
    model = arguments.get("reference")
    if not isinstance(model, Metric):
        has_groups = arguments.get("by") is not None
        return Request.of(
            OUTLIERS, arguments | {"metric": EACH_GROUP if has_groups else "mahalanobis"}
        )
    is_whitened = model.family.statistics == "covariance"
    if (
        not isinstance(model, FittedMetric)
        or not is_whitened
        or model.settings.VI is not None
        or model.settings.shrinkage
    ):
        raise ValueError(
            "As reference=, a model has to be chunkdist.fit(good, 'mahalanobis'), without VI= or "
            "shrinkage=, since p-values rest on the covariance of the rows themselves."
        )
    if arguments.get("robust") or arguments.get("by") is not None:
        raise ValueError(
            "A fitted model is one centre and covariance, so robust= and by= do not apply. Give "
            "robust= to chunkdist.fit; for by=, give the good rows themselves as reference=."
        )
    dtype = arguments.get("dtype") or ("float64" if model.settings.dtype == float else None)
    return Request.of(OUTLIERS, arguments | {"metric": model, "reference": None, "dtype": dtype})


OUTLIERS = Verb(
    "outliers", RowByRow, _outliers, ".parquet", can_be_lazy=True, learns_from_other=True,
    other_name="reference", default_metric="mahalanobis", scores_against_fit=True,
)  # fmt: skip


# fmt: off
@overload
def outliers(data: Data, *, reference: "Data | Metric | None" = ..., out: PathLike,
             overwrite: bool = ..., chunks: Chunks = ...,
             **options: Unpack[OutlierKeywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: Xarray, *, reference: "Data | Metric | None" = ..., chunks: Chunks = ...,
             **options: Unpack[OutlierKeywords]) -> "xr.Dataset": ...
@overload
def outliers(data: "da.Array | dd.DataFrame", *, reference: "Data | Metric | None" = ...,
             chunks: Chunks = ..., **options: Unpack[OutlierKeywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: InMemory, *, reference: "InMemory | Metric | None" = ...,
             **options: Unpack[OutlierKeywords]) -> pd.DataFrame: ...
@overload
def outliers(data: Data, *, reference: "Data | Metric | None" = ..., chunks: Chunks = ...,
             out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[OutlierKeywords]) -> ScoresResult: ...
# fmt: on
@documented
def outliers(
    data: Data,
    *,
    alpha: float = 0.025,
    robust: bool = False,
    reference: "Data | Metric | None" = None,
    by: "Keys" = None,
    explain: bool = False,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    overwrite: bool = False,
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
    if alpha is None:
        raise ValueError("alpha=None is not allowed. Give a probability between 0 and 1.")
    return run(outlier_request(locals())).result
