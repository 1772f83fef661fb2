"""`pairwise`: the matrix of every pair, in memory, lazy or stored."""

import math
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import pandas as pd

from chunkdist.containers.table import MatrixSide
from chunkdist.containers.types import ArrowStream, Data, InMemory, MatrixResult, Names, Xarray
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.matrix import matrix_in_memory
from chunkdist.engine.schedules import Matrix
from chunkdist.engine.sinks import SquareArray
from chunkdist.engine.small_matrices import SmallMatrices
from chunkdist.metrics import MetricLike
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.sizes import DENSE
from chunkdist.space.first_pass import run
from chunkdist.space.request import (
    Chunks,
    Needs,
    Request,
)
from chunkdist.space.space import Space
from chunkdist.storage.location import PathLike
from chunkdist.verbs.options import Pairing, Storing, verb

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


class _Keywords(Pairing, total=False):
    by: Names


class _Options(_Keywords, Storing): ...


# fmt: off
@overload
def pairwise(data: Data, metric: MetricLike = ..., *, other: "Data | None" = ..., out: PathLike,
             overwrite: bool = ..., chunks: Chunks = ...,
             **options: Unpack[_Keywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: np.ndarray, metric: MetricLike = ..., *, other: "InMemory | None" = ...,
             **options: Unpack[_Keywords]) -> np.ndarray: ...
@overload
def pairwise(data: "da.Array", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[_Keywords]) -> "da.Array": ...
@overload
def pairwise(data: "Xarray | dd.DataFrame", metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., **options: Unpack[_Keywords]) -> "xr.DataArray": ...
@overload
def pairwise(data: ArrowStream | pd.DataFrame, metric: MetricLike = ..., *,
             other: "InMemory | None" = ..., **options: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def pairwise(data: Data, metric: MetricLike = ..., *, other: "Data | None" = ...,
             chunks: Chunks = ..., out: PathLike | None = ..., overwrite: bool = ...,
             **options: Unpack[_Keywords]) -> MatrixResult: ...
# fmt: on
@verb
def pairwise(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    **options: Unpack[_Options],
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
    return run(Request.of(data, other, metric, Needs(Matrix), options), _pairwise)


def _pairwise(space: Space) -> MatrixResult:
    x, y, sides, dtype = space.x.rows, space.y.rows, _sides(space), space.settings.dtype
    name, block_rows = space.request.metric.value_name, Matrix.block_rows(x, y, space.sizes)
    if space.store:
        return _stored(space, sides, block_rows)
    small = _small_matrices(space, sides)
    if space.is_lazy:
        return space.x.table.matrix((small or space.matrix(block_rows)).lazy(), name, sides)
    shape = len(x), sides[1].axis.size
    require_memory(
        math.prod(shape) * dtype.itemsize,
        f"A {shape[0]:,} × {shape[1]:,} matrix",
        "Write it to disk with out='d.zarr', keep it lazy with chunks='auto', or ask only for "
        "close pairs with nearest() or within().",
    )
    if small:
        values = small.in_memory(space.runner)
    elif space.request.selection.leading_dims:
        tasks = space.matrix(block_rows)
        sink = SquareArray(shape, dtype, space.runner, tasks.schedule.is_mirrored)
        values = tasks.fill(sink, space.runner)
    else:
        values = matrix_in_memory(space.kernel, space.sizes, x, y, space.runner)
    return space.x.table.matrix(values, name, sides)


def _small_matrices(space: Space, sides: tuple[MatrixSide, MatrixSide]) -> SmallMatrices | None:
    lead, shape = len(space.request.selection.leading_dims), sides[0].axis.known_shape
    if not lead or space.sizes.layout is not DENSE or space.sizes.requested_rows:
        return None
    evaluator, shapes = (
        Evaluator.of(space.kernel, space.sizes),
        (shape[lead:], sides[1].axis.known_shape),
    )
    matrices = SmallMatrices(evaluator, space.x.rows, space.y.rows, shape[:lead], shapes)
    return matrices if matrices.are_small else None


def _sides(space: Space) -> tuple[MatrixSide, MatrixSide]:
    """The labels down and across. With ``by=``, the columns are those of one group."""
    down, across = (
        MatrixSide(each.table.samples, each.rows, space.sizes.labels_block(each.rows.label_bytes))
        for each in (space.x, space.y)
    )
    if dims := space.request.selection.leading_dims:
        if down.axis.known_shape[: len(dims)] != across.axis.known_shape[: len(dims)]:
            raise ValueError(f"data and other differ in length along by={dims!r}. Align them.")
        across = MatrixSide(across.axis.without_first(len(dims)))
    return down, across


def _stored(
    space: Space, sides: tuple[MatrixSide, MatrixSide], block_rows: tuple[int, int]
) -> "xr.DataArray":
    from chunkdist.containers.coordinates import matrix_labels  # xarray is slow to import.
    from chunkdist.engine.stored_matrix import StoredMatrix

    store, name, dtype = space.store, space.request.metric.value_name, space.settings.dtype
    assert store is not None
    dims, labels = matrix_labels(name, sides, stored=True)
    grids = space.matrix(block_rows).schedule.grids
    size = dtype.itemsize * math.prod(len(grid) * math.prod(grid.block_shape) for grid in grids)
    plan: dict[str, Any] = {"name": name, "dtype": dtype.name, "block_rows": block_rows}
    plan = store.begin(plan, [name, *map(str, labels.variables)], size)
    tasks = space.matrix(plan["block_rows"])  # An earlier run's, if there was one.
    return tasks.fill(StoredMatrix(store, space.runner, tasks.schedule, dims, labels), space.runner)
