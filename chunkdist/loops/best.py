"""Keep each row's k least scores in order, with ties by position."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import (
    count_bits,
    jit,
    jit_helper,
    jit_inline,
    lowest_bit,
    prefetch,
    unsigned,
)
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


@jit_inline
def _prefetch_row(best: Best, row: int) -> None:
    for end in (row, row + 1):
        prefetch(best.scores, end)
        prefetch(best.positions, end)


@jit_helper
def _take_ordered_runs(
    best: Best, i: np.ndarray, positions: np.ndarray, scores: np.ndarray, rest: np.ndarray
) -> tuple[int, int]:
    """Copy each run of offers that is in order, and its row's first. List the `rest`.

    Gives the number of those, and of their runs.
    """
    k, start, count, runs = best.scores.shape[1], unsigned(0), 0, 0
    one, length = unsigned(1), unsigned(len(i))
    while start < length:
        row, stop, is_in_order = unsigned(i[start]), start + one, True
        _prefetch_row(best, i[min(start + unsigned(6 * k + 16), length - one)])
        while stop < length and unsigned(i[stop]) == row:
            before = stop - one
            is_in_order &= is_before(
                scores[before], positions[before], scores[stop], positions[stop]
            )
            stop += one
        if is_in_order and best.positions[row, 0] == NOBODY:
            for n in range(start, min(stop, start + unsigned(k))):
                if scores[n] <= best.scores[row, n - start]:
                    best.scores[row, n - start], best.positions[row, n - start] = (
                        scores[n],
                        positions[n],
                    )
        else:
            before = count
            for n in range(start, stop):
                rest[unsigned(count)] = n
                count += scores[n] <= best.scores[row, k - 1]
            runs += count > before
        start = stop
    return count, runs


@jit
def offer_pairs(best: Best, i: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> None:
    """Offer each (score, position) to its row i."""
    order, k = np.empty(len(i), np.int64), best.scores.shape[1]
    count, runs = _take_ordered_runs(best, i, positions, scores, order)
    order, work, n = order[:count], np.empty(0, np.int64), 0
    if (
        runs * min(k, 8) > 2 * count
    ):  # A merge moves up to k entries, so a row's offers go together.
        order = order[in_order_of(i[order], len(best.scores))[0]]
    while n < count:
        row, start = i[order[n]], n
        _prefetch_row(best, i[order[min(n + 2 * k + 4, count - 1)]])
        while n < count and i[unsigned(order[n])] == row:
            n += 1
        if 5 * (n - start) > len(work):
            work = np.empty(10 * (n - start), np.int64)
        stop = start
        for at in order[start:n]:  # An earlier run of the row's may have tightened its cutoff.
            order[stop] = at
            stop += scores[unsigned(at)] <= best.scores[row, k - 1]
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
