"""Many points in few dimensions: sorted into cells of space, a query meets only cells in reach."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.searches.base import SearchLoop
from chunkdist.engine.searches.rearranged import Finder, Plan, Rearranged
from chunkdist.kernels.kernel import Kernel
from chunkdist.loops import tree
from chunkdist.loops.candidates import LOOSER
from chunkdist.loops.numerics import quietly
from chunkdist.loops.tree_search import within_reach
from chunkdist.rows.arranging import Arranged, Order, arrange
from chunkdist.rows.records import VALUES, Records
from chunkdist.rows.rows import COMPONENT, POSITION, Rows, as_float
from chunkdist.rows.sampling import spread_sample
from chunkdist.storage.scratch import Scratch

POINT = "point"
"""The key that holds a row's coordinates, and after them how far rounding may have moved it."""
SAMPLE_ROWS_A_CELL = 64


class Cell(NamedTuple):
    """What the calling process knows of one cell's rows."""

    box: np.ndarray
    """The least and the greatest coordinates."""
    error: float
    first_position: int


def _cell_of(records: Records) -> Cell:
    points, first = records[POINT], int(records[POSITION][0, 0])
    return Cell(tree.box_of(_points(records)), float(points[:, -1].max()), first)


@dataclass(frozen=True, eq=False)
class _PlaceOrder(Order[Cell]):
    """The leaves of a tree over a sample. Rows that have no distance to any other are left out."""

    kernel: Kernel
    screen: TreeScreen
    cells: tree.Tree
    buckets: int

    @quietly
    def assign(self, records: Records) -> np.ndarray:
        batch = self.kernel.prepare(as_float(values := records[VALUES], values.dtype))
        points, error = self.screen.placement.coordinates(batch)
        records.arrays[POINT] = np.c_[points, np.full(len(points), error)]
        return np.where(batch.is_defined, tree.leaf_of(self.cells, points), self.buckets)

    def sort(self, records: Records) -> Records:
        return records  # In order of position, by which ties are decided.

    def can_cut(self, bucket: int) -> bool:
        return True

    def outline(self, records: Records) -> Cell:
        return _cell_of(records)


@dataclass(frozen=True, eq=False)
class _PlaceFinder(Finder):
    loop: SearchLoop
    screen: TreeScreen
    corpus: Rows
    cells: list[tuple[range, Cell]]
    boxes: np.ndarray
    error: float

    def _near(self, points: np.ndarray, box: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        p = float(self.screen.placement.geometry.p)
        return np.flatnonzero(
            within_reach(points, box, self.screen.placement.gap_scale, p, reaches)
        )

    @quietly
    def _by_gap(self, box: np.ndarray) -> Iterator[tuple[float, range, Cell]]:
        """The cells, with the widest gap along any axis to each; negative where boxes overlap."""
        gaps = (
            np.maximum(self.boxes[:, 0] - box[1], box[0] - self.boxes[:, 1])
            * self.screen.placement.gap_scale
        )
        widest = np.nan_to_num(gaps, nan=0, posinf=np.inf).max(axis=1)
        return ((widest[n], *self.cells[n]) for n in np.argsort(widest, kind="stable"))

    def _partners(self, rows: range, points: np.ndarray, reach: float) -> Records:
        """A cell's rows within reach of some points. A tree over the rest would be wasted."""
        theirs = Records.of_rows(self.corpus[rows.start : rows.stop])
        reaches = np.full(len(theirs), reach)
        return theirs.take(self._near(_points(theirs), tree.box_of(points), reaches))

    @quietly
    def _meeting(
        self, points: np.ndarray, rows: range, cell: Cell, reaches: np.ndarray
    ) -> tuple[np.ndarray, Rows] | None:
        """The queries that have a cell within reach, and its rows within theirs; if any."""
        if not len(near := self._near(points, cell.box, reaches)):
            return None
        theirs = self._partners(rows, points[near], reaches[near].max())
        return (near, theirs.as_rows()) if len(theirs) else None

    def find(self, queries: Rows) -> Iterator[Records]:
        own = Records.of_rows(queries.with_labels(None))
        reducer, placement = self.loop.reducer, self.screen.placement
        assert reducer.wanted is not None
        k, limit, is_per_component = reducer.wanted
        box, error, _ = _cell_of(own)
        points, first_positions = _points(own), own[POSITION][:, 0].take
        slack = placement.resolution + 2 * (error + self.error)
        cutoffs = np.full(len(own), max(float(placement.distances_of(np.array(limit))), 0))
        last_neighbors = np.full(len(own), np.iinfo(np.int64).max)
        found = None
        for gap, rows, cell in self._by_gap(box):
            reaches = _loosened(cutoffs, slack)
            if gap > reaches.max():
                break
            # Nothing beats a distance of 0, and a later row loses the tie.
            reaches[(cutoffs == 0) & (last_neighbors < cell.first_position)] = -np.inf
            if not (meeting := self._meeting(points, rows, cell, reaches)):
                continue
            near, partners = meeting
            for page in self.loop.pages(own.take(near).as_rows(), partners):
                page = page.renumbered(i=near.take, j=partners.first_positions)
                if reducer.entries_per_row is None:  # Nothing has to be merged.
                    yield page.renumbered(i=first_positions)
                else:
                    found = reducer.merge(found, page) if found else page
            if k is not None and found and "j" in found:
                last = found.take(found.ranks == k - 1)
                cutoffs[last["i"]] = placement.distances_of(last["score"])
                last_neighbors[last["i"]] = last["j"]
            if is_per_component:
                cutoffs = (
                    pd.Series(cutoffs)
                    .groupby(own[COMPONENT][:, 0])
                    .transform("min")
                    .to_numpy(copy=True)
                )
        if found:
            yield reducer.finish(found, own.as_rows()).renumbered(i=first_positions)


@quietly
def _loosened(cutoffs: np.ndarray, slack: float) -> np.ndarray:
    return cutoffs * (1 + LOOSER) + slack


def _points(records: Records) -> np.ndarray:
    return records[POINT][:, :-1].copy()


@dataclass(frozen=True, eq=False)
class ByPlace(Rearranged):
    """A search that sorts into cells of space."""

    screen: TreeScreen

    def _find_order(self) -> _PlaceOrder:
        corpus, sizes, kernel = self.corpus, self.sizes, self.evaluator.kernel
        count = tree.leaves_for(len(corpus), sizes.bucket(len(corpus), corpus.row_bytes))
        wanted = min(len(corpus), SAMPLE_ROWS_A_CELL * count)
        batch = quietly(kernel.prepare)(spread_sample(corpus, wanted, sizes, self.runner))
        points = self.screen.placement.coordinates(batch)[0]
        rows = np.flatnonzero(batch.is_defined)
        cells = tree.build(points, rows, self.screen.placement.gap_scale, count)
        return _PlaceOrder(kernel, self.screen, cells, count)

    def _in_cells(self, of_corpus: bool) -> Arranged[Cell]:
        order = self.cache.get((ByPlace, self.screen.placement.name), self._find_order)

        def sort(rows: Rows, scratch: Scratch) -> Arranged[Cell]:
            return arrange(rows, order, self.sizes, self.runner, scratch)

        return self.sorted_copy(order, sort, of_corpus)

    @cached_property
    def _corpus(self) -> Arranged[Cell]:
        return self._in_cells(of_corpus=True)

    def plan(self) -> Plan:
        queries = self._corpus if self.schedule.is_self else self._in_cells(of_corpus=False)
        length = len(queries.rows)
        starts = [rows.start for rows, _ in queries.outlines]
        pairs = np.array([0.0, length * len(self.corpus)])
        return Plan(queries.rows, queries.name, starts, np.array([0, length]), pairs)

    def finder(self) -> Finder:
        rows, outlines = self._corpus.rows, self._corpus.outlines
        loop = self.loop_with(self.screen, self.sizes.batch)
        if self.schedule.first_column is not None:
            schedule = replace(self.schedule, first_column=None, only_later_rows=True)
            loop = replace(loop, schedule=schedule)
        return _PlaceFinder(
            loop=loop,
            screen=self.screen,
            corpus=rows,
            cells=outlines,
            boxes=np.reshape(
                [cell.box for _, cell in outlines], (-1, 2, len(self.screen.placement.gap_scale))
            ),
            error=max((cell.error for _, cell in outlines), default=0),
        )
