"""Mahalanobis distances within many small groups at once, where Python would be most of the time.

It takes only ordinary groups, whose features all vary and are independent. `Gaussian` is for the
rest, and would give the same for these.
"""

import numpy as np

from chunkdist.loops.jit import jit, jit_sums
from chunkdist.stats.whitening import add_columns, rounding_noise


@jit_sums
def _complete_rows(values: np.ndarray) -> np.ndarray:
    complete, count = np.empty(values.shape), 0
    for row in values:
        gaps = 0
        for k in range(len(row)):
            complete[count, k] = row[k]
            gaps += not abs(row[k]) < np.inf
        count += gaps == 0
    return complete[:count]


@jit_sums
def _centre(rows: np.ndarray) -> np.ndarray:
    """Take the mean out of the rows, and return it."""
    mean = rows.sum(axis=0) / len(rows)
    for row in rows:
        row -= mean
    return mean


@jit_sums
def _whitening(centred: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The whitening matrix of one group; empty unless its rows are ordinary."""
    size = len(mean)
    products, matrix = np.zeros((size, size)), np.zeros((size, size))
    for row in centred:
        for a in range(size):
            for b in range(a + 1):
                products[a, b] += row[a] * row[b]
    lengths, is_kept = np.sqrt(np.diag(products)), np.zeros(size, np.bool_)
    scale = np.sqrt(len(centred) - 1) / lengths
    if not ((lengths > 1e-100) & (lengths < 1e100) & (np.abs(mean) * scale < 1e12)).all():
        return matrix[:0]
    correlation = products / np.outer(lengths, lengths)
    noise = rounding_noise(precision, mean * scale)
    add_columns(correlation, noise, ~is_kept, 0, size, matrix, is_kept)
    return matrix * scale if is_kept.all() else matrix[:0]


@jit_sums
def distances_in_groups(
    values: np.ndarray,
    starts: np.ndarray,
    reference: np.ndarray,
    firsts: np.ndarray,
    stops: np.ndarray,
    precision: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows `starts[n]` to `starts[n + 1]` against `reference[firsts[n] : stops[n]]`, for each n.

    Also returns how many rows each group's fit rests on, or 0 if it is not ordinary.
    """
    size = values.shape[1]
    distances = np.full(len(values), np.nan)
    counts = np.zeros(len(firsts))
    gaps = np.empty(size)
    for group in range(len(firsts)):
        rows = _complete_rows(reference[firsts[group] : stops[group]])
        some = np.sort(rows[: 2 * size + 4, 0])
        if np.count_nonzero(some[1:] != some[:-1]) < size + 1:  # Too few rows may differ.
            continue
        origin, offset = _centre(rows), _centre(rows)  # The second finds what rounding left.
        matrix = _whitening(rows, origin, precision)
        counts[group] = len(rows) * (len(matrix) > 0)
        for i in range(starts[group], starts[group + 1] if len(matrix) else 0):
            square = 0.0
            for k in range(size):
                gaps[k] = _deviation(values[i, k], origin[k], offset[k])
            for a in range(size):
                whitened = 0.0
                for b in range(a + 1):
                    whitened += matrix[a, b] * gaps[b]
                square += whitened * whitened
            distances[i] = np.sqrt(square)
            if not square < np.inf and np.isfinite(values[i]).all():
                counts[group] = 0
            elif not square < np.inf:
                distances[i] = np.nan
    return distances, counts


@jit
def _deviation(value: float, origin: float, offset: float) -> float:
    return (value - origin) - offset  # Apart, so that no sum's freedom reorders it.
