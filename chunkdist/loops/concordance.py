"""Kendall's sums for pairs of rows, in a time of n·log(n) for n features.

A pair's features are taken in the order of its first row. Each sets a bit at its place in the order
of the second row, and the bits below and above that place are its agreements and disagreements.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import count_bits, jit, jit_helper, jit_inline, unsigned
from chunkdist.loops.lanes import LANES, load, store
from chunkdist.loops.ranks import end_of_tie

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
            stop, value = end_of_tie(row, by_size, start), row[by_size[start]]
            for place in range(start, stop):
                table[place, ORDER] = feature = by_size[place]
                table[feature, PLACE], table[feature, HIGH] = place, stop
                table[feature, LOW] = start if value == value else -1
            start = stop
    return tables


class _Seen(NamedTuple):
    """A bit for each place, and a tree over their words in which a node has `LANES` children."""

    bits: np.ndarray
    counts: np.ndarray
    """For each level and node, the set bits under its elder siblings."""
    later_lanes: np.ndarray


@jit_inline
def _set(seen: _Seen, place: int) -> None:
    node, counts = unsigned(place) >> unsigned(6), seen.counts
    seen.bits[node] |= unsigned(1) << (unsigned(place) & unsigned(63))
    for level in range(len(counts)):
        lane = node % unsigned(LANES)
        first = level * counts.shape[1] + np.int64(node - lane)
        store(counts, first, load(counts, first) + load(seen.later_lanes, np.int64(lane) * LANES))
        node //= unsigned(LANES)


@jit_inline
def _set_below(seen: _Seen, place: int) -> int:
    node, total = unsigned(place) >> unsigned(6), 0.0
    lower = (unsigned(1) << (unsigned(place) & unsigned(63))) - unsigned(1)
    own = count_bits(seen.bits[node] & lower)
    for level in range(len(seen.counts)):
        total += seen.counts[unsigned(level), node]
        node //= unsigned(LANES)
    return own + int(total)


@jit_inline
def _add_tie(sums: np.ndarray, at: int, size: float) -> None:
    sums[at] += size * (size - 1)
    sums[at + 1] += size * (size - 1) * (size - 2)


@jit_helper
def _add_pair(u: np.ndarray, v: np.ndarray, seen: _Seen, sums: np.ndarray) -> None:
    count = balance = start = 0
    has_ties = False
    while start < len(u):
        first = unsigned(u[unsigned(start), ORDER])
        if u[first, LOW] < 0:
            break
        stop, size = u[first, HIGH], 0
        for place in range(start, stop):
            feature = unsigned(u[unsigned(place), ORDER])
            low, high = v[feature, LOW], v[feature, HIGH]
            if low >= 0:
                below = up_to = _set_below(seen, low)
                if high - low > 1:
                    up_to, has_ties = _set_below(seen, high), True
                balance, size = balance + below - (count - up_to), size + 1
        for place in range(start, stop):
            feature = unsigned(u[unsigned(place), ORDER])
            if v[feature, LOW] >= 0:
                _set(seen, v[feature, PLACE])
        if size > 1:
            _add_tie(sums, 2, size)
        count, start = count + size, stop
    sums[0], sums[1] = count, balance
    for feature in range(len(v) if has_ties else 0):
        low, high = v[feature, LOW], v[feature, HIGH]
        if v[feature, PLACE] == low < high - 1:
            _add_tie(sums, 4, _set_below(seen, high) - _set_below(seen, low))


@jit
def concordance(x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """For the tables x[i] and y[j], over the features that both have.

    Their number; agreements less disagreements; and for either row, over its runs of t equal
    values, Σt(t − 1) and Σt(t − 1)(t − 2).
    """
    words, found, levels = x.shape[1] // 64 + 1, np.zeros((len(i), 6)), 1
    while LANES**levels < words:
        levels += 1
    seen = _Seen(np.empty(words, np.uint64), np.empty((levels, words + LANES)), LATER_LANES.copy())
    for n in range(len(i)):
        seen.bits[:], seen.counts[:] = 0, 0
        _add_pair(x[i[n]], y[j[n]], seen, found[n])
    return found
