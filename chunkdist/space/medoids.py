"""`Medoids`: k rows of each group, and the swaps that bring them closer to the rest."""

import numpy as np
import pandas as pd

from chunkdist.engine.closest import NearestK
from chunkdist.engine.swaps import GROUP, STATE, BestSwap
from chunkdist.space.rounds import search_some
from chunkdist.space.space import Space

KNOWN = 3  # Medoids that a row knows, so that it still has two after a swap.
SHORTLIST = 12  # Candidates of a group that a round tries.
RESOLUTION = 1e-11  # Of a group's total. Sums that were added in another order then tie.


class Medoids:
    """Each group's medoids by slot, and each row's nearest ones."""

    def __init__(self, space: Space, groups: np.ndarray, rows: np.ndarray) -> None:
        """Start from `rows`, of shape (groups, k), which has −1 where a group has fewer."""
        self.space, self.groups, self.rows = space, groups, rows
        self._find_nearest()

    def _find_nearest(self) -> None:
        count, has_medoid = len(self.groups), self.rows >= 0
        self.slot_of = np.full(count, -1)
        self.slot_of[self.rows[has_medoid]] = np.nonzero(has_medoid)[1]
        medoids = np.flatnonzero(self.slot_of >= 0)
        found = search_some(self.space, NearestK(KNOWN, np.inf), None, medoids)
        self.slots, self.distances = np.full((KNOWN, count), -1), np.full((KNOWN, count), np.inf)
        at = found.ranks, found["i"]
        self.slots[at], self.distances[at] = self.slot_of[found["j"]], found["score"]

    def _by_medoid(self, values: np.ndarray) -> np.ndarray:
        """The sums of each medoid's rows. Rows that have none do not count."""
        bins = np.where(
            self.distances[0] < np.inf, self.groups * self.rows.shape[1] + self.slots[0], -1
        )
        return np.bincount(bins + 1, values, self.rows.size + 1)[1:].reshape(self.rows.shape)

    @np.errstate(invalid="ignore")
    def improve(self, candidates: np.ndarray) -> int:
        """Swap in those of the best candidates that lower the total, and say how many did."""
        if not len(candidates):
            return 0
        first, second = self.distances[:2]
        fallback = np.where(second < np.inf, second, first)
        states = np.c_[self.slots[0], first, np.where(first < np.inf, second, np.nan), fallback]
        reducer, keys = (
            BestSwap(self._by_medoid(fallback - first)),
            {STATE: states, GROUP: self.groups},
        )
        found = search_some(self.space, reducer, candidates, None, keys)
        units = np.abs(self._by_medoid(first).sum(axis=1)) * RESOLUTION + np.finfo(float).tiny
        table = pd.DataFrame({"row": found["i"], "group": self.groups[found["i"]]})
        table["change"] = np.rint(found["change"] / units[table["group"]])
        table = table[table["change"] < 0].sort_values(["change", "row"])
        turns = np.full(len(self.groups), SHORTLIST)
        turns[table["row"]] = table.groupby("group").cumcount()
        if not len(shortlist := np.flatnonzero(turns < SHORTLIST)):
            return 0
        found = search_some(self.space, NearestK(SHORTLIST, np.inf), None, shortlist)
        distances = np.full((turns[shortlist].max() + 1, len(turns)), np.inf)
        distances[turns[found["j"]], found["i"]] = found["score"]
        swaps = sum(
            self._swap(shortlist[turns[shortlist] == turn], own, units)
            for turn, own in enumerate(distances)
        )
        if swaps:
            self._find_nearest()
        return swaps

    def _swap(self, candidates: np.ndarray, distances: np.ndarray, units: np.ndarray) -> int:
        """Try one candidate of each of some groups, given each row's distance to its group's.

        A row may have lost sight of a medoid by now. That can only hide a gain.
        """
        first, second = self.distances[:2]
        groups, if_kept = self.groups[candidates], np.minimum(distances, first)
        changes = self._by_medoid(np.minimum(distances, second) - if_kept)[groups]
        changes += self._by_medoid(if_kept - first)[groups].sum(axis=1, keepdims=True)
        changes = np.rint(changes / units[groups, None])
        at = np.flatnonzero(changes.min(axis=1) < 0)
        if len(at):
            slots = np.full(len(self.rows) + 1, -2)
            slots[groups[at]] = changes[at].argmin(axis=1)
            self.rows[groups[at], slots[groups[at]]] = candidates[at]
            self._replace(slots[self.groups], distances)
        return len(at)

    def _replace(self, slots: np.ndarray, distances: np.ndarray) -> None:
        """Give each row a new medoid in a slot, unless that is negative."""
        is_lost = self.slots == slots
        at = np.flatnonzero(is_lost.any(axis=0) | ((distances < self.distances[-1]) & (slots >= 0)))
        known = np.vstack([np.where(is_lost[:, at], np.inf, self.distances[:, at]), distances[at]])
        order = np.argsort(known, axis=0, kind="stable")[:KNOWN]
        self.distances[:, at] = np.take_along_axis(known, order, 0)
        self.slots[:, at] = np.take_along_axis(np.vstack([self.slots[:, at], slots[at]]), order, 0)
