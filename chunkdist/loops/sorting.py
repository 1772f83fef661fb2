"""Sorting by several keys, faster than `np.lexsort`."""

import numpy as np

from chunkdist.loops.jit import jit

SHORT_RUN = 48


@jit
def in_order_of(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort of whole numbers below `count`, and where each number's run starts."""
    starts = np.zeros(count + 1, np.int64)
    order = np.empty(len(keys), np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    places = starts.copy()
    for n in range(len(keys)):
        order[places[keys[n]]] = n
        places[keys[n]] += 1
    return order, starts


@jit
def ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """Each key's place, from 0, within its run of equal keys."""
    ranks = np.zeros(len(keys), np.int64)
    for n in range(1, len(keys)):
        ranks[n] = (ranks[n - 1] + 1) * (keys[n] == keys[n - 1])
    return ranks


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
                tied = order[start:end].copy()
                for n, at in enumerate(np.argsort(j[tied], kind="mergesort")):
                    order[start + n] = tied[at]
            start = end
