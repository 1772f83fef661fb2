"""The reducer behind `clusters`: of all close pairs, the few that say who is joined to whom."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from chunkdist.engine.closest import NOBODY
from chunkdist.engine.reducers import SearchReducer, Wanted
from chunkdist.engine.tile import Meeting, Tile
from chunkdist.engine.tilings import Cutoffs
from chunkdist.kernels.prepared import Pairs
from chunkdist.loops.components import are_apart, join, keep_nearest, roots
from chunkdist.rows.records import Records

CORE = "core"
"""The key that says whether a row has enough close rows to extend a cluster."""


class Forest:
    """Core nodes in joined sets, and for each other node its nearest core node."""

    def __init__(self, nodes: int) -> None:
        self.parents = np.arange(nodes)
        self.least, self.nearest = np.full(nodes, np.inf), np.full(nodes, NOBODY)

    def add(self, edges: Records, i_is_core: np.ndarray, j_is_core: np.ndarray) -> np.ndarray:
        """Says which of the pairs changed anything."""
        i, j, scores = edges["i"], edges["j"], edges["score"]
        if i_is_core.all() and j_is_core.all():
            return join(self.parents, i, j)
        changed = np.zeros(len(i), bool)
        at = np.flatnonzero(i_is_core & j_is_core)
        changed[at] = join(self.parents, i[at], j[at])
        at = np.flatnonzero(i_is_core != j_is_core)
        border, core = np.where(i_is_core[at], [j[at], i[at]], [i[at], j[at]])
        changed[at] = keep_nearest(self.least, self.nearest, border, core, scores[at])
        return changed

    def clusters(self, is_core: np.ndarray) -> np.ndarray:
        """Numbered in the order of their first nodes, and −1 for a node that is in none."""
        own, numbers = roots(self.parents), np.full(len(is_core), -1)
        members = np.flatnonzero(is_core | (self.nearest < NOBODY))
        numbers[members] = pd.factorize(
            own[np.where(is_core[members], members, self.nearest[members])]
        )[0]
        return numbers


@dataclass
class Linked:
    forest: Forest
    """Its nodes are the rows, and after them the columns."""
    row_shift: int
    column_shift: int
    links: list[Records]

    def nodes(self, batches: Meeting, i: np.ndarray, j: np.ndarray) -> Pairs:
        return batches.x.positions[i] + self.row_shift, batches.y.positions[j] + self.column_shift


@dataclass(frozen=True)
class Links(SearchReducer[Linked]):
    """Pairs within `limit` that make the same clusters as all of those would, in any order."""

    limit: float

    ranks_pairs = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(None, self.limit)

    def start(self, rows: range, columns: range) -> Linked:
        forest = Forest(len(rows) + len(columns))
        return Linked(forest, -rows.start, len(rows) - columns.start, [Records.edges()])

    def cutoffs(self, state: Linked, batches: Meeting) -> Cutoffs | None:
        def are_of_use(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            return are_apart(state.forest.parents, *state.nodes(batches, i, j))

        cutoffs = super().cutoffs(state, batches)
        return cutoffs and cutoffs._replace(are_of_use=are_of_use)

    def update(self, state: Linked, tile: Tile) -> None:
        (i, j, scores) = tile.pairs_within(self.limit)
        x = tile.batches.x
        y = tile.batches.y
        nodes = Records.edges(*state.nodes(tile.batches, i, j), scores)
        kept = np.flatnonzero(state.forest.add(nodes, x.keys[CORE][i, 0], y.keys[CORE][j, 0]))
        if len(kept):
            state.links.append(
                Records.edges(x.positions[i[kept]], y.positions[j[kept]], scores[kept])
            )

    def collect(self, state: Linked) -> Records:
        return Records.join(state.links)

    def merge(self, a: Records, b: Records) -> Records:
        return Records.join([a, b])
