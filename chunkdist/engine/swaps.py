"""`BestSwap`: the reducer that says how much a row would gain as a medoid."""

from dataclasses import dataclass, field

import numpy as np

from chunkdist.engine.reducers import Filling, SearchReducer, added
from chunkdist.engine.tiles import DenseTile, ListedTile, Tile
from chunkdist.loops.lanes import LANES
from chunkdist.loops.swaps import add_pairs, add_tile
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import inside
from chunkdist.runtime.sizes import EDGE_BYTES

STATE, GROUP = "medoids", "group number"
"""The keys that it needs: each row's state, as `loops.swaps` has it, and its group's number."""


@dataclass(frozen=True, eq=False)
class BestSwap(SearchReducer[Filling]):
    """For each query, the least "change" of the total distance if it took a medoid's place."""

    losses: np.ndarray = field(repr=False)
    """For each group and medoid, what its rows would lose by falling back on other medoids."""

    @property
    def entries_per_row(self) -> int:
        return 1 + 32 * self.losses.shape[1] // EDGE_BYTES  # A sum, and copies of it.

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.zeros((len(rows), self.losses.shape[1] + 1)))

    def update(self, state: Filling, tile: Tile) -> None:
        x, y, allowed, *_ = tile.batches
        changes = state.values[inside(x.rows, state.rows)]
        if isinstance(tile, DenseTile):
            add_tile(changes, *tile.all_scores(LANES), allowed, y.keys[STATE])
        else:
            assert isinstance(tile, ListedTile)
            add_pairs(changes, tile.i, tile.j, tile.scores(), y.keys[STATE])

    def collect(self, state: Filling) -> Records:
        return Records.for_each(state.rows, changes=state.values)

    def merge(self, a: Records, b: Records) -> Records:
        return added(a, b, "changes")

    def finish(self, found: Records, queries: Rows) -> Records:
        changes = found["changes"][:, :-1] + self.losses[queries.keys_at(GROUP, found["i"])]
        return Records({"i": found["i"], "change": changes.min(axis=1) + found["changes"][:, -1]})
