"""Ranks along rows, and Spearman's sums for pairs that each rank just the features they share."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_inline


@jit_inline
def end_of_tie(row: np.ndarray, by_size: np.ndarray, start: int) -> int:
    """Where the values that equal the one at `start` end, in a row's argsort."""
    stop = start + 1
    while stop < len(row) and row[by_size[stop]] == row[by_size[start]]:
        stop += 1
    return stop


@jit
def average_ranks(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Ranks from 1 along each row, given its argsort; equal values share their mean rank."""
    ranks = np.full(values.shape, np.nan)
    for i in range(len(values)):
        row, by_size, start = values[i], order[i], 0
        while start < len(row) and not np.isnan(row[by_size[start]]):
            stop = end_of_tie(row, by_size, start)
            for k in range(start, stop):
                ranks[i, by_size[k]] = (start + stop + 1) / 2
            start = stop
    return ranks


class Ties(NamedTuple):
    """Each row's equal values as groups, numbered in their order by their whole rank. 0 is gaps."""

    groups: np.ndarray
    sizes: np.ndarray
    gap_starts: np.ndarray
    gaps: np.ndarray
    """The features that are missing, row after row."""

    @classmethod
    def of(cls, ranks: np.ndarray) -> "Ties":
        groups = np.nan_to_num(ranks).astype(np.uint32)
        rows, gaps = np.nonzero(groups == 0)
        gap_starts = np.searchsorted(rows, np.arange(len(ranks) + 1))
        return cls(groups, _group_sizes(groups), gap_starts, gaps.astype(np.uint32))


@jit
def _group_sizes(groups: np.ndarray) -> np.ndarray:
    sizes = np.zeros((len(groups), groups.shape[1] + 1), np.int32)
    for i in range(len(groups)):
        for group in groups[i]:
            sizes[i, group] += 1
    return sizes


@jit_inline
def _shared_ranks(
    own: Ties, i: int, other: Ties, j: int, lost: np.ndarray, ranks: np.ndarray
) -> tuple[int, float]:
    """For each group, twice its rank among the shared features less their mean; 0 for gaps.

    Returns how many are shared, and the sum of their squares. `lost` is zeros, before and after.
    """
    groups = own.groups[i]
    sizes = own.sizes[i]
    gaps = other.gaps[other.gap_starts[j] : other.gap_starts[j + 1]]
    for feature in gaps:
        lost[groups[feature]] += 1
    shared = len(groups) - sizes[0] - (len(gaps) - lost[0])
    before, cubes, lost[0], ranks[0] = -shared, 0.0, 0, 0
    for group in range(1, len(sizes)):
        size, lost[group] = sizes[group] - lost[group], 0
        ranks[group] = before + size
        before += 2 * size
        if size > 1:
            cubes += float(size) ** 3 - size
    return shared, (float(shared) ** 3 - shared - cubes) / 3


@jit
def shared_rank_sums(x: Ties, y: Ties, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """For each pair: the features shared, each row's sum of squares, and the sum of products.

    They are whole numbers, and so exact up to 200,000 features.
    """
    found, features = np.empty((4, len(i))), x.groups.shape[1]
    lost = np.zeros(features + 1, np.int32)
    u = np.empty(features + 1)
    v = np.empty(features + 1)
    for n in range(len(i)):
        found[0, n], found[1, n] = _shared_ranks(x, i[n], y, j[n], lost, u)
        found[0, n], found[2, n] = _shared_ranks(y, j[n], x, i[n], lost, v)
        found[3, n] = _sum_of_products(u, x.groups[i[n]], v, y.groups[j[n]])
    return found


@jit_inline
def _sum_of_products(u: np.ndarray, u_at: np.ndarray, v: np.ndarray, v_at: np.ndarray) -> float:
    even = odd = 0.0  # Two sums do not wait for each other.
    for k in range(1, len(u_at), 2):
        even += u[u_at[k - 1]] * v[v_at[k - 1]]
        odd += u[u_at[k]] * v[v_at[k]]
    return even + odd + (u[u_at[-1]] * v[v_at[-1]] if len(u_at) % 2 else 0.0)
