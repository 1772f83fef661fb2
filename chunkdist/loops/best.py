"""Keep each row's k least scores in order, with ties by position."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import count_bits, jit, jit_helper, lowest_bit, prefetch, unsigned
from chunkdist.loops.lanes import LANES, at_most, load
from chunkdist.loops.select import Allowed, is_allowed, list_between
from chunkdist.loops.sorting import (
    in_order_of,
    is_before,
    likely_cutoff,
    room_to_guess,
    sort_run,
)

NOBODY = np.iinfo(np.int64).max


class Best(NamedTuple):
    """For each row, the k least (score, position) pairs so far, with the least first.

    Empty places have the greatest score that is wanted, and the position `NOBODY`.
    """

    scores: np.ndarray
    positions: np.ndarray


@jit_helper
def _merge(
    best: Best,
    i: int,
    order: np.ndarray,
    scores: np.ndarray,
    positions: np.ndarray,
    work: np.ndarray,
) -> None:
    """Offer row i the entries with the indexes in `order`, none of which is beyond its last."""
    sort_run(order, scores, positions, work)
    own_scores, own_positions, k = best.scores[i], best.positions[i], best.scores.shape[1]
    if own_positions[0] == NOBODY:
        for n in range(min(k, len(order))):
            own_scores[n], own_positions[n] = (
                scores[unsigned(order[n])],
                positions[unsigned(order[n])],
            )
        return
    # From the end, so that it works in place. What would lie past the end is dropped.
    kept = k
    for new in range(min(k, len(order)) - 1, -1, -1):
        score, position = scores[unsigned(order[new])], positions[unsigned(order[new])]
        for old in range(kept - 1, -1, -1):
            if not is_before(score, position, own_scores[old], own_positions[old]):
                break
            kept = old
            if old + new + 1 < k:
                own_scores[old + new + 1] = own_scores[old]
                own_positions[old + new + 1] = own_positions[old]
        if kept + new < k:
            own_scores[kept + new], own_positions[kept + new] = score, position


@jit
def offer_pairs(best: Best, i: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> None:
    """Offer each (score, position) to its row i."""
    runs = 1
    for n in range(1, len(i)):
        runs += i[n] != i[n - 1]
    # A merge moves up to k entries, so a row's offers had better come together.
    is_scattered = runs * min(best.scores.shape[1], 8) > 2 * len(i)
    order = in_order_of(i, len(best.scores))[0] if is_scattered else np.arange(len(i))
    work, n = np.empty(0, np.int64), 0
    while n < len(i):
        row, start, stop = i[order[n]], n, n
        soon = i[order[min(n + 2 * best.scores.shape[1] + 4, len(i) - 1)]]
        for end in (soon, soon + 1):
            prefetch(best.scores, end)
            prefetch(best.positions, end)
        while n < len(i) and i[unsigned(order[n])] == row:
            order[stop] = order[n]
            stop, n = stop + (scores[unsigned(order[n])] <= best.scores[row, -1]), n + 1
        if 5 * (stop - start) > len(work):
            work = np.empty(10 * (stop - start), np.int64)
        if stop > start:
            _merge(best, row, order[start:stop], scores, positions, work)


@jit
def offer_tile(
    best: Best, tile: np.ndarray, corner: tuple[int, int], allowed: Allowed, positions: np.ndarray
) -> None:
    """Offer a tile's scores to its rows. It has NaN after its columns, up to a whole vector.

    `corner` is where the tile starts in its two batches, which all the rest is about.
    """
    (top, left), k, width = corner, best.scores.shape[1], tile.shape[1]
    order, work = np.empty(width, np.int64), np.empty(5 * width, np.int64)
    groups, positions = np.empty(room_to_guess(k + 1), tile.dtype), positions[left:]
    wanted = k + (len(allowed.x_ids) > 0)
    for i in range(top, top + len(tile)):
        row, low, high, passing = tile[i - top], np.nan, best.scores[i, -1], 0
        for start in range(0, width, LANES):
            passing += count_bits(at_most(load(row, start), high))
        if passing > k + k // 2 + 4:
            high = min(high, likely_cutoff(row, 0, width, wanted, groups))
        while passing and not high <= low:
            count = list_between(row, low, high, allowed, i, left, order)
            if count:
                _merge(best, i, order[:count], row, positions, work)
            low, high = high, best.scores[i, -1]


@jit
def offer_to_columns(
    best: Best, tile: np.ndarray, corner: tuple[int, int], allowed: Allowed, positions: np.ndarray
) -> None:
    """Offer the same tile to its columns. `best` is theirs, and `positions` are the rows'."""
    (top, left), width = corner, tile.shape[1]
    cutoffs, one = np.full(width, np.nan, tile.dtype), np.empty(1, np.int64)
    for at in range(min(width, len(best.scores) - left)):
        cutoffs[at] = best.scores[left + at, -1]
    for i in range(top, top + len(tile)):
        row, own = tile[i - top], positions[i : i + 1]
        for start in range(0, width, LANES):
            bits = at_most(load(row, start), load(cutoffs, start))
            while bits:
                at, one[0] = start + lowest_bit(bits), 0
                bits &= bits - unsigned(1)
                if is_allowed(allowed, i, left + at):
                    _merge(best, left + at, one, row[at:], own, one)
                    cutoffs[at] = best.scores[left + at, -1]
