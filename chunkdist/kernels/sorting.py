"""Sorting by several keys, faster than `np.lexsort`."""

import numpy as np

from chunkdist.kernels.jit import jit
from chunkdist.kernels.tree import in_order_of

SHORT_RUN = 48


def edge_order(i: np.ndarray, scores: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The order of i, then score, then j."""
    if not len(i):
        return np.empty(0, np.int64)
    least, count = i.min(), int(i.max() - i.min()) + 1
    if count > 16 * len(i):
        return np.lexsort((j, scores, i))
    order, starts = in_order_of(i - least, count)
    scores = scores.astype(float, copy=False)
    for run in np.flatnonzero(np.diff(starts) > SHORT_RUN):  # NumPy sorts on vectors.
        own = order[starts[run] : starts[run + 1]]
        own[:] = own[np.argsort(scores[own])]
    _finish_runs(order, starts, scores, j)
    return order


@jit
def _finish_runs(order: np.ndarray, starts: np.ndarray, scores: np.ndarray, j: np.ndarray) -> None:
    """Sort each run by score, which takes one look if it is sorted; then its ties by j."""
    for run in range(len(starts) - 1):
        start, stop = starts[run], starts[run + 1]
        for n in range(start + 1, stop):
            moved, at = order[n], n
            while at > start and scores[order[at - 1]] > scores[moved]:
                order[at], at = order[at - 1], at - 1
            order[at] = moved
        while start < stop:
            end = start + 1
            while end < stop and scores[order[end]] == scores[order[start]]:
                end += 1
            if end > start + 1:
                tied = order[start:end]
                order[start:end] = tied[np.argsort(j[tied], kind="mergesort")]
            start = end
