"""Reducers that keep a few sums for each row, however many pairs it has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.edges import Renumber
from chunkdist.engine.reducers import Filling, Reducer, Wanted
from chunkdist.engine.tile import DenseTile, Tile
from chunkdist.kernels.labelled_sums import add_pairs, add_tile, blank_unallowed
from chunkdist.rows.parcels import Parcel
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside
from chunkdist.runtime.sizes import EDGE_BYTES

LABEL = "label number"
"""The key that says which of a row's partners' sums it adds to; −1 for none."""


@dataclass(frozen=True, eq=False)
class RowSums:
    """By position, in order. A row that is not here has sums of zero."""

    i: np.ndarray
    sums: np.ndarray

    def __len__(self) -> int:
        return len(self.i)

    @classmethod
    def of(cls, state: Filling) -> "RowSums":
        return cls(np.arange(state.rows.start, state.rows.stop), state.values)

    def as_parcel(self) -> Parcel:
        return Parcel({"i": self.i, "sums": self.sums})

    @classmethod
    def from_parcel(cls, parcel: Parcel) -> "RowSums":
        order = np.argsort(parcel.arrays["i"], kind="stable")
        return cls(**parcel.take(order).arrays)

    @classmethod
    def end_to_end(cls, runs: Sequence["RowSums"]) -> "RowSums":
        return cls(**Parcel.join([run.as_parcel() for run in runs]).arrays)

    def with_targets(self, corpus: Rows) -> "RowSums":
        return self

    def renumbered(self, rows: Renumber, columns: Renumber) -> "RowSums":
        return RowSums(rows(self.i), self.sums)

    def plus(self, other: "RowSums") -> "RowSums":
        if np.array_equal(self.i, other.i):
            return RowSums(self.i, self.sums + other.sums)
        both = self.from_parcel(self.end_to_end([self, other]).as_parcel())
        starts = np.flatnonzero(np.diff(both.i, prepend=-1))
        return RowSums(both.i[starts], np.add.reduceat(both.sums, starts))

    def of_rows(self, rows: range) -> np.ndarray:
        sums = np.zeros((len(rows), *self.sums.shape[1:]), self.sums.dtype)
        sums[self.i - rows.start] = self.sums
        return sums


@dataclass(frozen=True)
class CountWithin(Reducer[Filling, RowSums]):
    """For each row, how many pairs score at most `limit`, or the sum of their columns' weights."""

    limit: float
    is_weighted: bool = False

    can_mirror = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(None, self.limit)

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.zeros(len(rows), float if self.is_weighted else np.int64))

    def update(self, state: Filling, tile: Tile) -> None:
        (i, j, _) = tile.pairs_within(self.limit)
        x = tile.batches.x
        y = tile.batches.y
        for own, at, theirs, partners in [(x, i, y, j), (y, j, x, i)][
            : 1 + tile.batches.is_mirrored
        ]:
            weights = theirs.keys["weights"].real[partners, 0] if self.is_weighted else 1
            np.add.at(state.values[inside(own.rows, state.rows)], at, weights)

    def finish(self, state: Filling, x: Rows, y: Rows) -> RowSums:
        return RowSums.of(state)

    def merge(self, a: RowSums, b: RowSums) -> RowSums:
        return a.plus(b)


@dataclass(frozen=True)
class SumByLabel(Reducer[Filling, RowSums]):
    """For each row and label, the sum and the number of its distances to rows with that label."""

    labels: int

    can_mirror = True

    @property
    def entries_per_row(self) -> int:
        return 1 + 64 * self.labels // EDGE_BYTES  # Two sums, and copies of them.

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.zeros((len(rows), self.labels, 2)))

    def update(self, state: Filling, tile: Tile) -> None:
        x, y, is_mirrored = tile.batches.x, tile.batches.y, tile.batches.is_mirrored
        x_sums, y_sums = (state.values[inside(each.rows, state.rows)] for each in (x, y))
        x_labels, y_labels = x.keys[LABEL][:, 0], y.keys[LABEL][:, 0]
        if isinstance(tile, DenseTile):
            values, corner = tile.all_scores()
            blank_unallowed(values, corner, tile.batches.allowed)
            mirror_sums = y_sums[tile.columns if is_mirrored else slice(0)]
            labels = x_labels[tile.rows], y_labels[tile.columns]
            add_tile(x_sums[tile.rows], mirror_sums, values, *labels)
            return
        i, j, values = tile.pairs_within(np.inf)
        add_pairs(x_sums, i, y_labels[j], values)
        if is_mirrored:
            add_pairs(y_sums, j, x_labels[i], values)

    def finish(self, state: Filling, x: Rows, y: Rows) -> RowSums:
        return RowSums.of(state)

    def merge(self, a: RowSums, b: RowSums) -> RowSums:
        return a.plus(b)
