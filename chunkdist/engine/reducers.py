"""Reducers: what to keep of each tile."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from chunkdist.engine.tiles import Cutoffs, DenseTile, Meeting, Tile
from chunkdist.loops.layouts import mirror, transpose_into
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside

State = TypeVar("State")
Collected = TypeVar("Collected")


class Wanted(NamedTuple):
    """Which pairs a reducer can use: those that score at most `limit`, or only the least `k`."""

    k: int | None
    limit: float
    is_per_component: bool = False
    """Whether just the least pair of each component's rows has to be among them."""


class Reducer(ABC, Generic[State, Collected]):
    """What to keep of the tiles of some rows. It holds only settings, since tasks share it.

    Threads may share a state too, while they update different rows of it.
    """

    @abstractmethod
    def start(self, rows: range, columns: range) -> State:
        """The state before any tile of these rows against these columns."""

    @abstractmethod
    def update(self, state: State, tile: Tile) -> None:
        """Take in one tile."""

    @abstractmethod
    def collect(self, state: State) -> Collected:
        """The result for the tiles so far."""

    def cutoffs(self, state: State, batches: Meeting) -> Cutoffs | None:
        """How close a pair of these batches has to be to count; None if every pair does."""
        return None


class SearchReducer(Reducer[State, Records]):
    """A reducer whose results are records, each of which belongs to one query."""

    can_mirror: ClassVar[bool] = False
    """Whether `update` can make a pair count for both of its rows."""
    ranks_pairs: ClassVar[bool] = False
    """Whether identical rows have to tie exactly, which some metrics take longer for."""
    goes_by_values: ClassVar[bool] = False
    """Whether a query's position says nothing, so that one result can serve its copies too."""

    @property
    def wanted(self) -> Wanted | None:
        """Which pairs it can use. If it is not all of them, a screen may leave out the others."""
        return None

    @property
    def entries_per_row(self) -> int | None:
        """The size of a row's result, counted in edges; None if that depends on the data."""
        return 1

    @abstractmethod
    def merge(self, a: Records, b: Records) -> Records:
        """The result for the same rows against the columns of both. Neither may be changed."""

    @property
    def keeps_its_state(self) -> bool:
        """Whether its result is about as large as its state, and so needs the same room."""
        return self.wanted is not None

    def finish(self, found: Records, queries: Rows) -> Records:
        """A last step for each row, once it has met all of its partners."""
        return found

    def cutoffs(self, state: State, batches: Meeting) -> Cutoffs | None:
        if self.wanted is None:
            return None
        x, y = len(batches.x), len(batches.y) if batches.is_mirrored else 0
        return Cutoffs(np.full((x, 1), self.wanted.limit), np.full((y, 1), self.wanted.limit), None)

    def held(self, state: State) -> int:
        """How many entries `collect` would take out of a state that grows with the pairs."""
        return 0

    def require_room(self, entries: int) -> None:
        """Refuse to hold so many in one process."""


@dataclass
class Filling:
    """A state that is an array, with an entry or a row for each of `rows`."""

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
            mirror(values)
        elif tile.batches.is_mirrored and state.rows == state.columns:
            transpose_into(state.values[across, down], values)

    def collect(self, state: Filling) -> np.ndarray:
        return state.values


def added(a: Records, b: Records, name: str) -> Records:
    """Two results with sums for some rows each, as one."""
    if np.array_equal(a["i"], b["i"]):
        return a.with_arrays(**{name: a[name] + b[name]})
    both = Records.join([a, b]).in_order()
    starts = np.flatnonzero(np.diff(both["i"], prepend=-1))
    return Records({"i": both["i"][starts], name: np.add.reduceat(both[name], starts)})
