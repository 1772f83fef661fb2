"""A matrix as tasks: one for each block, or for wide rows, a tree over each block's features."""

import uuid
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from chunkdist.metrics.block import Sums
from chunkdist.prepare.survey import task_cuts
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Grid
from chunkdist.runtime.tasks import Call, shared, to_array, tree
from chunkdist.tiles.loop import Tiler

FEW_BLOCKS = 64  # Up to here, wide rows are also shared out by features.


def _block(tiler: Tiler, x: Rows, y: Rows | None) -> np.ndarray:
    return tiler.matrix(x, x if y is None else y)


def _sums(tiler: Tiler, x: Rows, y: Rows | None, paired: bool) -> Sums:
    return tiler.sums(x, x if y is None else y, paired)


def by_panels(tiler: Tiler, handle: Call, x: Rows, y: Rows | None, paired: bool = False) -> Call:
    """A block of wide rows as a tree of tasks, each over some of the features."""
    cuts = task_cuts(y if y is not None and y.streamed else x, 1, tiler.plan)
    parts = [
        Call(
            _sums, handle, x[:, cut].deferred(), None if y is None else y[:, cut].deferred(), paired
        )
        for cut in cuts
    ]
    return Call(
        Tiler.value,
        handle,
        tree(Tiler(tiler.metric.window(slice(0)), tiler.plan).merge, parts),
        y is None,
    )


class Matrix:
    """A matrix in blocks. `y` is None for a self-matrix."""

    def __init__(self, tiler: Tiler, x: Rows, y: Rows | None, grids: tuple[Grid, Grid]) -> None:
        self.tiler, self.grids, self.handle = tiler, grids, shared(tiler)
        self.is_self, self.mirrored = y is None, y is None and tiler.metric.symmetric
        self.sides = x.labelled(None), (x if y is None else y).labelled(None)
        self.by_panels = tiler.plan.wide and len(grids[0]) * len(grids[1]) <= FEW_BLOCKS
        self._cut: dict[tuple[int, int], Call] = {}

    def _rows(self, side: int, span: slice) -> Call:
        key = (side * (not self.is_self), span.start)
        if key not in self._cut:
            self._cut[key] = self.sides[side][span].deferred()
        return self._cut[key]

    def blocks(self) -> Iterator[tuple[Any, Any]]:
        """Pairs of the two grids' blocks, leaving out those that mirror another."""
        for row, column in product(*self.grids):
            if not self.mirrored or row[0] <= column[0]:
                yield row, column

    def __len__(self) -> int:
        rows, columns = map(len, self.grids)
        return rows * (rows + 1) // 2 if self.mirrored else rows * columns

    def call(self, rows: slice, columns: slice) -> Call:
        diagonal = self.is_self and rows == columns
        if self.by_panels:
            x, y = self.sides[0][rows], None if diagonal else self.sides[1][columns]
            return by_panels(self.tiler, self.handle, x, y)
        return Call(
            _block, self.handle, self._rows(0, rows), None if diagonal else self._rows(1, columns)
        )

    def lazy(self) -> Any:
        import dask.array as da  # Slow to import, and in-memory jobs never need it.

        dtype, (down, across) = self.tiler.metric.dtype, self.grids
        if self.by_panels:
            calls = {(r[0], c[0]): self.call(r[1], c[1]) for r, c in self.blocks()}
            calls |= {
                key[::-1]: Call(np.transpose, call)
                for key, call in calls.items()
                if self.mirrored and key[0] != key[1]
            }
            shaped = [
                Call(np.reshape, calls[r[0], c[0]], r[2] + c[2]) for r, c in product(down, across)
            ]
            return to_array(shaped, down.chunks + across.chunks, dtype)

        # These arrays' blocks are `Rows`, which a task reads for itself, so no input is pinned.
        x, y = (
            to_array(
                [Call(_pair, self._rows(side, span), shape) for _, span, shape in grid],
                grid.chunks,
                dtype,
            )
            for side, grid in enumerate(self.grids)
        )
        i, j = (tuple(f"{name}{n}" for n in range(each.ndim)) for name, each in zip("ij", (x, y)))
        tiler = to_array([self.handle], (), dtype)

        def blockwise(function: Any, *arguments: Any) -> Any:
            name, meta = f"distances-{uuid.uuid4().hex}", np.empty((0,) * len(i + j), dtype)
            return da.blockwise(
                function, i + j, *arguments, name=name, meta=meta, align_arrays=False
            )

        upper = blockwise(partial(_lazy_block, self.is_self), tiler, (), x, i, y, j)
        return blockwise(_either, upper, i + j, upper, j + i) if self.mirrored else upper


def _pair(rows: Rows, shape: tuple[int, ...]) -> tuple[Rows, tuple[int, ...]]:
    return rows, shape


def _lazy_block(is_self: bool, tiler: Tiler, left: Any, right: Any) -> np.ndarray | None:
    (x, x_shape), (y, y_shape) = left, right
    if is_self and tiler.metric.symmetric and x.rows.start > y.rows.start:
        return None
    return tiler.matrix(x, x if is_self and x.rows == y.rows else y).reshape(x_shape + y_shape)


def _either(own: np.ndarray | None, mirror: np.ndarray) -> np.ndarray:
    return (
        own if own is not None else mirror.transpose(np.roll(range(mirror.ndim), mirror.ndim // 2))
    )
