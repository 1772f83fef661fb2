"""Pick entries out of a tile: those to compute again, and those that may be neighbours."""

from typing import Any, NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_inline, lowest_bit, unsigned
from chunkdist.loops.lanes import LANES, at_most, load

FLOOR, SHARE = range(2)
"""The columns of rows' handicaps."""
NO_HANDICAPS, NO_IDS, NO_KEYS = np.empty((0, 2)), np.empty(0, np.int64), np.empty((0, 0), complex)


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

    @classmethod
    def everything(cls, rows: int, columns: int) -> "Allowed":
        ends, windows = (np.zeros(rows, np.int64), np.full(rows, columns)), np.empty(0)
        return cls(*ends, NO_IDS, NO_IDS, NO_KEYS, NO_KEYS, windows, windows, 0)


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


@jit_inline
def handicapped(distance: Any, x_floor: Any, x_share: Any, y_floor: Any, y_share: Any) -> Any:
    """A distance as its rows' handicaps make it, which is never less. It takes arrays too.

    A row's floor is the least that its distances count for, as in mutual reachability. Its share is
    1 over its mass, and at most 1: a heavy y lies further away, as in Ward's method.
    """
    raised = distance * np.sqrt((x_share + 1) / (x_share + y_share))
    return np.maximum(raised, np.maximum(x_floor, y_floor))


@jit_inline
def with_handicaps(distance: float, x: np.ndarray, i: int, y: np.ndarray, j: int) -> float:
    """The same, from the handicaps of two batches, which may have none."""
    if not len(y):
        return distance
    return handicapped(distance, x[i, FLOOR], x[i, SHARE], y[j, FLOOR], y[j, SHARE])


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
def is_allowed(allowed: Allowed, i: int, j: int) -> bool:
    return allowed.first[i] <= j < allowed.stop[i] and not is_excluded(allowed, i, j)


@jit_inline
def list_between(
    scores: np.ndarray,
    low: float,
    high: float,
    allowed: Allowed,
    i: int,
    left: int,
    out: np.ndarray,
) -> int:
    """List and count the allowed places in a row's scores that are at most `high`, but not `low`.

    The row is a whole number of vectors long, with NaN at its end, and starts at column `left`.
    """
    count = 0
    for start in range(0, len(scores), LANES):
        own = load(scores, start)
        bits = at_most(own, high) & ~at_most(own, low)
        while bits:
            out[count] = at = start + lowest_bit(bits)
            count += is_allowed(allowed, i, left + at)
            bits &= bits - unsigned(1)
    return count


@jit
def pairs_at_most(
    tile: np.ndarray, corner: tuple[int, int], allowed: Allowed, limit: float
) -> np.ndarray:
    """The allowed pairs whose scores are at most `limit`, shape (2, pairs)."""
    (top, left), found, count = corner, np.empty((2, tile.size + 1), np.int64), 0
    for i in range(top, top + len(tile)):
        more = list_between(tile[i - top], np.nan, limit, allowed, i, left, found[1, count:])
        for n in range(count, count + more):
            found[0, n], found[1, n] = i, left + found[1, n]
        count += more
    return found[:, :count]
