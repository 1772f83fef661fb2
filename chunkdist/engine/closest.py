"""Reducers that keep the closest pairs, as edges."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from chunkdist.engine.edge_tables import EdgeDetails
from chunkdist.engine.edges import Edges
from chunkdist.engine.reducers import Reducer, Wanted
from chunkdist.engine.tile import NO_HEAPS, BatchPair, DenseTile, Tile
from chunkdist.engine.tilings import Cutoffs
from chunkdist.kernels.select import Heaps, sort_heaps
from chunkdist.kernels.shortlists import Shortlists, append_tile
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside

NOBODY = np.iinfo(np.int64).max


@dataclass
class Best:
    rows: range
    heaps: Heaps

    def heaps_of(self, batches: BatchPair) -> tuple[Heaps, Heaps]:
        def of(rows: range) -> Heaps:
            return Heaps(*(each[inside(rows, self.rows)] for each in self.heaps))

        return of(batches.x.rows), of(batches.y.rows) if batches.is_mirrored else NO_HEAPS


@dataclass(frozen=True)
class NearestK(Reducer[Best, Edges]):
    """The k least scores of each row, with ties by position."""

    k: int
    limit: float
    """The greatest score to keep."""
    details: EdgeDetails

    can_mirror = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.k, self.limit)

    @property
    def entries_per_row(self) -> int:
        return self.k

    def start(self, rows: range, columns: range) -> Best:
        shape = len(rows), min(self.k, len(columns))
        return Best(rows, Heaps(np.full(shape, self.limit), np.full(shape, NOBODY)))

    def cutoffs(self, state: Best, batches: BatchPair) -> Cutoffs:
        x, y = state.heaps_of(batches)
        return Cutoffs(x.scores, y.scores, self.k)

    def update(self, state: Best, tile: Tile) -> None:
        tile.offer_to(*state.heaps_of(tile.batches))

    def finish(self, state: Best, x: Rows, y: Rows) -> Edges:
        sort_heaps(state.heaps)
        scores, j = state.heaps
        i = np.repeat(np.arange(state.rows.start, state.rows.stop), j.shape[1])
        edges = Edges(i, j.ravel(), scores.ravel())
        is_full = (j[:, -1] < NOBODY).all()
        return self.details.add_to(edges if is_full else edges.take(edges.j < NOBODY), x, y)

    def merge(self, a: Edges, b: Edges) -> Edges:
        return _best_of_both(a, b, self.k)


def _best_of_both(a: Edges, b: Edges, k: int) -> Edges:
    edges = Edges.in_order([a, b])
    return edges.take(edges.rank < k)


@dataclass
class Listed:
    rows: range
    lists: Shortlists


@dataclass(frozen=True)
class NearestMany(Reducer[Listed, Edges]):
    """The same for a large k, from dense tiles that come in order of column."""

    k: int
    limit: float
    details: EdgeDetails
    tile: int

    @property
    def entries_per_row(self) -> int:
        return self.k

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

    def finish(self, state: Listed, x: Rows, y: Rows) -> Edges:
        state.lists.cut_back(self.k)
        i = np.repeat(np.arange(state.rows.start, state.rows.stop), state.lists.counts)
        return self.details.add_to(Edges(i, *state.lists.in_order(self.k)), x, y)

    def merge(self, a: Edges, b: Edges) -> Edges:
        return _best_of_both(a, b, self.k)


class TooManyPairs(MemoryError):
    pass


@dataclass
class EdgesSoFar:
    edges: list[Edges] = field(default_factory=list)
    count: int = 0


@dataclass(frozen=True)
class WithinThreshold(Reducer[EdgesSoFar, Edges]):
    """The pairs whose scores are at most `limit`, compared in the result's own precision."""

    limit: float
    details: EdgeDetails
    most_edges: int
    """More would not fit in memory."""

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
        state.edges.append(Edges(tile.batches.x.positions[i], tile.batches.y.positions[j], scores))
        state.count += len(i)
        self.require_room(state.count)

    def finish(self, state: EdgesSoFar, x: Rows, y: Rows) -> Edges:
        edges = Edges.in_order([Edges.none(), *state.edges])
        state.edges.clear()
        return self.details.add_to(edges, x, y)

    def merge(self, a: Edges, b: Edges) -> Edges:
        self.require_room(len(a) + len(b))
        return Edges.in_order([a, b])

    def room_check(self) -> Callable[[Edges], None]:
        kept = 0

        def check(edges: Edges) -> None:
            nonlocal kept
            self.require_room(kept := kept + len(edges))

        return check

    def require_room(self, edges: int) -> None:
        if edges > self.most_edges:
            raise TooManyPairs(
                f"More than {self.most_edges:,} pairs are within the threshold, and they do not "
                "fit in memory. Tighten the threshold, or write them to disk with "
                "out='pairs.parquet'."
            )
