"""Pick entries out of a tile: those to compute again, and those that may be neighbours."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_inline, lowest_bit


@jit
def outside(
    tile: np.ndarray, x_floor: np.ndarray, y_floor: np.ndarray, ceiling: float | np.floating
) -> tuple[np.ndarray, np.ndarray]:
    """Where a value is not between its two floors' sum and `ceiling`. A NaN floor is exempt."""
    found = np.empty((2, tile.size + 1), np.int64)
    flags, count = np.empty(tile.shape[1], np.bool_), 0
    for i in range(len(tile)):
        row, own, hits = tile[i], x_floor[i], False
        for j in range(len(row)):
            floor = own + y_floor[j]
            flags[j] = (floor == floor) & (not ((floor < row[j]) & (row[j] < ceiling)))
            hits |= flags[j]
        if hits:
            for j in range(len(row)):
                found[0, count], found[1, count] = i, j
                count += flags[j]
    return found[0, :count], found[1, :count]


class Allowed(NamedTuple):
    """Which pairs of two batches count, by row number within each batch.

    Row i goes with the columns from `first[i]` up to `stop[i]`, except the one that has its id.
    Their first `required` keys have to lie within their windows, and the others must not all.
    """

    first: np.ndarray
    stop: np.ndarray
    x_ids: np.ndarray
    """Numbers of which a pair must not have the same. Empty unless some may."""
    y_ids: np.ndarray
    x_keys: np.ndarray
    """The keys, of shape (rows, keys), as `containers.words` makes them."""
    y_keys: np.ndarray
    windows: np.ndarray
    roundings: np.ndarray
    """A window grows by this share of the keys' magnitude."""
    required: int


class Heaps(NamedTuple):
    """For each row, the k least (score, position) pairs so far, with the greatest first."""

    scores: np.ndarray
    positions: np.ndarray


@jit_inline
def is_excluded(allowed: Allowed, i: int, j: int) -> bool:
    is_too_far, is_too_close = False, len(allowed.windows) > allowed.required
    for key in range(len(allowed.windows)):
        own, theirs = allowed.x_keys[i, key], allowed.y_keys[j, key]
        apart, magnitude = own - theirs, max(abs(own.real), abs(theirs.real))
        window = allowed.windows[key] + allowed.roundings[key] * magnitude
        if key < allowed.required:
            is_too_far |= not abs(apart.real + apart.imag) <= window
        else:
            is_too_close &= abs(apart.real + apart.imag) <= window
    is_itself = len(allowed.x_ids) > 0 and allowed.x_ids[i] == allowed.y_ids[j]
    return is_too_far or is_too_close or is_itself


@jit
def list_allowed(allowed: Allowed, start: int, stop: int) -> np.ndarray:
    """The allowed pairs of rows `start` to `stop`, shape (2, pairs)."""
    most = np.maximum(allowed.stop[start:stop] - allowed.first[start:stop], 0).sum()
    found, count = np.empty((2, most), np.int64), 0
    for i in range(start, stop):
        for j in range(allowed.first[i], allowed.stop[i]):
            found[0, count], found[1, count] = i, j
            count += not is_excluded(allowed, i, j)
    return found[:, :count]


@jit_inline
def _sink(
    scores: np.ndarray, positions: np.ndarray, row: int, size: int, score: float, position: int
) -> None:
    """Put an entry in place of the greatest, in a heap of `size`."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        right = min(child + 1, size - 1)
        left_score, right_score = scores[row, child], scores[row, right]
        if left_score == right_score:
            child += positions[row, right] > positions[row, child]
        else:
            child += right_score > left_score
        larger = scores[row, child]
        if larger < score or (larger == score and positions[row, child] <= position):
            break
        scores[row, parent], positions[row, parent] = larger, positions[row, child]
        parent = child
    scores[row, parent], positions[row, parent] = score, position


@jit_inline
def _offer(
    scores: np.ndarray, positions: np.ndarray, row: int, score: float, position: int
) -> None:
    worst = scores[row, 0]
    if score < worst or (score == worst and position < positions[row, 0]):
        _sink(scores, positions, row, scores.shape[1], score, position)


@jit
def offer_pairs(heaps: Heaps, i: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> None:
    """Offer each (score, position) to its row i."""
    for n in range(len(i)):
        _offer(heaps.scores, heaps.positions, i[n], scores[n], positions[n])


@jit
def sort_heaps(heaps: Heaps) -> None:
    """Sort each heap with the least first, after which it is no heap."""
    scores, positions = heaps
    for row in range(len(scores)):
        for last in range(scores.shape[1] - 1, 0, -1):
            score, position = scores[row, last], positions[row, last]
            scores[row, last], positions[row, last] = scores[row, 0], positions[row, 0]
            _sink(scores, positions, row, last, score, position)


@jit_inline
def _next_flag(words: np.ndarray, word: int) -> int:
    """Clear the lowest flag among a word's eight, and say which it was."""
    lowest = lowest_bit(words[word])
    words[word] &= words[word] - np.uint64(1)
    return 8 * word + lowest // 8


@jit
def offer_tile(
    tile: np.ndarray,
    corner: tuple[int, int],
    allowed: Allowed,
    x_heaps: Heaps,
    y_heaps: Heaps,
    x_positions: np.ndarray,
    y_positions: np.ndarray,
) -> None:
    """Offer a tile's scores to its rows, and to its columns too unless `y_heaps` is empty.

    `corner` is where the tile starts in its two batches, which all the rest is about.
    """
    (top, left), width, both = corner, tile.shape[1], len(y_heaps.scores) > 0
    flags = np.zeros(-(-width // 8) * 8, np.uint8)
    y_worst = np.full(width, -np.inf, tile.dtype)
    words, worst = flags.view(np.uint64), np.empty(1, tile.dtype)
    for j in range(width if both else 0):  # Assigning a slice takes seconds to compile.
        y_worst[j] = y_heaps.scores[left + j, 0]
    for i in range(top, top + len(tile)):
        row, worst[0] = tile[i - top], x_heaps.scores[i, 0]
        # Nearly everything fails, so test on vectors and then skip eight flags at a time.
        cutoff = worst[0]
        for at in range(width):
            flags[at] = (row[at] <= cutoff) | (row[at] <= y_worst[at])
        for word in range(len(words)):
            while words[word]:
                at = _next_flag(words, word)
                j = left + at
                if allowed.first[i] <= j < allowed.stop[i] and not is_excluded(allowed, i, j):
                    _offer(x_heaps.scores, x_heaps.positions, i, row[at], y_positions[j])
                    if both:
                        _offer(y_heaps.scores, y_heaps.positions, j, row[at], x_positions[i])
                        y_worst[at] = y_heaps.scores[j, 0]


@jit
def at_most(
    tile: np.ndarray, corner: tuple[int, int], allowed: Allowed, limit: float
) -> np.ndarray:
    """The allowed pairs whose scores are at most `limit`, shape (2, pairs)."""
    (top, left), width = corner, tile.shape[1]
    found, count = np.empty((2, tile.size), np.int64), 0
    flags = np.zeros(-(-width // 8) * 8, np.uint8)
    words = flags.view(np.uint64)
    for i in range(top, top + len(tile)):
        row = tile[i - top]
        for at in range(width):
            flags[at] = row[at] <= limit
        for word in range(len(words)):
            while words[word]:
                j = left + _next_flag(words, word)
                if allowed.first[i] <= j < allowed.stop[i] and not is_excluded(allowed, i, j):
                    found[0, count], found[1, count] = i, j
                    count += 1
    return found[:, :count]
