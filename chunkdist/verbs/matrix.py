"""Every pair: `pairwise` and `condensed`."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.prepare.job import Job
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Grid, require_memory
from chunkdist.tiles.matrix import Matrix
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


def _grids(job: Job, shapes: Any) -> tuple[Grid, Grid]:
    plan, (n, m) = job.plan, map(math.prod, shapes)

    def past(short: int, streamed: Rows) -> int:
        """With the short side in one block, each streamed piece is used once and let go."""
        return max(1, min(plan.side**2 // short, plan.batch, streamed.longest_piece))

    if job.options.rows:
        sizes = job.options.rows, job.options.rows
    elif not plan.wide and job.loader.streams(job.x):
        sizes = past(m, job.x.rows), m
    elif not plan.wide and job.loader.streams(job.y):
        sizes = n, past(n, job.y.rows)
    else:
        sizes = plan.blocks(n, m)
    return Grid.regular(shapes[0], sizes[0]), Grid.regular(shapes[1], sizes[1])


def _matrix(job: Job, grids: tuple[Grid, Grid]) -> Matrix:
    return Matrix(job.tiler, job.x.rows, None if job.is_self else job.y.rows, grids)


def _store(job: Job, sides: Any) -> Any:
    from chunkdist.containers.coordinates import labels  # xarray is slow to import.

    grids = _grids(job, [axis.shape for axis, _ in sides])
    dims, coordinates = labels(job.name, sides, stored=True)
    size = (
        math.prod(len(grid) * math.prod(grid.block) for grid in grids) * job.metric.dtype.itemsize
    )
    plan = job.store.plan(job.name, grids, job.metric.dtype)
    writer = job.begin(plan, [job.name, *map(str, coordinates.variables)], size)
    job.store.write(writer, _matrix(job, job.store.grids), dims, coordinates, job.runner)


@verb
def pairwise(
    data: Any,
    metric: MetricLike = "euclidean",
    *,
    other: Any = None,
    out: Path | None = None,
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
    overwrite: bool = False,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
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
    with Job("pairwise", "blocks", data, metric, other, Options.among(locals())) as job:
        job.prepare(".zarr", lazy=True)
        x, y = job.x.rows, job.y.rows
        sides = (job.x.table.samples, x), (job.y.table.samples, y)
        if job.store:
            if not job.finished:
                _store(job, sides)
            return job.store.read()
        if job.lazy:
            values = _matrix(job, _grids(job, [axis.shape for axis, _ in sides])).lazy()
        else:
            require_memory(
                len(x) * len(y) * job.metric.dtype.itemsize,
                f"A {len(x):,} × {len(y):,} matrix",
                "Write it to disk with out='d.zarr', keep it lazy with chunks='auto', or ask only "
                "for close pairs with nearest() or within().",
            )
            x = x.labelled(None)
            values = job.tiler.matrix(x, x if job.is_self else y.labelled(None), job.runner)
        return job.x.table.matrix(values, job.name, sides)


@verb
def condensed(
    data: Any,
    metric: MetricLike = "euclidean",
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
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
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
    with Job("condensed", "blocks", data, metric, None, Options.among(locals())) as job:
        job.refuse_similarity()
        job.prepare()
        n = len(job.x.rows)
        require_memory(
            n * (n - 1) // 2 * job.metric.dtype.itemsize,
            f"The distances among {n:,} rows",
            "Use pairwise() with out= or chunks=, or graph() for the close pairs alone.",
        )
        result = np.empty(n * (n - 1) // 2, job.metric.dtype)
        grid = Grid.regular((n,), job.options.rows or job.plan.even(n, job.plan.side, 1024))
        matrix = _matrix(job, (grid, grid))
        upper = [(row[1], column[1]) for row, column in matrix.blocks() if row[0] <= column[0]]
        with job.runner.bar("Distances", len(upper)) as bar:
            blocks = job.runner.waves(
                (matrix.call(*each) for each in upper), 2 * job.budget.slots, bar
            )
            for (rows, columns), block in zip(upper, blocks):
                for i, row in enumerate(block, rows.start):
                    row = row[max(i + 1 - columns.start, 0) :]
                    stop = i * (2 * n - i - 3) // 2 + columns.stop - 1
                    result[stop - len(row) : stop] = row
        return result
