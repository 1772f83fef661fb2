"""One value for each row: `paired` and `outliers`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.results import Strips
from chunkdist.prepare.job import Job
from chunkdist.prepare.survey import row_batches, task_rows
from chunkdist.rows.labels import label_columns, storable
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Grid, Plan
from chunkdist.runtime.tasks import Call, shared
from chunkdist.stats.gaussian import Gaussian, Law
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

RESULT_BYTES = 200  # For a row's results and label, with the copies made in storing them.


def _index(rows: Rows) -> pd.Index:
    labels = rows.labels()
    return pd.RangeIndex(rows.rows.start, rows.rows.stop) if labels is None else labels


def _no_rows(rows: Rows) -> pd.Index:
    return pd.RangeIndex(0) if rows.no_labels is None else rows.no_labels


def _grid(job: Job) -> Grid:
    if job.plan.wide:
        return job.grid(job.plan.strip)
    affordable = max(1, job.budget.task // 2 // RESULT_BYTES)
    return job.grid(min(task_rows(job.x.rows, 0, job.plan), affordable))


def _strips(job: Job, make: Callable[[slice], Call], empty: pd.DataFrame, title: str) -> Strips:
    grid = _grid(job)
    calls = [make(span) for _, span, _ in grid]
    return Strips(grid, calls if job.lazy else job.runner.run(calls, title), empty)


def _require_equal_labels(own: pd.Index | None, theirs: pd.Index | None) -> None:
    if own is None or theirs is None or own.equals(theirs):
        return
    a, b = (np.where(pd.isna(v), None, v) for v in (own.to_numpy(object), theirs.to_numpy(object)))
    if (differ := np.flatnonzero(a != b)).size:
        raise ValueError(
            f"paired compares row with row, but data has the label {a[differ[0]]!r} where other "
            f"has {b[differ[0]]!r}. Put both in the same order (after a shuffle, with persist()), "
            "or drop the labels."
        )


def _paired_table(name: str, values: np.ndarray, x: Rows, y: Rows) -> pd.DataFrame:
    _require_equal_labels(x.labels(), y.labels())
    return pd.DataFrame({name: values}, _index(x))


@verb
def paired(
    data: Any,
    metric: MetricLike = "euclidean",
    *,
    other: Any,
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
) -> Any:
    """Row i of `data` against row i of `other`. Lengths, and labels if both have them, must match.

    Parameters
    ----------
    {shared}

    Returns
    -------
    1-D array, Series or DataArray
        Labelled like `data`, and lazy for chunked input.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.paired(np.zeros((2, 2)), other=np.array([[3.0, 4.0], [0.0, 1.0]]))
    array([5., 1.])
    """
    if other is None:
        raise TypeError("paired needs a second data set. Pass it as other=.")
    with Job("paired", "once", data, metric, other, Options.among(locals())) as job:
        job.prepare(lazy=True)
        x, y, tiler = job.x.rows, job.y.rows, job.tiler
        if len(x) != len(y):
            raise ValueError(
                f"paired needs equal lengths, but data has {len(x):,} rows and other has "
                f"{len(y):,}. For each row against each, use pairwise."
            )
        own, theirs = job.x.table.samples, job.y.table.samples
        if len(own.dims) > 1 and len(theirs.dims) > 1 and own.shape != theirs.shape:
            raise ValueError(
                f"paired needs equal grids, not {own.shape} and {theirs.shape}. Align them."
            )
        _require_equal_labels(own.index, theirs.index)
        handle = shared(tiler)

        def make(span: slice) -> Call:
            if tiler.plan.wide:
                values = by_panels(tiler, handle, x[span], y[span], paired=True)
                return Call(
                    _paired_table,
                    job.name,
                    values,
                    *(s[span].only_labels().deferred() for s in (x, y)),
                )
            sides = x[span].deferred(), y[span].deferred()
            return Call(_paired_table, job.name, Call(Tiler.paired, handle, *sides), *sides)

        empty = pd.DataFrame({job.name: np.empty(0, job.metric.dtype)}, _no_rows(x))
        table = _strips(job, make, empty, "Distances")
        return job.x.table.column(table, job.name)


@dataclass(frozen=True)
class _Scorer:
    fit: Gaussian
    law: Law
    is_new: bool
    alpha: float
    dtype: np.dtype
    plan: Plan
    stored: bool
    no_labels: pd.Index | None

    def score(self, rows: Rows) -> pd.DataFrame:
        parts = [self.fit.distances(values, self.is_new) for values in row_batches(rows, self.plan)]
        return self.table(np.concatenate(parts), _index(rows))

    def table(self, distances: np.ndarray, index: pd.Index) -> pd.DataFrame:
        p_values = self.fit.p_values(distances, self.law).astype(self.dtype, copy=False)
        flags = pd.arrays.BooleanArray(p_values < self.alpha, np.isnan(p_values))
        with np.errstate(over="ignore"):
            columns = {
                "distance": distances.astype(self.dtype, copy=False),
                "p_value": p_values,
                "outlier": flags,
            }
        if self.stored and index.nlevels > 1:  # dask has no MultiIndex.
            return pd.DataFrame(label_columns(index, None, "source") | columns)
        if self.stored:
            name = f"{index.name}_" if index.name in columns else index.name
            index = pd.Index(storable(index, self.no_labels).iloc[:, 0]).rename(name)
        return pd.DataFrame(columns, index, copy=False)


@verb
def outliers(
    data: Any,
    *,
    alpha: float = 0.025,
    robust: bool = False,
    reference: Any = None,
    out: Path | None = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
) -> Any:
    """Each row's Mahalanobis distance from the centre, its p-value, and whether it is an outlier.

    Parameters
    ----------
    {shared}
    alpha : float
        The share of clean Gaussian rows to flag.
    robust : bool
        Fit the reweighted minimum covariance determinant, which outliers cannot drag along.
    reference : like data, optional
        Known-good data to fit, in place of `data` itself.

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
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise ValueError(f"alpha={alpha!r} is not allowed. Give a probability between 0 and 1.")
    options, settings = Options.among(locals()), {"alpha": float(alpha), "robust": bool(robust)}
    with Job(
        "outliers", "once", data, "mahalanobis", reference, options, "reference", **settings
    ) as job:
        job.prepare(".parquet", lazy=True, learn_from="other", robust=robust)
        if job.finished:
            return job.store.read()
        precision = np.maximum(job.x.table.precision, job.precision)
        law: Law = "robust" if robust else "in-sample" if job.is_self else "new"
        scorer = _Scorer(
            Gaussian(job.moments, job.metric.whitening, precision), law, not job.is_self,
            alpha, job.metric.dtype, job.plan, bool(job.store), job.x.rows.no_labels,
        )  # fmt: skip
        rows, handle = job.x.rows, shared(scorer)

        def make(span: slice) -> Call:
            return Call(_Scorer.score, handle, rows[span].deferred())

        if job.store:
            writer = job.begin(_grid(job).chunks[0], [], len(rows) * 2 * scorer.dtype.itemsize)
            job.store.write(writer, make, _no_rows(rows).nlevels == 1, job.runner, "Scores")
            return job.store.read()
        empty = scorer.table(np.empty(0), _no_rows(rows))
        return job.x.table.scores(_strips(job, make, empty, "Scores"))
