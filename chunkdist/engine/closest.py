"""Reducers that keep or count the closest pairs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.reducers import Filling, SearchReducer, State, Wanted, added
from chunkdist.engine.tiles import NO_HEAPS, Cutoffs, DenseTile, Meeting, Tile
from chunkdist.loops.select import Heaps, sort_heaps
from chunkdist.loops.shortlists import Shortlists, append_tile
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside

NOBODY = np.iinfo(np.int64).max
LastStep = Callable[[Records, Rows], Records]
"""What makes the result for some queries out of their edges."""


@dataclass
class Best:
    """The state of `NearestK`: a heap for each row."""

    rows: range
    heaps: Heaps

    def heaps_of(self, batches: Meeting) -> tuple[Heaps, Heaps]:
        def of(rows: range) -> Heaps:
            return Heaps(*(each[inside(rows, self.rows)] for each in self.heaps))

        return of(batches.x.rows), of(batches.y.rows) if batches.is_mirrored else NO_HEAPS


@dataclass(frozen=True)
class _Nearest(SearchReducer[State]):
    """The k least scores of each row, with ties by position."""

    k: int
    limit: float
    """The greatest score to keep."""
    last_step: LastStep | None = field(default=None, repr=False, kw_only=True)

    ranks_pairs = True

    @property
    def entries_per_row(self) -> int:
        return self.k

    def merge(self, a: Records, b: Records) -> Records:
        edges = Records.join([a, b]).in_order()
        return edges.take(edges.ranks < self.k)

    def finish(self, found: Records, queries: Rows) -> Records:
        return self.last_step(found, queries) if self.last_step else found


@dataclass(frozen=True)
class NearestK(_Nearest[Best]):
    """The nearest by way of heaps, whose tops tell a screen what it may skip."""

    can_mirror = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.k, self.limit)

    def start(self, rows: range, columns: range) -> Best:
        shape = len(rows), min(self.k, len(columns))
        return Best(rows, Heaps(np.full(shape, self.limit), np.full(shape, NOBODY)))

    def cutoffs(self, state: Best, batches: Meeting) -> Cutoffs:
        x, y = state.heaps_of(batches)
        return Cutoffs(x.scores, y.scores, self.k)

    def update(self, state: Best, tile: Tile) -> None:
        tile.offer_to(*state.heaps_of(tile.batches))

    def collect(self, state: Best) -> Records:
        sort_heaps(state.heaps)
        scores, j = state.heaps
        i = np.repeat(np.arange(state.rows.start, state.rows.stop), j.shape[1])
        edges = Records.edges(i, j.ravel(), scores.ravel())
        is_full = (j[:, -1] < NOBODY).all()
        return edges if is_full else edges.take(edges["j"] < NOBODY)


@dataclass
class Listed:
    """The state of `NearestMany`: a list for each row."""

    rows: range
    lists: Shortlists


@dataclass(frozen=True)
class NearestMany(_Nearest[Listed]):
    """The nearest for a large k, from dense tiles that come in order of column."""

    tile: int

    is_direct = True

    def start(self, rows: range, columns: range) -> Listed:
        room = min(2 * self.k + self.tile, len(columns)) + 1
        return Listed(rows, Shortlists.empty(len(rows), room, self.limit))

    def update(self, state: Listed, tile: Tile) -> None:
        assert isinstance(tile, DenseTile)
        x, y, allowed = tile.batches.x, tile.batches.y, tile.batches.allowed
        lists = state.lists.of_rows(inside(x.rows[tile.rows], state.rows))
        if lists.counts.max() > 2 * self.k:
            lists.cut_back(self.k)
        append_tile(lists, *tile.all_scores(), allowed, y.rows.start)

    def collect(self, state: Listed) -> Records:
        state.lists.cut_back(self.k)
        i = np.repeat(np.arange(state.rows.start, state.rows.stop), state.lists.counts)
        return Records.edges(i, *state.lists.in_order(self.k))


class TooManyPairs(MemoryError):
    """The result of a threshold would not fit in memory."""


@dataclass
class EdgesSoFar:
    """The state of `WithinThreshold`."""

    edges: list[Records] = field(default_factory=list)
    count: int = 0


@dataclass(frozen=True)
class WithinThreshold(SearchReducer[EdgesSoFar]):
    """The pairs whose scores are at most `limit`, compared in the result's own precision."""

    limit: float
    most_edges: int = field(repr=False)
    """The most edges that fit in memory."""

    ranks_pairs = True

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
        state.edges.append(
            Records.edges(tile.batches.x.positions[i], tile.batches.y.positions[j], scores)
        )
        state.count += len(i)
        self.require_room(state.count)

    def collect(self, state: EdgesSoFar) -> Records:
        edges = Records.join([Records.edges(), *state.edges])
        state.edges, state.count = [], 0
        return edges.in_order()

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

    can_mirror = ranks_pairs = True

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
