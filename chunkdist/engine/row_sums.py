"""Reducers that keep a few sums for each row, however many pairs it has."""

from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.reducers import Filling, SearchReducer, Wanted
from chunkdist.engine.tile import DenseTile, Tile
from chunkdist.loops.labelled_sums import add_pairs, add_tile, blank_unallowed
from chunkdist.loops.numerics import quietly
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside
from chunkdist.runtime.sizes import EDGE_BYTES

LABEL = "label number"
"""The key that says which of a row's partners' sums it adds to; −1 for none."""


def added(a: Records, b: Records, name: str) -> Records:
    """Two results with sums for some rows each, as one."""
    if np.array_equal(a["i"], b["i"]):
        return a.with_arrays(**{name: a[name] + b[name]})
    both = Records.join([a, b]).in_order()
    starts = np.flatnonzero(np.diff(both["i"], prepend=-1))
    return Records({"i": both["i"][starts], name: np.add.reduceat(both[name], starts)})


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


@dataclass(frozen=True)
class Silhouettes(SearchReducer[Filling]):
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

    def collect(self, state: Filling) -> Records:
        return Records.for_each(state.rows, sums=state.values)

    def merge(self, a: Records, b: Records) -> Records:
        return added(a, b, "sums")

    @quietly
    def finish(self, found: Records, queries: Rows) -> Records:
        labels = queries.keys[LABEL].read()[found["i"] - queries.positions.start, 0]
        totals, counts = found["sums"].T
        means, own = totals / counts, (labels, np.arange(len(found)))
        inside, means[own] = means[own], np.nan
        outside = np.fmin.reduce(means)
        gain = outside - inside
        # As in scikit-learn, a row that is alone in its cluster, or at 0 from all, scores 0.
        is_zero = ~np.isnan(outside) & (np.isnan(inside) | ((inside == 0) & (outside == 0)))
        cases = [labels < 0, is_zero, np.isinf(gain)]
        scores = np.select(cases, [np.nan, 0, np.sign(gain)], gain / np.maximum(inside, outside))
        return Records({"i": found["i"], "silhouette": scores})
