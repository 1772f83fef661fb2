"""Reducers: what to keep of each tile."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from chunkdist.engine.tile import BatchPair, DenseTile, ListedTile, Tile
from chunkdist.engine.tilings import Cutoffs
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside

State = TypeVar("State")
Result = TypeVar("Result")


class Wanted(NamedTuple):
    """Which pairs a reducer can use: those that score at most `limit`, or only the least `k`."""

    k: int | None
    limit: float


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

    # For a search

    can_mirror: ClassVar[bool] = False
    """Whether `update` can make a pair count for both of its rows."""

    @property
    def wanted(self) -> Wanted | None:
        """If it is not every pair, a screen may leave out the others."""
        return None

    @property
    def entries_per_row(self) -> int | None:
        """The size of a row's result, counted in edges; None if that depends on the data."""
        return 1

    def cutoffs(self, state: State, batches: BatchPair) -> Cutoffs | None:
        if self.wanted is None:
            return None
        x, y = len(batches.x), len(batches.y) * batches.is_mirrored
        return Cutoffs(np.full((x, 1), self.wanted.limit), np.full((y, 1), self.wanted.limit), None)

    def nothing(self, x: Rows, y: Rows) -> Result:
        """The result for no rows."""
        return self.finish(self.start(range(0), range(1)), x, y)

    def room_check(self) -> Callable[[Result], None]:
        """It is shown each result that the caller keeps, and raises if they are too many."""
        return lambda result: None


@dataclass
class Filling:
    rows: range
    columns: range
    values: np.ndarray


@dataclass(frozen=True)
class KeepMatrix(Reducer[Filling, np.ndarray]):
    """Every value, written straight into the result."""

    dtype: np.dtype

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.empty((len(rows), len(columns)), self.dtype))

    def update(self, state: Filling, tile: Tile) -> None:
        assert isinstance(tile, DenseTile)
        rows, columns = tile.batches.x.rows[tile.rows], tile.batches.y.rows[tile.columns]
        down, across = inside(rows, state.rows), inside(columns, state.columns)
        values = state.values[down, across]
        tile.write_values(values)
        if tile.batches.is_mirrored and rows == columns:  # So that it is symmetric bit for bit.
            np.copyto(values, values.T.copy(), where=np.tri(len(values), k=-1, dtype=bool))
        elif tile.batches.is_mirrored and state.rows == state.columns:
            state.values[across, down] = values.T

    def finish(self, state: Filling, x: Rows, y: Rows) -> np.ndarray:
        return state.values


@dataclass(frozen=True)
class KeepDiagonal(Reducer[Filling, np.ndarray]):
    """The value of each row's one pair."""

    dtype: np.dtype

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.empty(len(rows), self.dtype))

    def update(self, state: Filling, tile: Tile) -> None:
        assert isinstance(tile, ListedTile)
        state.values[inside(tile.batches.x.rows, state.rows)][tile.i] = tile.values()

    def finish(self, state: Filling, x: Rows, y: Rows) -> np.ndarray:
        return state.values
