"""`Matching`: closest pairs first, in rounds on lists of each row's nearest free partners.

Two free rows that are each other's nearest would be matched in any order, so a round matches all
such pairs that the lists show. Rows whose lists have run out then search the free rows again.
"""

import numpy as np
import pandas as pd

from chunkdist.engine.closest import NearestK
from chunkdist.loops.matching import Lists, Nodes, match_mutual
from chunkdist.rows.copies import row_hashes
from chunkdist.rows.records import Records
from chunkdist.space.rounds import counting, search_some
from chunkdist.space.space import Space

SHORT_LIST, FEW_ENTRIES = 8, 2**16


def closest_first(space: Space, limit: float) -> Records:
    """The matched pairs as edges, in order. Within one input, each has i < j."""
    matching = _Matching(space, limit)
    leader, follower = matching.sides[0], matching.sides[-1]
    if len(follower.node_of) < len(leader.node_of):
        leader, follower = follower, leader
    free = total = matching.free_rows(leader)
    k, entries = SHORT_LIST, SHORT_LIST * total
    with counting(space, "Matching", total) as reach:
        while free:
            searched = matching.search(leader, k, entries, is_leader=True)
            if follower is not leader:
                most = max(searched, k) * min(k, len(matching.free_nodes(leader)))
                matching.search(follower, k, most, is_leader=False)
            matching.settle()
            before, free = free, matching.free_rows(leader)
            reach(total - free)
            # Where all want the same few, a round settles only k. Longer lists for fewer rows
            # then settle more for the same work.
            entries = max(2 * total, FEW_ENTRIES)
            nodes = min(len(matching.free_nodes(side)) for side in matching.sides)
            if 4 * (before - free) < min(before, entries // k):
                k = min(2 * k, max(int(entries**0.5), entries // max(nodes, 1)))
            elif before - free > 4 * k:
                k = max(k // 2, SHORT_LIST)
    return Records.join(matching.pairs).in_order()


class _Side:
    """An input as the queries of a space, with its identical rows as one node each."""

    def __init__(self, space: Space, first_node: int) -> None:
        hashes = space.map_rows(row_hashes, "Reading").gather()["hash"]
        numbers, distinct = pd.factorize(hashes.astype(object))
        self.space, self.node_of = space, first_node + numbers
        self.nodes = np.arange(first_node, first_node + len(distinct))


class _Matching:
    """The pairs so far, the rows that are still free, and their lists."""

    def __init__(self, space: Space, limit: float) -> None:
        self.limit, self.sides = limit, [_Side(space, 0)]
        if not space.is_self:
            self.sides.append(_Side(space.swapped(), len(self.sides[0].nodes)))
        rows = np.concatenate([np.argsort(side.node_of, kind="stable") for side in self.sides])
        sizes = np.bincount(np.concatenate([side.node_of for side in self.sides]))
        stops = np.cumsum(sizes)
        self.nodes = Nodes(rows, stops - sizes, stops, np.full(len(sizes), -np.inf), 0 * stops)
        self.is_in_doubt = np.ones(len(sizes), bool)
        self.entries = search_some(space, NearestK(1, limit), rows[:0], rows[:0], with_details=True)
        """The lists, as edges between nodes."""
        self.pairs = [self.entries]

    def free_nodes(self, side: _Side) -> np.ndarray:
        return side.nodes[self.nodes.next[side.nodes] < self.nodes.stop[side.nodes]]

    def free_rows(self, side: _Side) -> int:
        return int((self.nodes.stop[side.nodes] - self.nodes.next[side.nodes]).sum())

    def _first_rows(self, nodes: np.ndarray) -> np.ndarray:
        return np.sort(self.nodes.rows[self.nodes.next[nodes]])

    def search(self, side: _Side, k: int, entries: int, is_leader: bool) -> int:
        """Make about so many entries of lists, first for those high on other lists. Counts them.

        Only the leader's nodes all need lists. A follower needs none until a list names it.
        """
        partners = self.sides[0 if side is self.sides[-1] else -1]
        free_partners = self.free_nodes(partners)
        k = max(1, min(k, len(free_partners)))
        ranks = np.full(len(self.is_in_doubt), np.inf)
        np.minimum.at(ranks, self.entries["j"], self.entries.ranks.astype(float))
        own = self.free_nodes(side)
        own = own[self.is_in_doubt[own] & (is_leader | (ranks[own] < np.inf))]
        if len(own) > (most := max(entries // k, 1)):
            own = own[np.lexsort((self.nodes.last_scores[own], ranks[own]))[:most]]
        if not len(own):
            return 0
        rows, columns = self._first_rows(own), self._first_rows(free_partners)
        found = search_some(side.space, NearestK(k, self.limit), rows, columns, with_details=True)
        last = found.take(found.ranks == (k - 1 if k < len(columns) else k))
        self.nodes.last_scores[own], self.is_in_doubt[own] = np.inf, False
        self.nodes.last_scores[side.node_of[last["i"]]] = last["score"]
        self.nodes.last_rows[side.node_of[last["i"]]] = last["j"]
        found = found.renumbered(i=side.node_of.take, j=partners.node_of.take)
        others = self.entries.take(~np.isin(self.entries["i"], own, kind="table"))
        self.entries = Records.join([others, found])
        return len(own)

    def settle(self) -> None:
        """Match all that the lists allow."""
        entries, (starts, stops) = self.entries, np.zeros((2, len(self.is_in_doubt)), np.int64)
        ends = np.flatnonzero(np.diff(entries["i"], prepend=-1, append=-1))
        owners = entries["i"][ends[:-1]]
        starts[owners], stops[owners] = ends[:-1], ends[1:]
        found = np.empty((len(self.nodes.rows) // 2, 3), np.int64)
        lists = Lists(starts, stops, entries["j"], entries["score"])
        count, self.is_in_doubt = match_mutual(self.nodes, lists, found)
        own, theirs, at = found[:count].T
        is_turned = entries["i"][at] >= len(self.sides[0].nodes) if self.sides[1:] else own > theirs
        i, j = np.where(is_turned, [theirs, own], [own, theirs])
        self.pairs.append(entries.take(at).with_arrays(i=i, j=j))
        is_free = self.nodes.next < self.nodes.stop
        self.entries = entries.take(is_free[entries["i"]] & is_free[entries["j"]])
