"""Pick entries out of a tile: those to compute again, and those that may be neighbours."""

from typing import Any

import numpy as np

from chunkdist.kernels.jit import jit


@jit
def outside(
    tile: np.ndarray, x_floor: np.ndarray, y_floor: np.ndarray, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """Where a value is not between its two floors' sum and `ceiling`. A NaN floor is exempt."""
    found = np.empty((2, tile.size + 1), np.int64)
    flags, count = np.empty(tile.shape[1], np.bool_), 0
    for i in range(len(tile)):
        row, own, hits = tile[i], x_floor[i], False
        for j in range(len(row)):
            floor = own + y_floor[j]
            flags[j] = (floor == floor) & (not ((floor < row[j]) & (row[j] < ceiling)))
            hits |= flags[j]
        if hits:
            for j in range(len(row)):
                found[0, count], found[1, count] = i, j
                count += flags[j]
    return found[0, :count], found[1, :count]


@jit
def _replace_largest(heaps: np.ndarray, row: Any, value: float) -> None:
    parent, size = 0, heaps.shape[1]
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += heaps[row, min(child + 1, size - 1)] > heaps[row, child]
        if heaps[row, child] <= value:
            break
        heaps[row, parent], parent = heaps[row, child], child
    heaps[row, parent] = value


Side = tuple[int, np.ndarray, np.ndarray, np.ndarray]


@jit
def sift(
    tile: np.ndarray, x: Side, y: Side, both: bool, pairs: np.ndarray, lows: np.ndarray, count: int
) -> int:
    """Append to `pairs` each entry whose least possible score is within its row's cutoff.

    A side is (first position, error margins, cutoffs, heaps). A row's heap holds the k smallest
    of its scores' upper bounds, and lowers its cutoff; with no columns, the cutoff stays.
    With `both`, each entry also counts for its column. Returns the new count.
    """
    (x0, x_margin, x_cutoff, x_heaps), (y0, y_margin, y_cutoff, y_heaps) = x, y
    flags = np.zeros(-(-tile.shape[1] // 32) * 32, np.uint8)
    words = flags.view(np.uint64)
    for i in range(len(tile)):
        row, own, cutoff = tile[i], x_margin[i], x_cutoff[i]
        # Nearly everything fails, so test on vectors and then skip eight flags at a time.
        if both:
            for j in range(len(row)):
                low = row[j] - (own + y_margin[j])
                flags[j] = (low <= cutoff) | (low <= y_cutoff[j])
        else:
            for j in range(len(row)):
                flags[j] = row[j] - (own + y_margin[j]) <= cutoff
        for word in range(len(words)):
            while words[word]:
                bits = words[word]
                lowest = bits & (~bits + np.uint64(1))
                words[word] = bits ^ lowest
                # The product moves the lowest set byte's number into the top byte.
                at = 8 * word + np.int64((lowest * np.uint64(0x0001020304050607)) >> np.uint64(56))
                margin = own + y_margin[at]
                low, high = row[at] - margin, row[at] + margin
                if low <= x_cutoff[i]:
                    pairs[0, count], pairs[1, count], lows[count] = x0 + i, y0 + at, low
                    count += 1
                    if x_heaps.shape[1] and high < x_cutoff[i]:
                        _replace_largest(x_heaps, i, high)
                        x_cutoff[i] = x_heaps[i, 0]
                if both and low <= y_cutoff[at]:
                    pairs[0, count], pairs[1, count], lows[count] = y0 + at, x0 + i, low
                    count += 1
                    if high < y_cutoff[at]:
                        _replace_largest(y_heaps, at, high)
                        y_cutoff[at] = y_heaps[at, 0]
    return count


@jit
def keep_best(
    scores: np.ndarray, positions: np.ndarray, i: np.ndarray, j: np.ndarray, found: np.ndarray
) -> None:
    """Offer (found, j) to row i's heap of the smallest (score, position) pairs."""
    size = scores.shape[1]
    for n in range(len(i)):
        row, offer, parent = i[n], (found[n], j[n]), 0
        if np.isnan(found[n]) or offer >= (scores[row, 0], positions[row, 0]):
            continue
        while 2 * parent + 1 < size:
            child = 2 * parent + 1
            right = min(child + 1, size - 1)
            left_entry = scores[row, child], positions[row, child]
            child += (scores[row, right], positions[row, right]) > left_entry
            if (scores[row, child], positions[row, child]) <= offer:
                break
            scores[row, parent], positions[row, parent] = scores[row, child], positions[row, child]
            parent = child
        scores[row, parent], positions[row, parent] = offer
