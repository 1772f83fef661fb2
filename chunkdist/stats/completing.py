"""Fill a row's gaps with what its other features predict."""

import numpy as np

from chunkdist.loops.jit import jit_sums


@jit_sums
def complete(rows: np.ndarray, inverse: np.ndarray) -> None:
    """Fill centred rows so that their Mahalanobis distances are the least, given this inverse.

    That is the distance of the features that a row has. It takes a solve of the size of its gaps.
    """
    size = len(inverse)
    gaps, factor, solved = np.empty(size, np.int64), np.empty((size, size)), np.empty(size)
    for row in rows:
        count = 0
        for n in range(size):
            if not np.isfinite(row[n]):
                gaps[count], row[n], count = n, 0.0, count + 1
        for a in range(count):  # Cholesky's factor, and the solve forwards.
            for b in range(a + 1):
                rest = inverse[gaps[a], gaps[b]]
                for n in range(b):
                    rest -= factor[a, n] * factor[b, n]
                factor[a, b] = rest / factor[b, b] if b < a else np.sqrt(rest)
            rest = 0.0
            for n in range(size):
                rest -= inverse[gaps[a], n] * row[n]
            for n in range(a):
                rest -= factor[a, n] * solved[n]
            solved[a] = rest / factor[a, a]
        for a in range(count - 1, -1, -1):
            for n in range(a + 1, count):
                solved[a] -= factor[n, a] * solved[n]
            row[gaps[a]] = solved[a] = solved[a] / factor[a, a]
