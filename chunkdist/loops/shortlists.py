"""The k least scores of each row, for a k so large that a heap would be slow.

Each row appends what passes its cutoff to a list, in order of position. When a list is full, one
selection cuts it back to k and lowers the cutoff.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit
from chunkdist.loops.select import Allowed, is_excluded


class Shortlists(NamedTuple):
    """A list of candidates for each row, and its cutoff."""

    scores: np.ndarray
    """The scores, which are infinite after each row's last entry."""
    positions: np.ndarray
    counts: np.ndarray
    cutoffs: np.ndarray

    @classmethod
    def empty(cls, rows: int, room: int, limit: float) -> "Shortlists":
        scores, positions = np.full((rows, room), np.inf), np.empty((rows, room), np.int64)
        return cls(scores, positions, np.zeros(rows, np.int64), np.full(rows, limit))

    def of_rows(self, rows: slice) -> "Shortlists":
        return Shortlists(*(each[rows] for each in self))

    def cut_back(self, k: int) -> None:
        if (longest := self.counts.max(initial=0)) > k:
            _cut_back(self, np.partition(self.scores[:, :longest], k - 1)[:, k - 1].copy(), k)

    def in_order(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions and scores of row after row, least first, once the lists are cut back."""
        return _in_order(self, np.argsort(self.scores[:, :k]))


@jit
def append_tile(
    lists: Shortlists, tile: np.ndarray, corner: tuple[int, int], allowed: Allowed, first: int
) -> None:
    """Append a tile to the lists of its rows. `first` is the position of its batch's column 0."""
    top, left = corner
    for row in range(len(tile)):
        i, count, cutoff = top + row, lists.counts[row], lists.cutoffs[row]
        values, scores, positions = tile[row], lists.scores[row], lists.positions[row]
        for j in range(max(allowed.first[i], left), min(allowed.stop[i], left + len(values))):
            scores[count], positions[count] = values[j - left], first + j
            count += (values[j - left] <= cutoff) & (not is_excluded(allowed, i, j))
        scores[count], lists.counts[row] = np.inf, count


@jit
def _cut_back(lists: Shortlists, kth: np.ndarray, k: int) -> None:
    for row in range(len(kth)):
        count, scores, positions = lists.counts[row], lists.scores[row], lists.positions[row]
        if count <= k:
            continue
        ties_wanted, kept = k, 0
        for n in range(count):
            ties_wanted -= scores[n] < kth[row]
        for n in range(count):
            score = scores[n]
            scores[kept], positions[kept] = score, positions[n]
            is_wanted_tie = (score == kth[row]) & (ties_wanted > 0)
            kept += (score < kth[row]) | is_wanted_tie
            ties_wanted -= is_wanted_tie
        scores[k:count], lists.counts[row] = np.inf, k
        lists.cutoffs[row] = np.nextafter(kth[row], -np.inf)  # Later ties lose by position.


@jit
def _in_order(lists: Shortlists, orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total, at = lists.counts.sum(), 0
    all_positions, all_scores = np.empty(total, np.int64), np.empty(total)
    for row in range(len(orders)):
        order, scores, positions, start = orders[row], lists.scores[row], lists.positions[row], 0
        for stop in range(1, len(order) + 1):
            if stop == len(order) or scores[order[stop]] != scores[order[start]]:
                if stop > start + 1:
                    order[start:stop].sort()
                start = stop
        for n in range(lists.counts[row]):
            all_positions[at], all_scores[at] = positions[order[n]], scores[order[n]]
            at += 1
    return all_positions, all_scores
