"""Every pair: `pairwise` and `condensed`."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.table import MatrixSide
from chunkdist.containers.types import (
    ArrowStream,
    Data,
    InMemory,
    MatrixResult,
    Names,
    PerFeature,
    Xarray,
)
from chunkdist.engine.matrix import MatrixTasks, matrix_in_memory
from chunkdist.engine.schedules import Matrix
from chunkdist.engine.sinks import CondensedArray, SquareArray
from chunkdist.metrics import MetricLike
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.grid import Grid
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import Between, Chunks, NanPolicy, Request, Shrinkage, Size, Verb
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.signatures import MatrixKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


def _group_dims(job: Job) -> int:
    return len(job.request.selection.leading_dims)


def _tasks(job: Job, block_rows: tuple[int, int], flat: bool = False) -> MatrixTasks:
    lead = _group_dims(job)
    shapes = [(len(e.rows),) if flat else e.table.samples.known_shape for e in (job.x, job.y)]
    down, across = (Grid.regular(shape[lead:], rows) for shape, rows in zip(shapes, block_rows))
    down = Grid((*((1,) * groups for groups in shapes[0][:lead]), *down.chunks))
    schedule = Matrix.of((down, across), job.is_self and job.request.metric.is_symmetric, lead)
    return MatrixTasks(job.kernel, job.sizes, job.x.rows, job.y.rows, schedule)


def _sides(job: Job) -> tuple[MatrixSide, MatrixSide]:
    """With ``by=``, the columns are those of one group."""
    down, across = (
        MatrixSide(each.table.samples, each.rows, job.sizes.labels_block(each.rows.label_bytes))
        for each in (job.x, job.y)
    )
    if lead := _group_dims(job):
        if down.axis.known_shape[:lead] != across.axis.known_shape[:lead]:
            raise ValueError(
                f"data and other differ in length along by={job.options.by!r}. Align them."
            )
        across = MatrixSide(across.axis.without_first(lead))
    return down, across


def _stored_matrix(job: Job, sides: tuple[MatrixSide, MatrixSide]) -> "xr.DataArray":
    from chunkdist.containers.coordinates import matrix_labels  # xarray is slow to import.
    from chunkdist.engine.stored_matrix import StoredMatrix

    dims, labels = matrix_labels(job.value_name, sides, stored=True)
    block_rows = Matrix.block_rows(job.x.rows, job.y.rows, job.sizes)
    dtype = job.kernel.dtype
    padded = [
        len(grid) * math.prod(grid.block_shape) for grid in _tasks(job, block_rows).schedule.grids
    ]
    plan: dict[str, Any] = {"name": job.value_name, "dtype": dtype.name, "block_rows": block_rows}
    entries = [job.value_name, *map(str, labels.variables)]
    store = job.store
    assert store is not None
    plan = store.begin(plan, entries, math.prod(padded) * dtype.itemsize)
    tasks = _tasks(job, plan["block_rows"])
    return tasks.fill(StoredMatrix(store, job.runner, tasks.schedule, dims, labels), job.runner)


def _pairwise(job: Job) -> MatrixResult:
    x, y, sides, dtype = job.x.rows, job.y.rows, _sides(job), job.kernel.dtype
    if job.store:
        return _stored_matrix(job, sides)
    if job.is_lazy:
        lazy = _tasks(job, Matrix.block_rows(x, y, job.sizes)).lazy()
        return job.x.table.matrix(lazy, job.value_name, sides)
    shape = len(x), sides[1].axis.size
    require_memory(
        math.prod(shape) * dtype.itemsize,
        f"A {shape[0]:,} × {shape[1]:,} matrix",
        "Write it to disk with out='d.zarr', keep it lazy with chunks='auto', or ask only for "
        "close pairs with nearest() or within().",
    )
    if _group_dims(job):
        tasks = _tasks(job, Matrix.block_rows(x, y, job.sizes))
        values = tasks.fill(SquareArray(shape, dtype, tasks.schedule.is_mirrored), job.runner)
    else:
        values = matrix_in_memory(job.kernel, job.sizes, x, y, job.runner)
    return job.x.table.matrix(values, job.value_name, sides)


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
             **options: Unpack[MatrixKeywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: np.ndarray, metric: MetricLike = ..., *, other: "InMemory | None" = ...,
             **options: Unpack[MatrixKeywords]) -> np.ndarray: ...
@overload
def pairwise(data: "da.Array", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[MatrixKeywords]) -> "da.Array": ...
@overload
def pairwise(data: "Xarray | dd.DataFrame", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[MatrixKeywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: ArrowStream | pd.DataFrame, metric: MetricLike = ..., *,
             other: "InMemory | None" = ..., **options: Unpack[MatrixKeywords]) -> pd.DataFrame: ...
@overload
def pairwise(data: Data, metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[MatrixKeywords]) -> MatrixResult: ...
# fmt: on
@documented
def pairwise(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    by: Names = None,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
    other_label: Hashable = None,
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
    by : str or list of str, optional
        An xarray dimension to make one matrix for each step of, such as ensemble members.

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
