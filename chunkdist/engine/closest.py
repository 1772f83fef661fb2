"""Reducers that keep or count the closest pairs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.reducers import Filling, SearchReducer, Wanted, added
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile
from chunkdist.loops.best import NOBODY, Best
from chunkdist.loops.sorting import Edges, joined_in_order
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside

LastStep = Callable[[Records, Rows], Records]
"""What makes the result for some queries out of their edges."""


@dataclass
class BestSoFar:
    """The state of `NearestK`."""

    rows: range
    best: Best

    def of(self, batch: Batch) -> Best:
        return Best(*(each[inside(batch.rows, self.rows)] for each in self.best))


@dataclass(frozen=True)
class NearestK(SearchReducer[BestSoFar]):
    """The k least scores of each row, with ties by position."""

    k: int
    limit: float
    """The greatest score to keep."""
    last_step: LastStep | None = field(default=None, repr=False)
    is_per_component: bool = False
    """With a k of 1: whether a row may miss its pair if its component has a closer one."""

    can_mirror = ranks_pairs = goes_by_values = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.k, self.limit, self.is_per_component)

    @property
    def keeps_its_state(self) -> bool:
        return self.last_step is None

    @property
    def entries_per_row(self) -> int:
        return self.k

    def start(self, rows: range, columns: range) -> BestSoFar:
        shape = len(rows), min(self.k, len(columns))
        return BestSoFar(rows, Best(np.full(shape, self.limit), np.full(shape, NOBODY)))

    def cutoffs(self, state: BestSoFar, batches: Meeting) -> Cutoffs:
        x = state.of(batches.x).scores
        y = state.of(batches.y).scores if batches.is_mirrored else x[:0]
        return Cutoffs(x[:, ::-1], y[:, ::-1], self.k, is_per_component=self.is_per_component)

    def update(self, state: BestSoFar, tile: Tile) -> None:
        batches = tile.batches
        tile.offer_to(state.of(batches.x), state.of(batches.y) if batches.is_mirrored else None)

    def collect(self, state: BestSoFar) -> Records:
        scores, j = state.best
        i = np.repeat(np.arange(state.rows.start, state.rows.stop), j.shape[1])
        edges = Records.edges(i, j.ravel(), scores.ravel())
        is_full = (j[:, -1] < NOBODY).all()
        return edges if is_full else edges.take(edges["j"] < NOBODY)

    def merge(self, a: Records, b: Records) -> Records:
        edges = Records.join([a, b]).in_order()
        return edges.take(edges.ranks < self.k)

    def finish(self, found: Records, queries: Rows) -> Records:
        return self.last_step(found, queries) if self.last_step else found


class TooManyPairs(MemoryError):
    """The result of a threshold would not fit in memory."""


@dataclass
class EdgesSoFar:
    """The state of `WithinThreshold`."""

    edges: list[Edges] = field(default_factory=list)
    count: int = 0


@dataclass(frozen=True)
class WithinThreshold(SearchReducer[EdgesSoFar]):
    """The pairs whose scores are at most `limit`, compared in the result's own precision."""

    limit: float
    most_edges: int = field(repr=False)
    """The most edges that fit in memory."""

    ranks_pairs = goes_by_values = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(None, self.limit)

    @property
    def entries_per_row(self) -> None:
        return None

    def start(self, rows: range, columns: range) -> EdgesSoFar:
        return EdgesSoFar()

    def update(self, state: EdgesSoFar, tile: Tile) -> None:
        i, j, scores = tile.pairs_within(self.limit)
        if len(i):
            (x, y, *_), scores = tile.batches, scores.astype(float, copy=False)
            state.edges.append((x.positions_of(i), y.positions_of(j), scores))
        state.count += len(i)
        self.require_room(state.count)

    def collect(self, state: EdgesSoFar) -> Records:
        edges = joined_in_order(state.edges) if state.edges else ()
        state.edges, state.count = [], 0
        return Records.edges(*edges)

    def held(self, state: EdgesSoFar) -> int:
        return state.count

    def merge(self, a: Records, b: Records) -> Records:
        self.require_room(len(a) + len(b))
        return Records.join([a, b]).in_order()

    def require_room(self, entries: int) -> None:
        if entries > self.most_edges:
            raise TooManyPairs(
                f"More than {self.most_edges:,} pairs are within the threshold, and they do not "
                "fit in memory. Tighten the threshold, or write them to disk with "
                "out='pairs.parquet'."
            )


@dataclass(frozen=True)
class CountWithin(SearchReducer[Filling]):
    """For each row, how many pairs score at most `limit`, or the sum of their columns' weights."""

    limit: float
    is_weighted: bool = False

    can_mirror = ranks_pairs = goes_by_values = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(None, self.limit)

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.zeros(len(rows), float if self.is_weighted else np.int64))

    def update(self, state: Filling, tile: Tile) -> None:
        i, j, _ = tile.pairs_within(self.limit)
        self._add(state, tile.batches.x, i, tile.batches.y, j)
        if tile.batches.is_mirrored:
            self._add(state, tile.batches.y, j, tile.batches.x, i)

    def _add(
        self, state: Filling, rows: Batch, at: np.ndarray, others: Batch, partners: np.ndarray
    ) -> None:
        weights = others.keys["weights"].real[partners, 0] if self.is_weighted else 1
        np.add.at(state.values[inside(rows.rows, state.rows)], at, weights)

    def collect(self, state: Filling) -> Records:
        return Records.for_each(state.rows, count=state.values)

    def merge(self, a: Records, b: Records) -> Records:
        return added(a, b, "count")
