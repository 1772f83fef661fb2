"""The tile loop as a matrix: in memory, lazy, or for a sink."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from chunkdist.engine.evaluators import Evaluator, Unprepared
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import Filling, KeepMatrix
from chunkdist.engine.schedules import Matrix
from chunkdist.engine.sinks import MatrixKey, Result, Sink, SquareArray, fill
from chunkdist.engine.tiles import DenseTiling
from chunkdist.kernels.kernel import SHORT_ROW, Kernel
from chunkdist.rows.rows import Rows
from chunkdist.runtime.collections import lazy_array, lazy_outer_product
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import DENSE, LONG, TILE, Sizes
from chunkdist.runtime.tasks import Call, shared

if TYPE_CHECKING:
    import dask.array as da

TITLE = "Distances"
Shaped = tuple[Rows, tuple[int, ...]]


def _loop(
    kernel: Kernel, sizes: Sizes, schedule: Matrix, tile: int, shape: tuple[int, int]
) -> TileLoop[Filling, np.ndarray]:
    tile = min(tile, kernel.largest_tile or tile)
    evaluator, batch = Evaluator.of(kernel, sizes), sizes.batch // tile * tile
    height, width = sizes.tile_shape(*shape, tile)
    few = 3 + min(sizes.features // 32, 4)  # So many passes over a row cost less than preparing it.
    is_lopsided = min(shape) <= few < max(shape) // 64
    if is_lopsided and sizes.layout is DENSE and kernel.shortcut():
        evaluator = Unprepared(kernel, sizes)
    # A long side that passes a short one is used once, and had better stay in cache.
    batches = (height if height > tile else batch), (width if width > tile else batch)
    if sizes.features <= SHORT_ROW and not (schedule.is_mirrored or kernel.largest_tile):
        width = max(width, sizes.large_tile**2 // height)  # Or Python would take most of the time.
    tiling = DenseTiling(height, width)
    return TileLoop(schedule, KeepMatrix(kernel.dtype), evaluator, tiling, *batches)


def matrix_in_memory(kernel: Kernel, sizes: Sizes, x: Rows, y: Rows, runner: Runner) -> np.ndarray:
    """The whole matrix, computed now. For a self-matrix, `y` is `x` itself."""
    is_symmetric = y is x and bool(kernel.metric.symmetric)
    if sizes.layout is LONG or not runner.in_process:
        heights = Matrix.block_rows(x, y, sizes)
        grids = Grid.regular((len(x),), heights[0]), Grid.regular((len(y),), heights[1])
        tasks = MatrixTasks(kernel, sizes, x, y, Matrix.of(grids, is_symmetric))
        return tasks.fill(SquareArray((len(x), len(y)), kernel.dtype, runner, is_symmetric), runner)
    # Threads write straight into the result: a row of tiles each, or a stretch of the long side.
    shape = len(x), len(y)
    tile = sizes.shared_tile(max(shape) if len(x) < TILE // 2 else len(x), is_symmetric)
    tile = min(tile, kernel.largest_tile or sizes.batch)
    height, width = sizes.tile_shape(*shape, tile)
    block = (
        sizes.in_whole_steps(len(x), height) if height > tile else height,
        sizes.in_whole_steps(len(y), width) if len(x) <= height else sizes.batch // tile * tile,
    )
    grids = Grid.regular((len(x),), block[0]), Grid.regular((len(y),), block[1])
    schedule = Matrix.of(grids, is_symmetric)
    loop = _loop(kernel, sizes, schedule, tile, shape)
    across = loop.y_batches(y, keep=2 if y is x else 1)
    return loop.run_in_place(
        across if y is x else loop.x_batches(x), across, schedule.rounds(), runner, TITLE
    )


class MatrixTasks:
    """A task for each block; or for a few blocks of long rows, a tree over their features."""

    def __init__(self, kernel: Kernel, sizes: Sizes, x: Rows, y: Rows, schedule: Matrix) -> None:
        self.loop = _loop(kernel, sizes, schedule, sizes.large_tile, (len(x), len(y)))
        self.schedule = schedule
        self.handle, self.dtype = shared(self.loop), kernel.dtype
        self.x = x.with_labels(None)
        self.y = self.x if y is x else y.with_labels(None)
        self.splits_features = sizes.layout is LONG and schedule.has_few_blocks
        self._deferred: dict[tuple[Rows, range], Call[Rows]] = {}

    def _rows(self, side: Rows, block: Block) -> Call[Rows]:
        if (side, block.rows) not in self._deferred:
            self._deferred[side, block.rows] = side[block.span].deferred()
        return self._deferred[side, block.rows]

    def block(self, key: MatrixKey) -> Call[np.ndarray]:
        down, across = key
        if self.splits_features:
            return self.loop.by_panels(self.handle, self.x[down.span], self.y[across.span])
        sides = self._rows(self.x, down), self._rows(self.y, across)
        return Call(
            TileLoop.run, self.handle, *sides, work=self.schedule.count(down.rows, across.rows)
        )

    def fill(self, sink: Sink[MatrixKey, np.ndarray, Result], runner: Runner) -> Result:
        def blocks() -> Iterator[tuple[MatrixKey, float]]:
            return (
                (key, self.schedule.count(key[0].rows, key[1].rows))
                for key in self.schedule.blocks()
            )

        return fill(sink, blocks, self.block, runner, TITLE)

    def lazy(self) -> "da.Array":
        down, across = grids = self.schedule.grids
        if self.splits_features or self.schedule.group_dims:
            calls = {k: self.block(k) for k in self.schedule.blocks()}
            mirror = self.schedule.mirror_image
            blocks = []
            for a, b in self.schedule.all_blocks():
                values = calls.get((a, b)) or Call(np.transpose, calls[mirror(a, b)])
                blocks.append(Call(np.reshape, values, a.shape + b.shape))
            return lazy_array(blocks, down.chunks + across.chunks, self.dtype)
        # A task gets `Rows` and reads them for itself, so that dask holds no input in memory.
        rows, columns = (
            [Call(_shaped, self._rows(side, block), block.shape) for block in grid]
            for side, grid in ((self.x, down), (self.y, across))
        )
        mirrored = self.schedule.is_mirrored
        return lazy_outer_product(_block, self.handle, (rows, columns), grids, self.dtype, mirrored)


def _shaped(rows: Rows, shape: tuple[int, ...]) -> Shaped:
    return rows, shape


def _block(loop: TileLoop[Filling, np.ndarray], down: Shaped, across: Shaped) -> np.ndarray | None:
    (x, x_shape), (y, y_shape) = down, across
    return loop.run(x, y).reshape(x_shape + y_shape) if loop.work(x, y) else None
