"""Pass 2: the values of a metric between blocks of rows, kept whole."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import dask.array as da
import numpy as np

from chunkdist.engine.calls import Call, Runner, fold, shared, threaded, to_array, tree
from chunkdist.engine.plan import Grid, Plan, spans
from chunkdist.engine.rows import Rows
from chunkdist.engine.survey import task_cuts
from chunkdist.metrics.base import Metric, quietly
from chunkdist.metrics.block import Block, Sums

FEW_BLOCKS = 64  # Up to here, wide rows are also shared out by features.


@dataclass(frozen=True)
class Tiler:
    """A metric and the sizes to run it at."""

    metric: Metric
    plan: Plan

    @quietly
    def prepare(self, rows: Rows) -> Any:
        """A `Block`; or wide rows as they are, to be read a panel at a time."""
        return rows if self.plan.wide else self.metric.prepare(rows.read())

    def strips(self, rows: Rows) -> list[tuple[slice, Any]]:
        ready = self.prepare(rows)
        return [(span, ready[span]) for span in spans(len(rows), self.plan.strip)]

    @quietly
    def sums(self, x: Rows, y: Rows, paired: bool = False) -> Sums:
        """Totals over these rows' features: for every pair, or row against row if `paired`."""

        def panel(span: slice) -> Sums:
            features = x.features[span]
            metric = self.metric.window(slice(features.start, features.stop))
            u = metric.prepare(x[:, span].read())
            v = u if y is x else metric.prepare(y[:, span].read())
            return metric.pairs(u, v, *[np.arange(len(u))] * 2) if paired else metric.tile(u, v)

        panels = spans(len(x.features), self.plan.panel(len(x) + len(y)))
        return fold(self.metric.merge, map(panel, panels))

    @quietly
    def merge(self, a: Sums, b: Sums) -> Sums:
        return self.metric.merge(a, b)

    @quietly
    def value(self, sums: Sums, diagonal: bool = False, out: Any = None) -> np.ndarray:
        values = self.metric.value(sums, out)
        if diagonal and self.metric.symmetric:
            np.copyto(values, values.T.copy(), where=np.tri(len(values), k=-1, dtype=bool))
        return values

    @quietly
    def tile(self, x: Any, y: Any, out: Any = None, threads: int = 1) -> np.ndarray:
        """Values for two prepared strips; the same object twice marks a self-matrix's diagonal."""
        if isinstance(x, Block):
            return self.value(self.metric.tile(x, y), x is y, out)
        groups = spans(len(x.features), -(-len(x.features) // threads))
        parts = threaded(lambda span: self.sums(*_panels(x, y, span)), groups, threads)
        return self.value(fold(self.merge, parts), x is y, out)

    def matrix(self, x: Rows, y: Rows, runner: Runner | None = None) -> np.ndarray:
        """Every value, written straight into the result; on threads, given a `runner`."""
        plan, out = self.plan, np.empty((len(x), len(y)), self.metric.dtype)
        mirrored, threads = y is x and self.metric.symmetric, plan.budget.threads if runner else 1
        across, within = (1, threads) if plan.wide else (threads, 1)
        # Against a few rows, taller strips keep Python's share of the time small.
        height = (
            plan.strip if y is x else min(plan.strip * max(1, plan.strip // len(y)), plan.batch)
        )

        def fill(span: slice) -> None:
            own = strips.get(span.start) if y is x else None
            ready = own[1] if own else self.prepare(x[span])
            for start, (columns, other) in strips.items():
                if not mirrored or start >= span.start:
                    values = self.tile(ready, other, out[span, columns], within)
                    if mirrored and start > span.start:
                        out[columns, span] = values.T

        batches = spans(len(y), plan.batch)
        todo = [spans(batch.stop if mirrored else len(x), height) for batch in batches]
        with (runner or Runner(plan.budget, False)).bar("Distances", sum(map(len, todo))) as bar:
            for batch, heights in zip(batches, todo):
                placed = (
                    (_shift(span, batch.start), ready) for span, ready in self.strips(y[batch])
                )
                strips = {span.start: (span, ready) for span, ready in placed}
                for _ in threaded(fill, heights, across):
                    bar.update()
        return out

    def paired(self, x: Rows, y: Rows) -> np.ndarray:
        step = (
            self.plan.batch
            if self.plan.wide
            else max(1, min(self.plan.batch, 2**18 // self.plan.features))
        )
        return np.concatenate(
            [self.value(self.sums(x[s], y[s], True)) for s in spans(len(x), step)]
        )


def _shift(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _panels(x: Rows, y: Rows, span: slice) -> tuple[Rows, Rows]:
    own = x[:, span]
    return own, own if y is x else y[:, span]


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

    def lazy(self) -> da.Array:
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

        def blockwise(function: Any, *arguments: Any) -> da.Array:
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
