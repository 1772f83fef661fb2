"""The spanning forest of least weight, by Borůvka's rounds on lists of each row's neighbours.

A round joins every component to its nearest. Most find that in their rows' lists. A row searches
again, outside its component, only if its list ends before the component's lightest exit.
"""

from functools import partial

import numpy as np

from chunkdist.engine.closest import NearestK
from chunkdist.loops.components import join, roots
from chunkdist.loops.exits import Exits, Lists, find_exits, raise_to_floors
from chunkdist.rows.records import Records
from chunkdist.rows.rows import COMPONENT, HANDICAP, Rows
from chunkdist.runtime.budget import require_memory
from chunkdist.space.rounds import counting, search_some
from chunkdist.space.space import Space

ROW_BYTES, ENTRY_BYTES = 104, 12  # That the calling process holds, for a row and in its list.
SPARE_ENTRIES, SPARE_IN_A_TREE = 15, 6  # Beyond the neighbours that give a row its floor.
FEW_FEATURES = 6  # Up to here, a second search for a row costs little.


def spanning_forest(space: Space, floor_neighbor: int = 0) -> Records:
    """The forest's edges, in no order.

    With a `floor_neighbor` of m, an edge is no lower than the distance from either of its rows to
    their m-th neighbour. A row that has fewer gets no edges.
    """
    count = len(space.x.rows)
    require_memory(count * (ROW_BYTES + ENTRY_BYTES), f"A tree of {count:,} rows", "Use fewer.")
    is_flat = space.settings.size <= FEW_FEATURES and space.kernel.geometry() is not None
    wanted = floor_neighbor + (SPARE_IN_A_TREE if is_flat else SPARE_ENTRIES)
    affordable = (space.sizes.budget.memory * 2 // 3 // count - ROW_BYTES) // ENTRY_BYTES
    width = max(1, min(wanted, max(affordable, 2), count - 1))
    space = space.leaving(count * (ROW_BYTES + ENTRY_BYTES * width))
    forest = _Forest(space, width, floor_neighbor, is_short_of_memory=affordable < wanted)
    with counting(space, "Joining", count) as reach:
        while forest.is_sure_of_many() or forest.search_again(is_flat):
            forest.join_sure_exits()
            reach(count * (1 - np.log(1 + len(forest.open)) / np.log(1 + count)))
    return Records.join([Records.edges(), *forest.edges])


def _as_lists(width: int, floor_neighbor: int, edges: Records, queries: Rows) -> Records:
    """Each row's first `width` edges and its floor, which are infinite where it has too few."""
    at, ranks, rows = edges["i"] - queries.positions.start, edges.ranks, len(queries)
    shape = rows, max(width, floor_neighbor)
    if len(edges) == shape[0] * shape[1]:
        partners, heights = edges["j"].reshape(shape), edges["score"].reshape(shape)
    else:
        partners, heights = np.zeros(shape, np.int32), np.full(shape, np.inf)
        partners[at, ranks], heights[at, ranks] = edges["j"], edges["score"]
    return Records.for_each(
        queries.positions,
        partners=partners[:, :width].astype(np.int32),
        heights=np.ascontiguousarray(heights[:, :width]),
        floor=heights[:, floor_neighbor - 1].copy(),
    )


class _Forest:
    """The components so far, each under its least row, and what is known of their exits."""

    def __init__(
        self, space: Space, width: int, floor_neighbor: int, is_short_of_memory: bool
    ) -> None:
        count, self.space, self.width = len(space.x.rows), space, width
        self.components, self.edges = np.arange(count), list[Records]()
        self.is_short_of_memory = is_short_of_memory
        self.open = np.arange(count)
        """The components that may yet have an exit."""
        self.lists = Lists(
            np.zeros((count, width), np.int32),
            np.full((count, width), np.inf),
            np.full(count, np.inf),
            np.zeros(count, np.int32),
        )
        ends = np.empty((2, count), np.int32)
        self.exits = Exits(np.empty(count), ends[0], ends[1], np.empty(count))
        self.keys, self.floors = {COMPONENT: self.components}, None
        if floor_neighbor:
            self.keys[HANDICAP] = np.tile([np.inf, 1.0], (count, 1))
            self.floors = self.keys[HANDICAP][:, 0]
        last_step = partial(_as_lists, width, floor_neighbor)
        space.search(NearestK(max(width, floor_neighbor), np.inf, last_step)).each(self._take_first)
        if self.floors is not None:
            raise_to_floors(self.lists, np.ascontiguousarray(self.floors))
        self._find_exits()

    def _take_first(self, found: Records) -> None:
        self._take(found)
        if self.floors is not None:
            self.floors[found["i"]] = found["floor"]

    def _take(self, found: Records) -> None:
        lists, rows = self.lists, found["i"]
        lists.partners[rows], lists.heights[rows] = found["partners"], found["heights"]
        lists.unseen[rows], lists.first[rows] = found["heights"][:, -1], 0

    def _find_exits(self) -> None:
        find_exits(self.lists, self.components, self.exits)
        own = self.open[self.components[self.open] == self.open]
        self.open = own[np.minimum(self.exits.heights[own], self.exits.unseen[own]) < np.inf]

    def _sure(self) -> np.ndarray:
        """The components whose lightest exit is known."""
        heights = self.exits.heights[self.open]
        return self.open[(heights <= self.exits.unseen[self.open]) & (heights < np.inf)]

    def is_sure_of_many(self) -> bool:
        return 8 * len(self._sure()) > len(self.open)

    def join_sure_exits(self) -> None:
        sure = self._sure()
        edges = Records.edges(self.exits.i[sure], self.exits.j[sure], self.exits.heights[sure])
        self.edges.append(edges.take(join(self.components, edges["i"], edges["j"])))
        roots(self.components)
        self._find_exits()

    def _doubtful_rows(self) -> np.ndarray:
        """The rows that may have a lighter exit. Others will join a group's largest component."""
        sizes = np.bincount(self.components)[self.open]
        by_size = self.open[np.argsort(-sizes, kind="stable")]
        largest = by_size[np.unique(self.space.groups()[by_size], return_index=True)[1]]
        heights = self.exits.heights.copy()
        heights[largest] = -np.inf
        return np.flatnonzero(self.lists.unseen < heights[self.components])

    def search_again(self, is_flat: bool) -> bool:
        """Make sure of the exits. Says whether any are left.

        In few dimensions, a component's closest pair so far spares its other rows most of their
        search. In many it cannot, and whole new lists cost the same and serve later rounds too.
        """
        if is_flat and self.is_short_of_memory and self.lists.partners.shape[1] > 1:
            self._keep_only_first_exits()
        if len(rows := self._doubtful_rows()):
            (self._search_for_exits if is_flat else self._search_for_lists)(rows)
        return len(self._sure()) > 0

    def _keep_only_first_exits(self) -> None:
        """Leave the lists' memory to the searches. By now, few of their edges are exits."""
        lists = self.lists
        for at in range(1, self.width):
            is_first = lists.first == at
            np.copyto(lists.partners[:, 0], lists.partners[:, at], where=is_first)
            np.copyto(lists.heights[:, 0], lists.heights[:, at], where=is_first)
            np.minimum(lists.unseen, lists.heights[:, at], out=lists.unseen, where=lists.first < at)
        lists.first[:] = 0
        self.lists = lists._replace(
            partners=lists.partners[:, :1].copy(), heights=lists.heights[:, :1].copy()
        )
        self._find_exits()

    def _search_for_lists(self, rows: np.ndarray) -> None:
        self.lists.heights[rows] = self.lists.unseen[rows] = np.inf
        reducer = NearestK(self.width, np.inf, partial(_as_lists, self.width, 0))
        self._take(search_some(self.space, reducer, rows, None, self.keys))
        self._find_exits()

    def _search_for_exits(self, rows: np.ndarray) -> None:
        exits, unseen = self.exits, self.lists.unseen
        closest = NearestK(1, np.inf, is_per_component=True)
        found = search_some(self.space, closest, rows, None, self.keys)
        own = self.components[found["i"]]
        np.minimum.at(exits.heights, own, found["score"])
        at = np.flatnonzero(found["score"] == exits.heights[own])
        at = at[np.unique(own[at], return_index=True)[1]]
        exits.i[own[at]], exits.j[own[at]] = found["i"][at], found["j"][at]
        own = self.components[rows]
        exits.unseen[own] = exits.heights[own]
        unseen[rows] = np.maximum(unseen[rows], exits.heights[own])
