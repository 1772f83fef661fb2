"""Every pair: `pairwise` and `condensed`."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.table import Side
from chunkdist.containers.types import (
    ArrowStream,
    Data,
    InMemory,
    MatrixResult,
    Names,
    PerFeature,
    Xarray,
)
from chunkdist.metrics import MetricLike
from chunkdist.prepare.first_pass import run
from chunkdist.prepare.job import Job
from chunkdist.prepare.request import Between, Chunks, NanPolicy, Request, Shrinkage, Size, Verb
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.grid import Grid
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.tiles.matrix import MatrixTasks, matrix_in_memory
from chunkdist.tiles.schedules import Matrix
from chunkdist.tiles.sinks import CondensedArray
from chunkdist.verbs.signatures import MetricKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


def _tasks(job: Job, block_rows: tuple[int, int], flat: bool = False) -> MatrixTasks:
    shapes = [
        (len(each.rows),) if flat else each.table.samples.known_shape for each in (job.x, job.y)
    ]
    down, across = map(Grid.regular, shapes, block_rows)
    schedule = Matrix.of((down, across), job.is_self and job.request.metric.symmetric)
    return MatrixTasks(job.kernel, job.sizes, job.x.rows, job.y.rows, schedule)


def _stored_matrix(job: Job, sides: tuple[Side, Side]) -> "xr.DataArray":
    from chunkdist.containers.coordinates import matrix_labels  # xarray is slow to import.
    from chunkdist.tiles.stored_matrix import StoredMatrix

    dims, labels = matrix_labels(job.value_name, sides, stored=True)
    block_rows, dtype = Matrix.block_rows(job.x.rows, job.y.rows, job.sizes), job.kernel.dtype
    padded = [
        len(grid) * math.prod(grid.block_shape) for grid in _tasks(job, block_rows).schedule.grids
    ]
    plan: dict[str, Any] = {"name": job.value_name, "dtype": dtype.name, "block_rows": block_rows}
    entries = [job.value_name, *map(str, labels.variables)]
    store, plan = job.begin_storing(plan, entries, math.prod(padded) * dtype.itemsize)
    tasks = _tasks(job, plan["block_rows"])
    return tasks.fill(StoredMatrix(store, job.runner, tasks.schedule, dims, labels), job.runner)


def _pairwise(job: Job) -> MatrixResult:
    x, y = job.x.rows, job.y.rows
    down, across = (
        Side(e.table.samples, e.rows, job.sizes.labels_block(e.rows.label_bytes))
        for e in (job.x, job.y)
    )
    if job.store:
        return _stored_matrix(job, (down, across))
    if job.is_lazy:
        values = _tasks(job, Matrix.block_rows(x, y, job.sizes)).lazy()
        return job.x.table.matrix(values, job.value_name, (down, across))
    require_memory(
        len(x) * len(y) * job.kernel.dtype.itemsize,
        f"A {len(x):,} × {len(y):,} matrix",
        "Write it to disk with out='d.zarr', keep it lazy with chunks='auto', or ask only for "
        "close pairs with nearest() or within().",
    )
    return job.x.table.matrix(
        matrix_in_memory(job.kernel, job.sizes, x, y, job.runner), job.value_name, (down, across)
    )


def _condensed(job: Job) -> np.ndarray:
    rows, dtype, sizes = len(job.x.rows), job.kernel.dtype, job.sizes
    require_memory(
        rows * (rows - 1) // 2 * dtype.itemsize,
        f"The distances among {rows:,} rows",
        "Use pairwise() with out= or chunks=, or graph() for the close pairs alone.",
    )
    side = sizes.condensed_block(rows)
    return _tasks(job, (side, side), flat=True).fill(CondensedArray(rows, dtype), job.runner)


PAIRWISE = Verb("pairwise", Matrix, _pairwise, ".zarr", can_be_lazy=True)
CONDENSED = Verb("condensed", Matrix, _condensed, needs_distance=True)


# fmt: off
@overload
def pairwise(data: Data, metric: MetricLike = ..., *, other: "Data | None" = ..., out: PathLike,
             overwrite: bool = ..., chunks: Chunks = ...,
             **options: Unpack[MetricKeywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: np.ndarray, metric: MetricLike = ..., *, other: "InMemory | None" = ...,
             **options: Unpack[MetricKeywords]) -> np.ndarray: ...
@overload
def pairwise(data: "da.Array", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[MetricKeywords]) -> "da.Array": ...
@overload
def pairwise(data: "Xarray | dd.DataFrame", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[MetricKeywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: ArrowStream | pd.DataFrame, metric: MetricLike = ..., *,
             other: "InMemory | None" = ..., **options: Unpack[MetricKeywords]) -> pd.DataFrame: ...
@overload
def pairwise(data: Data, metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[MetricKeywords]) -> MatrixResult: ...
# fmt: on
@documented
def pairwise(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    out: PathLike | None = None,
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
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> MatrixResult:
    """The distance or similarity of every pair of rows.

    Parameters
    ----------
    {shared}

    Returns
    -------
    ndarray, dask array, DataFrame or DataArray
        An array for arrays, a DataFrame for a pandas DataFrame, and otherwise a DataArray whose
        second dimensions end in ``_other``. With `out` (``x.zarr``), the stored DataArray.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> df = pd.DataFrame({"x": [0, 3, 6], "y": [0, 4, 8]}, index=["a", "b", "c"])
    >>> df.dist.pairwise()
          a    b     c
    a   0.0  5.0  10.0
    b   5.0  0.0   5.0
    c  10.0  5.0   0.0
    """
    return run(Request.of(PAIRWISE, locals())).result


@documented
def condensed(
    data: Data,
    metric: MetricLike = "euclidean",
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
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> np.ndarray:
    """The distance of each pair i < j, in the order of scipy's ``pdist``, computed at once.

    Parameters
    ----------
    {shared}

    Returns
    -------
    numpy.ndarray
        One-dimensional, as ``scipy.cluster.hierarchy.linkage`` takes it.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.condensed(np.array([[0.0], [1.0], [5.0]]))
    array([1., 5., 4.])
    """
    return run(Request.of(CONDENSED, locals())).result
