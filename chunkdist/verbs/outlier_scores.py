"""How far each row lies from the rest: `outliers`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.types import (
    Data,
    InMemory,
    Names,
    ScoresResult,
    Xarray,
)
from chunkdist.prepare.first_pass import run
from chunkdist.prepare.job import Job
from chunkdist.prepare.request import Between, Chunks, NanPolicy, Request, Size, Verb
from chunkdist.rows.labels import LabelType, label_columns, storable
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, shared
from chunkdist.stats.gaussian import Gaussian
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.tiles.schedules import RowByRow
from chunkdist.verbs.rowwise import empty_index, index_of, row_tables, stored_row_tables
from chunkdist.verbs.signatures import OutlierKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


@dataclass(frozen=True)
class _Scorer:
    fit: Gaussian
    inlier_bound: Gaussian | None
    """For a robust fit to these very rows: those within a distance of 1 in it went into `fit`."""
    are_new: bool
    alpha: float
    dtype: np.dtype
    sizes: Sizes
    is_stored: bool
    label_type: LabelType | None

    def score(self, rows: Rows) -> pd.DataFrame:
        distances, p_values = [], []
        for values in rows.read_in_cache(self.sizes):
            is_in_fit = (
                self.inlier_bound.distances(values) <= 1 if self.inlier_bound else not self.are_new
            )
            distances.append(self.fit.distances(values, self.are_new))
            p_values.append(self.fit.p_values(distances[-1], is_in_fit))
            advance(len(values))
        return self.table(np.concatenate(distances), np.concatenate(p_values), index_of(rows))

    def table(self, distances: np.ndarray, p_values: np.ndarray, index: pd.Index) -> pd.DataFrame:
        p_values = p_values.astype(self.dtype, copy=False)
        flags = pd.arrays.BooleanArray(p_values < self.alpha, np.isnan(p_values))
        with np.errstate(over="ignore"):
            columns = {
                "distance": distances.astype(self.dtype, copy=False),
                "p_value": p_values,
                "outlier": flags,
            }
        if self.is_stored and index.nlevels > 1:  # dask has no MultiIndex.
            return pd.DataFrame(label_columns(index, None, "source") | columns)
        if self.is_stored:
            name = f"{index.name}_" if index.name in columns else index.name
            index = pd.Index(storable(index, self.label_type).iloc[:, 0]).rename(name)
        return pd.DataFrame(columns, index, copy=False)


def _outliers(job: Job) -> ScoresResult:
    statistics, alpha, rows = job.settings.statistics, job.options.alpha, job.x.rows
    assert statistics is not None and alpha is not None
    bound = statistics.inlier_bound if job.is_self else None
    scorer = _Scorer(
        fit=Gaussian(
            statistics.moments,
            statistics.whitening(),
            np.maximum(job.x.table.precision, statistics.precision),
        ),
        inlier_bound=Gaussian.of(bound, statistics.precision) if bound else None,
        are_new=not job.is_self,
        alpha=float(alpha),
        dtype=job.kernel.dtype,
        sizes=job.sizes,
        is_stored=job.store is not None,
        label_type=rows.label_type,
    )
    handle = shared(scorer)

    def table(block: Block) -> Call[pd.DataFrame]:
        return Call(_Scorer.score, handle, rows[block.span].deferred(), work=len(block.rows))

    if job.store:
        return stored_row_tables(job, table, 2 * scorer.dtype.itemsize, "Scores")
    empty = scorer.table(np.empty(0), np.empty(0), empty_index(rows))
    return job.x.table.scores(row_tables(job, table, empty, "Scores"))


OUTLIERS = Verb(
    "outliers", RowByRow, _outliers, ".parquet", can_be_lazy=True, learns_from_other=True,
    other_name="reference", default_metric="mahalanobis", scores_new_directions=True,
)  # fmt: skip


# fmt: off
@overload
def outliers(data: Data, *, reference: "Data | None" = ..., out: PathLike, overwrite: bool = ...,
             chunks: Chunks = ..., **options: Unpack[OutlierKeywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: Xarray, *, reference: "Data | None" = ..., chunks: Chunks = ...,
             **options: Unpack[OutlierKeywords]) -> "xr.Dataset": ...
@overload
def outliers(data: "da.Array | dd.DataFrame", *, reference: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[OutlierKeywords]) -> "dd.DataFrame": ...
@overload
def outliers(data: InMemory, *, reference: "InMemory | None" = ...,
             **options: Unpack[OutlierKeywords]) -> pd.DataFrame: ...
@overload
def outliers(data: Data, *, reference: "Data | None" = ..., chunks: Chunks = ...,
             out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[OutlierKeywords]) -> ScoresResult: ...
# fmt: on
@documented
def outliers(
    data: Data,
    *,
    alpha: float = 0.025,
    robust: bool = False,
    reference: "Data | None" = None,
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
    if alpha is None:
        raise ValueError("alpha=None is not allowed. Give a probability between 0 and 1.")
    return run(Request.of(OUTLIERS, locals())).result
