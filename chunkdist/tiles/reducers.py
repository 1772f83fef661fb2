"""Reducers: what to keep of each tile."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from chunkdist.kernels.select import Heaps, sort_heaps
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside
from chunkdist.tiles.edges import EdgeDetails, Edges
from chunkdist.tiles.tile import NO_HEAPS, BatchPair, DenseTile, ListedTile, Tile
from chunkdist.tiles.tilings import Cutoffs

State = TypeVar("State")
Result = TypeVar("Result")
NOBODY = np.iinfo(np.int64).max


class Reducer(ABC, Generic[State, Result]):
    """It holds only settings. Threads may share a state while they update different rows of it."""

    @abstractmethod
    def start(self, rows: range, columns: range) -> State:
        """Before any tile of these rows against these columns."""

    @abstractmethod
    def update(self, state: State, tile: Tile) -> None: ...

    @abstractmethod
    def finish(self, state: State, x: Rows, y: Rows) -> Result:
        """`x` and `y` are the rows and columns, for their labels."""

    def merge(self, a: Result, b: Result) -> Result:
        """The result for the same rows against the columns of both. Neither may be changed."""
        raise NotImplementedError(f"{type(self).__name__} takes all of its columns at once.")

    def cutoffs(self, state: State, batches: BatchPair) -> Cutoffs | None:
        """With these, a screen may leave out pairs."""
        return None


@dataclass
class Values:
    rows: range
    columns: range
    values: np.ndarray


@dataclass(frozen=True)
class KeepMatrix(Reducer[Values, np.ndarray]):
    """Every value, written straight into the result."""

    dtype: np.dtype

    def start(self, rows: range, columns: range) -> Values:
        return Values(rows, columns, np.empty((len(rows), len(columns)), self.dtype))

    def update(self, state: Values, tile: Tile) -> None:
        assert isinstance(tile, DenseTile)
        rows, columns = tile.batches.x.rows[tile.rows], tile.batches.y.rows[tile.columns]
        down, across = inside(rows, state.rows), inside(columns, state.columns)
        values = tile.values(state.values[down, across])
        if tile.batches.is_mirrored and rows == columns:  # So that it is symmetric bit for bit.
            np.copyto(values, values.T.copy(), where=np.tri(len(values), k=-1, dtype=bool))
        elif tile.batches.is_mirrored and state.rows == state.columns:
            state.values[across, down] = values.T

    def finish(self, state: Values, x: Rows, y: Rows) -> np.ndarray:
        return state.values


@dataclass(frozen=True)
class KeepDiagonal(Reducer[Values, np.ndarray]):
    """The value of each row's one pair."""

    dtype: np.dtype

    def start(self, rows: range, columns: range) -> Values:
        return Values(rows, columns, np.empty(len(rows), self.dtype))

    def update(self, state: Values, tile: Tile) -> None:
        assert isinstance(tile, ListedTile)
        state.values[inside(tile.batches.x.rows, state.rows)][tile.i] = tile.values()

    def finish(self, state: Values, x: Rows, y: Rows) -> np.ndarray:
        return state.values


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
    details: EdgeDetails

    def start(self, rows: range, columns: range) -> Best:
        shape = len(rows), min(self.k, len(columns))
        return Best(rows, Heaps(np.full(shape, np.inf), np.full(shape, NOBODY)))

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
        edges = Edges.in_order([a, b])
        return edges.take(edges.rank < self.k)


class TooManyPairs(MemoryError):
    pass


@dataclass
class Found:
    edges: list[Edges] = field(default_factory=list)
    count: int = 0


@dataclass(frozen=True)
class WithinThreshold(Reducer[Found, Edges]):
    """The pairs whose scores are at most `limit`, compared in the result's own precision."""

    limit: float
    details: EdgeDetails
    most_edges: int
    """More would not fit in memory."""

    def start(self, rows: range, columns: range) -> Found:
        return Found()

    def cutoffs(self, state: Found, batches: BatchPair) -> Cutoffs:
        return fixed_cutoffs(self.limit, batches)

    def update(self, state: Found, tile: Tile) -> None:
        i, j, scores = tile.pairs_within(self.limit)
        state.edges.append(Edges(tile.batches.x.positions[i], tile.batches.y.positions[j], scores))
        state.count += len(i)
        self.require_room(state.count)

    def finish(self, state: Found, x: Rows, y: Rows) -> Edges:
        edges = Edges.in_order([Edges.none(), *state.edges])
        state.edges.clear()
        return self.details.add_to(edges, x, y)

    def merge(self, a: Edges, b: Edges) -> Edges:
        self.require_room(len(a) + len(b))
        return Edges.in_order([a, b])

    def require_room(self, edges: int) -> None:
        if edges > self.most_edges:
            raise TooManyPairs(
                f"More than {self.most_edges:,} pairs are within the threshold, and they do not "
                "fit in memory. Tighten the threshold, or write them to disk with "
                "out='pairs.parquet'."
            )


@dataclass(frozen=True)
class CountWithin(Reducer[Values, np.ndarray]):
    """For each row, how many pairs score at most `limit`."""

    limit: float

    def start(self, rows: range, columns: range) -> Values:
        return Values(rows, columns, np.zeros(len(rows), np.int64))

    def cutoffs(self, state: Values, batches: BatchPair) -> Cutoffs:
        return fixed_cutoffs(self.limit, batches)

    def update(self, state: Values, tile: Tile) -> None:
        np.add.at(
            state.values[inside(tile.batches.x.rows, state.rows)],
            tile.pairs_within(self.limit).i,
            1,
        )

    def finish(self, state: Values, x: Rows, y: Rows) -> np.ndarray:
        return state.values

    def merge(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b


def fixed_cutoffs(limit: float, batches: BatchPair) -> Cutoffs:
    return Cutoffs(np.full((len(batches.x), 1), limit), NO_HEAPS.scores, None)
