"""Union-find: sets that pairs join. `parents` starts as 0, 1, 2, and a set's root is its least."""

import numpy as np

from chunkdist.loops.jit import jit, jit_inline


@jit_inline
def root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit
def join(parents: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Join the sets of each pair in turn, and say which pairs joined two that were apart."""
    were_apart = np.empty(len(i), np.bool_)
    for n in range(len(i)):
        one, other = root(parents, i[n]), root(parents, j[n])
        parents[max(one, other)], were_apart[n] = min(one, other), one != other
    return were_apart


@jit
def are_apart(parents: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    found = np.empty(len(i), np.bool_)
    for n in range(len(i)):
        found[n] = root(parents, i[n]) != root(parents, j[n])
    return found


@jit
def roots(parents: np.ndarray) -> np.ndarray:
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]  # Its parent came earlier, and so has its root.
    return parents


@jit
def drop_later(is_kept: np.ndarray, i: np.ndarray, j: np.ndarray) -> None:
    """For pairs i < j in order of i: drop each j whose i is still kept."""
    for n in range(len(i)):
        is_kept[j[n]] &= not is_kept[i[n]]


@jit
def keep_nearest(
    least: np.ndarray, nearest: np.ndarray, i: np.ndarray, j: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """For each i, the least score and its j, with ties by position. Says which pairs improved."""
    improved = np.empty(len(i), np.bool_)
    for n in range(len(i)):
        own = least[i[n]]
        improved[n] = scores[n] < own or (scores[n] == own and j[n] < nearest[i[n]])
        if improved[n]:
            least[i[n]], nearest[i[n]] = scores[n], j[n]
    return improved
