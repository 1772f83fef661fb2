"""Kendall's sums for pairs of rows, in a time of n·log(n) for n features.

A pair's features are taken in the order of its first row. Each sets a bit at its place in the order
of the second row, and the bits below and above that place are its agreements and disagreements.
"""

import numpy as np

from chunkdist.loops.jit import count_bits, jit, jit_inline, unsigned
from chunkdist.loops.lanes import LANES, load, store

ORDER, PLACE, LOW, HIGH = range(4)
"""A row's table has its features in order of size; and for each feature its place there, and where
the places of equal values start and end. `LOW` is −1 for a gap."""
LATER_LANES = np.triu(np.ones((LANES, LANES)), 1)


@jit
def rank_tables(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each row's table, given its argsort."""
    tables = np.empty((*values.shape, 4), np.int32)
    for i in range(len(values)):
        row, by_size, table, start = values[i], order[i], tables[i], 0
        while start < len(row):
            stop, value = start + 1, row[by_size[start]]
            while stop < len(row) and row[by_size[stop]] == value:
                stop += 1
            for place in range(start, stop):
                table[place, ORDER] = feature = by_size[place]
                table[feature, PLACE], table[feature, HIGH] = place, stop
                table[feature, LOW] = start if value == value else -1
            start = stop
    return tables


@jit_inline
def _set(bits: np.ndarray, counts: np.ndarray, later: np.ndarray, place: int) -> None:
    """Set a bit. Each level of `counts` has, for each node, the bits under its elder siblings."""
    node = unsigned(place) >> unsigned(6)
    bits[node] |= unsigned(1) << (unsigned(place) & unsigned(63))
    for level in range(len(counts)):
        lane = node % unsigned(LANES)
        first = level * counts.shape[1] + np.int64(node - lane)
        store(counts, first, load(counts, first) + load(later, np.int64(lane) * LANES))
        node //= unsigned(LANES)


@jit_inline
def _set_below(bits: np.ndarray, counts: np.ndarray, place: int) -> int:
    node, total = unsigned(place) >> unsigned(6), 0.0
    own = count_bits(bits[node] & ((unsigned(1) << (unsigned(place) & unsigned(63))) - unsigned(1)))
    for level in range(len(counts)):
        total += counts[unsigned(level), node]
        node //= unsigned(LANES)
    return own + int(total)


@jit_inline
def _add_tie(sums: np.ndarray, size: float) -> None:
    sums[0] += size * (size - 1)
    sums[1] += size * (size - 1) * (size - 2)


@jit
def concordance(x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """For the tables x[i] and y[j], over the features that both have.

    Their number; agreements less disagreements; and for either row, over its runs of t equal
    values, Σt(t − 1) and Σt(t − 1)(t − 2).
    """
    features, found, levels = x.shape[1], np.zeros((len(i), 6)), 1
    while 64 * LANES**levels <= features:
        levels += 1
    bits = np.empty(features // 64 + 1, np.uint64)
    counts, later = np.empty((levels, len(bits) + LANES)), LATER_LANES.copy()
    for n in range(len(i)):
        u, v, seen, balance, start = x[i[n]], y[j[n]], 0, 0, 0
        bits[:], counts[:] = 0, 0
        while start < features and u[unsigned(u[start, ORDER]), LOW] >= 0:
            stop, size = u[unsigned(u[start, ORDER]), HIGH], 0
            for place in range(start, stop):
                own = v[unsigned(u[unsigned(place), ORDER])]
                if own[LOW] >= 0:
                    below = _set_below(bits, counts, own[LOW])
                    is_tied = own[HIGH] - own[LOW] > 1
                    above = seen - (_set_below(bits, counts, own[HIGH]) if is_tied else below)
                    balance, size = balance + below - above, size + 1
            for place in range(start, stop):
                own = v[unsigned(u[unsigned(place), ORDER])]
                if own[LOW] >= 0:
                    _set(bits, counts, later, own[PLACE])
            if size > 1:
                _add_tie(found[n, 2:], size)
            seen, start = seen + size, stop
        found[n, 0], found[n, 1] = seen, balance
        for own in v:
            if own[PLACE] == own[LOW] < own[HIGH] - 1:
                size = _set_below(bits, counts, own[HIGH]) - _set_below(bits, counts, own[LOW])
                _add_tie(found[n, 4:], size)
    return found
