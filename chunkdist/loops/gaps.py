"""Sums over the features that another row has, in a time that follows its gaps."""

import numpy as np

from chunkdist.loops.jit import jit, unsigned
from chunkdist.loops.lanes import LANES, at_most, filled, load, store

SQUARE, WEIGHT = 0, 2
"""The terms that a subtraction must not cancel."""
COLUMNS = 8 * LANES  # Whose terms stay in cache while all rows go by.


@jit
def few_features(is_present: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's gaps, or if they are most, its values: where they start, they, and which it is."""
    (rows, size), count = is_present.shape, 0
    starts, features = np.zeros(rows + 1, np.int64), np.empty(rows * (size // 2 + 1), np.int32)
    are_values = np.empty(rows, np.bool_)
    for i in range(rows):
        are_values[i] = 2 * is_present[i].sum() < size
        for k in range(size):
            features[count] = k
            count += is_present[i, k] == are_values[i]
        starts[i + 1] = count
    return starts, features[:count].copy(), are_values


@jit
def sums_where_present(
    terms: np.ndarray,
    totals: np.ndarray,
    few: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """``out[:, i] = terms[:, is_present[i]].sum(axis=1)``, or NaN where too much of one cancelled.

    For a row with few gaps, it is `totals` less the terms of those. The last axis of `terms` and of
    `totals` has room for a whole last vector. `out` may lack the last terms.
    """
    (starts, features, are_values), (_, rows, columns), step = few, out.shape, terms.shape[2]
    last = np.empty(LANES)
    for term in range(len(out)):
        own, whole, plane = terms[term], totals[term], out[term]
        is_count = term == WEIGHT == len(totals) - 1  # Whole numbers are exact.
        is_checked = term in (SQUARE, WEIGHT) and not is_count
        for left in range(0, columns, COLUMNS):
            for i in range(rows):
                for j in range(left, min(left + COLUMNS, columns), LANES):
                    sums = filled(own, 0)
                    for n in range(starts[i], starts[i + 1]):
                        sums = sums + load(own, features[unsigned(n)] * step + j)
                    is_sound = True
                    if not are_values[i]:
                        sums = load(whole, j) - sums
                        is_sound = (
                            not is_checked or at_most(load(whole, j), sums * 8) == 2**LANES - 1
                        )
                    if is_sound and j + LANES <= columns:
                        store(plane, i * columns + j, sums)
                        continue
                    store(last, 0, sums)
                    for lane in range(min(LANES, columns - j)):
                        is_lost = not (is_sound or 8 * last[lane] >= whole[j + lane])
                        plane[i, j + lane] = np.nan if is_lost else last[lane]
