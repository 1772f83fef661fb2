"""Put edges in order, and guess where the least few of some scores end."""

from collections.abc import Sequence

import numpy as np

from chunkdist.loops.jit import count_bits, jit, jit_helper, jit_inline, unsigned
from chunkdist.loops.lanes import (
    LANES,
    at_most,
    filled,
    greatest,
    greatest_lane,
    least,
    least_lane,
    load,
    store,
)

SHORT_RUN = 6


@jit
def in_order_of(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort of whole numbers below `count`, and where each number's run starts."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int64)
    for key in keys:
        starts[unsigned(key + 2)] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    for n in range(len(keys)):
        order[unsigned(starts[unsigned(keys[n] + 1)])] = n
        starts[unsigned(keys[n] + 1)] += 1
    return order, starts[:-1]


def ranks_in_runs(keys: np.ndarray, first: int = 0) -> np.ndarray:
    """Each key's place within its run of equal keys, counting from `first`."""
    ranks = np.empty(len(keys), np.int64)  # NumPy asks for huge pages, which Numba does not.
    _write_ranks(keys, first, ranks)
    return ranks


@jit
def _write_ranks(keys: np.ndarray, first: int, ranks: np.ndarray) -> None:
    start = 0
    for n in range(len(keys)):
        start = start if keys[n] == keys[unsigned(max(n - 1, 0))] else n
        ranks[n] = first + n - start


@jit_inline
def is_before(score: float, position: int, other_score: float, other_position: int) -> bool:
    return (score < other_score) | ((score == other_score) & (position < other_position))


@jit_helper
def _deal_by_score(order: np.ndarray, scores: np.ndarray, work: np.ndarray) -> int:
    """Sort roughly, into twice as many equal steps of score. Gives the most in one step."""
    count, low, high = len(order), np.inf, -np.inf
    for n in range(count):
        score = np.float64(scores[unsigned(order[n])])
        low, high = min(low, score), max(high, score)
    scale = (2 * count - 1) / (high - low)
    if not 0 < scale < np.inf:
        return count
    ends, steps, unsorted = work[: 2 * count + 1], work[2 * count + 1 :], work[3 * count + 1 :]
    for step in range(len(ends)):
        ends[step] = 0
    for n in range(count):
        unsorted[n] = order[n]
        steps[n] = step = min(int((scores[unsigned(order[n])] - low) * scale), 2 * count - 1)
        ends[unsigned(step + 1)] += 1
    most = total = 0
    for step in range(len(ends)):
        most, total = max(most, ends[step]), total + ends[step]
        ends[step] = total
    for n in range(count):
        order[unsigned(ends[unsigned(steps[n])])] = unsorted[n]
        ends[unsigned(steps[n])] += 1
    return most


@jit_helper
def sort_run(
    order: np.ndarray, scores: np.ndarray, positions: np.ndarray, work: np.ndarray
) -> None:
    """Sort indexes by their scores, and then by their positions. `work` has 5 cells for each."""
    disorder = _deal_by_score(order, scores, work) if len(order) > SHORT_RUN else 0
    gap = 1
    while 27 * gap < disorder:  # Shell's gaps keep a crowded step from taking quadratic time.
        gap = 3 * gap + 1
    while gap:
        for n in range(gap, len(order)):
            moved, at = unsigned(order[unsigned(n)]), n
            while at >= gap:
                other = unsigned(order[unsigned(at - gap)])
                if not is_before(scores[moved], positions[moved], scores[other], positions[other]):
                    break
                order[unsigned(at)], at = other, at - gap
            order[unsigned(at)] = moved
        gap //= 3


def _are_scattered(rows: int, edges: int) -> bool:
    """Whether counting the edges of each row costs more than sorting them."""
    return rows > 16 * edges


def edge_order(i: np.ndarray, scores: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The order of i, then score, then j."""
    if not len(i):
        return np.empty(0, np.int64)
    first = i.min()
    if _are_scattered(count := int(i.max() - first) + 1, len(i)):
        return np.lexsort((j, scores, i))
    order, starts = in_order_of(i - first, count)
    sort_runs(order, starts, np.ascontiguousarray(scores, float), np.ascontiguousarray(j))
    return order


@jit_inline
def _longest_run(starts: np.ndarray) -> int:
    longest = 0
    for run in range(len(starts) - 1):
        longest = max(longest, starts[run + 1] - starts[run])
    return longest


@jit
def sort_runs(order: np.ndarray, starts: np.ndarray, scores: np.ndarray, j: np.ndarray) -> None:
    work = np.empty(5 * _longest_run(starts), np.int64)
    for run in range(len(starts) - 1):
        if starts[run + 1] - starts[run] > 1:
            sort_run(order[starts[run] : starts[run + 1]], scores, j, work)


Edges = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The arrays i, j and score."""


def joined_in_order(parts: Sequence[Edges]) -> Edges:
    """Some edges as one, in `edge_order`. Each is copied once, and sorted while in cache."""
    first, last = min(i.min() for i, _, _ in parts), max(i.max() for i, _, _ in parts)
    if _are_scattered(last - first + 1, sum(len(i) for i, _, _ in parts)):
        i, j, scores = map(np.concatenate, zip(*parts))
        order = edge_order(i, scores, j)
        return i[order], j[order], scores[order]
    starts = np.zeros(last - first + 3, np.int64)
    for i, _, _ in parts:
        _count_edges(i, first, starts[2:])
    total = np.cumsum(starts, out=starts)[-1]
    joined = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total)
    for part in parts:
        _deal_edges(part, first, starts[1:], joined)
    _sort_dealt_edges(joined, first, starts[:-1])
    return joined


@jit
def _count_edges(i: np.ndarray, first: int, counts: np.ndarray) -> None:
    for row in i:
        counts[unsigned(row - first)] += 1


@jit
def _deal_edges(part: Edges, first: int, places: np.ndarray, joined: Edges) -> None:
    (i, j, scores), (_, all_j, all_scores) = part, joined
    for n in range(len(i)):
        at = unsigned(places[unsigned(i[n] - first)])
        all_j[at], all_scores[at] = j[n], scores[n]
        places[unsigned(i[n] - first)] += 1


@jit
def _sort_dealt_edges(joined: Edges, first: int, starts: np.ndarray) -> None:
    (i, j, scores), longest = joined, _longest_run(starts)
    order, own_j = np.empty((2, longest), np.int64)
    own_scores, work = np.empty(longest), np.empty(5 * longest, np.int64)
    for run in range(len(starts) - 1):
        start, count = unsigned(starts[run]), unsigned(starts[run + 1] - starts[run])
        for n in range(count):
            order[n], own_j[n], own_scores[n] = n, j[start + n], scores[start + n]
        if count > 1:
            sort_run(order[:count], own_scores, own_j, work)
        for n in range(count):
            at = unsigned(order[n])
            i[start + n], j[start + n], scores[start + n] = first + run, own_j[at], own_scores[at]


@jit_inline
def room_to_guess(k: int) -> int:
    """The cells of work that `likely_cutoff` needs."""
    return (3 * k + LANES - 1) // LANES * LANES


@jit_helper
def likely_cutoff(scores: np.ndarray, start: int, stop: int, k: int, work: np.ndarray) -> float:
    """A score that little more than the k least are within, among whole vectors of them.

    It is found among the least of a few groups of scores each. Taking those within it first
    tightens a cutoff at once, where taking all in turn would do so k·log(n/k) times.
    """
    groups = min(room_to_guess(k), (stop - start + LANES - 1) // LANES * LANES)
    lows, highs = filled(scores, np.inf), filled(scores, -np.inf)
    for group in range(0, groups, LANES):
        own, at = filled(scores, np.inf), start + group
        while at < stop:
            own, at = least(load(scores, at), own), at + groups
        store(work, group, own)
        # An infinite score turns to NaN, and is passed over.
        lows, highs = least(own, lows), greatest(own * 0 + own, highs)
    low, high = least_lane(lows), greatest_lane(highs)
    for _ in range(12 if k > 1 else 0):
        middle, count = (low + high) / 2, 0
        for group in range(0, groups, LANES):
            count += count_bits(at_most(load(work, group), middle))
        if k <= count <= k + 1 + k // 8:
            return middle
        low, high = (middle, high) if count < k else (low, middle)
    return high if k > 1 else low
