"""Many points in few dimensions: sorted into cells of space, a query meets only cells in reach."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import Reducer
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.searches.base import Found
from chunkdist.engine.searches.rearranged import Finder, Plan, Rearranged
from chunkdist.kernels import tree
from chunkdist.kernels.candidates import LOOSER
from chunkdist.kernels.numerics import quietly
from chunkdist.metrics.kernel import Kernel
from chunkdist.rows.arranging import Arranged, Order, arrange
from chunkdist.rows.parcels import VALUES, Parcel
from chunkdist.rows.rows import POSITION, Rows, as_float
from chunkdist.rows.sampling import spread_sample

POINT = "point"
"""The key that holds a row's coordinates, and after them how far rounding may have moved it."""
SAMPLE_ROWS_A_CELL = 64


class Cell(NamedTuple):
    box: np.ndarray
    """The least and the greatest coordinates."""
    error: float
    first_position: int


def _cell_of(parcel: Parcel) -> Cell:
    points, first = parcel.arrays[POINT], int(parcel.arrays[POSITION][0, 0])
    return Cell(tree.box_of(points[:, :-1]), float(points[:, -1].max()), first)


@dataclass(frozen=True, eq=False)
class _PlaceOrder(Order[Cell]):
    """The leaves of a tree over a sample. Rows that have no distance to any other are left out."""

    kernel: Kernel
    screen: TreeScreen
    cells: tree.Tree
    buckets: int

    @quietly
    def assign(self, parcel: Parcel) -> np.ndarray:
        batch = self.kernel.prepare(as_float(values := parcel.arrays[VALUES], values.dtype))
        points, error = self.screen.points(batch)
        parcel.arrays[POINT] = np.c_[points, np.full(len(points), error)]
        return np.where(batch.is_defined, tree.leaf_of(self.cells, points), self.buckets)

    def sort(self, parcel: Parcel) -> Parcel:
        return parcel  # In order of position, by which ties are decided.

    def can_cut(self, bucket: int) -> bool:
        return True

    def outline(self, parcel: Parcel) -> Cell:
        return _cell_of(parcel)


@dataclass(frozen=True, eq=False)
class _PlaceFinder(Finder[Found]):
    loop: TileLoop[Any, Found]
    screen: TreeScreen
    corpus: Rows
    cells: list[tuple[range, Cell]]
    boxes: np.ndarray
    error: float

    def _near(self, points: np.ndarray, box: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        p = float(self.screen.placement.geometry.p)
        return np.flatnonzero(tree.within_reach(points, box, self.screen.scale, p, reaches))

    def _by_gap(self, box: np.ndarray) -> Iterator[tuple[float, range, Cell]]:
        """The cells, with the widest gap along any axis to each; negative where boxes overlap."""
        gaps = np.maximum(self.boxes[:, 0] - box[1], box[0] - self.boxes[:, 1]) * self.screen.scale
        widest = np.nan_to_num(gaps, nan=0, posinf=np.inf).max(axis=1)
        return ((widest[n], *self.cells[n]) for n in np.argsort(widest, kind="stable"))

    def _partners(self, rows: range, points: np.ndarray, reach: float) -> Parcel:
        """Across a border, few queries meet few rows, and a tree over the rest would be wasted."""
        theirs = Parcel.of_rows(self.corpus[rows.start : rows.stop])
        reaches = np.full(len(theirs), reach)
        return theirs.take(self._near(_points(theirs), tree.box_of(points), reaches))

    @quietly
    def find(self, queries: Rows) -> Found:
        own = Parcel.of_rows(queries.with_labels(None))
        reducer = self.loop.reducer
        assert reducer.wanted is not None
        (k, limit) = reducer.wanted
        placement = self.screen.placement
        (box, error, _) = _cell_of(own)
        points, first_positions = _points(own), own.arrays[POSITION][:, 0]
        slack = placement.resolution + 2 * (error + self.error)
        cutoffs = np.full(len(own), max(float(placement.distances_of(np.array(limit))), 0))
        last_neighbors = np.full(len(own), np.iinfo(np.int64).max)
        found: Any = reducer.nothing(queries, self.corpus)
        for gap, rows, cell in self._by_gap(box):
            reaches = cutoffs * (1 + LOOSER) + slack
            if gap > reaches.max():
                break
            # Nothing beats a distance of 0, and a later row loses the tie.
            reaches[(cutoffs == 0) & (last_neighbors < cell.first_position)] = -np.inf
            near = self._near(points, cell.box, reaches)
            if not len(near) or not len(
                theirs := self._partners(rows, points[near], reaches[near].max())
            ):
                continue
            x, y = own.take(near).as_rows(), theirs.as_rows()
            part: Any = self.loop.run(x, y).renumbered(near.take, y.first_positions)
            found = reducer.merge(found, part) if len(found) else part
            if k is not None:
                last = found.take(found.rank == k - 1)
                cutoffs[last.i] = placement.distances_of(last.score)
                last_neighbors[last.i] = last.j
        return found.renumbered(first_positions.take, np.asarray)


def _points(parcel: Parcel) -> np.ndarray:
    return parcel.arrays[POINT][:, :-1].copy()


@dataclass(frozen=True, eq=False)
class ByPlace(Rearranged[Found]):
    screen: TreeScreen

    @cached_property
    def _order(self) -> _PlaceOrder:
        corpus, sizes, kernel = self.corpus, self.sizes, self.evaluator.kernel
        count = tree.leaves_for(len(corpus), sizes.bucket(len(corpus), corpus.row_bytes))
        wanted = min(len(corpus), SAMPLE_ROWS_A_CELL * count)
        batch = quietly(kernel.prepare)(spread_sample(corpus, wanted, sizes, self.runner))
        points = self.screen.points(batch)[0]
        rows = np.flatnonzero(batch.is_defined)
        cells = tree.build(points, rows, self.screen.scale, count)
        return _PlaceOrder(kernel, self.screen, cells, count)

    @cached_property
    def _corpus(self) -> Arranged[Cell]:
        return arrange(self.corpus_to_sort, self._order, self.sizes, self.runner, self.scratch)

    def _plan(self) -> Plan:
        queries = self._corpus
        if not self.schedule.is_self:
            bare = self.queries.with_labels(None)
            queries = arrange(bare, self._order, self.sizes, self.runner, self.scratch)
        length = len(queries.rows)
        starts = [rows.start for rows, _ in queries.outlines]
        pairs = np.array([0.0, length * len(self.corpus)])
        return Plan(queries.rows, starts, np.array([0, length]), pairs)

    def finder(self, schedule: Search, reducer: Reducer) -> Finder:
        rows, outlines = self._corpus
        if schedule.first_column is not None:
            schedule = replace(schedule, first_column=None, only_later_rows=True)
        batch = self.sizes.batch
        return _PlaceFinder(
            loop=TileLoop(schedule, reducer, self.evaluator, self.screen, batch, batch),
            screen=self.screen,
            corpus=rows,
            cells=outlines,
            boxes=np.reshape([cell.box for _, cell in outlines], (-1, 2, len(self.screen.scale))),
            error=max((cell.error for _, cell in outlines), default=0),
        )
