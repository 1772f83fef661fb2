"""Points rounded to short codes, each with a bound on how far the rounding moved it."""

import math
from typing import Any

import numpy as np

from chunkdist.loops.jit import jit, jit_inline, jit_sums, prefetch, unsigned
from chunkdist.loops.lanes import (
    LANES,
    filled,
    greatest,
    greatest_lane,
    lane_of,
    load,
    magnitude,
    multiply_add,
    nearest_whole,
    store,
    sum_of_lanes,
    swapped,
)
from chunkdist.loops.rows import scaled_difference

LARGEST_NORM = 1e15  # Beyond this a bound could overflow, and the point passes every test.
SMALLEST_ERROR = 1e-18  # Covers whatever underflows.
EPSILON = 2.0**-52
NARROW_WORDS = 8
"""Where products are added in 16 bits, one sum takes the first two bytes of so many words, and
another the last two. If the 16 codes of each have a norm of at most 181, then by Cauchy-Schwarz
no product of two points overflows, and sums on the way there may wrap around."""
NARROW_NORM = 178.9  # Rounding adds at most 2.
WIDE_NORM = 46_000  # Likewise for sums of 32 bits. Rounding 2**16 features adds at most 128.
SMALLEST_WHOLE_NORM = 1e-15  # Squares that matter then do not underflow in float32.
EXACT_RUN = 1024  # The squares of so many bytes add up exactly in float32.


@jit_sums
def _move(
    row: np.ndarray, centre: np.ndarray, scale: np.ndarray, unit: float, out: np.ndarray
) -> float:
    square = 0.0
    for k in range(len(row)):
        out[k] = moved = scaled_difference(row[k], centre[k], scale[k], unit)
        square += moved * moved
    return square


@jit_inline
def _by_narrow_sum(own: Any) -> Any:
    """In each lane, the total of all lanes whose codes go into the same narrow sum."""
    own = own + swapped(own, 8)
    own = own + swapped(own, 4)
    return own + swapped(own, 1)


@jit_inline
def _step_for(point: np.ndarray, norm: float, largest: int, is_narrow: bool) -> np.float32:
    """The least step between codes at which they are small enough."""
    most = square = filled(point, 0)
    for at in range(0, len(point), 2 * LANES):
        a, b = load(point, at), load(point, at + LANES)
        most = greatest(greatest(magnitude(a), magnitude(b)), most)
        square = greatest(_by_narrow_sum(multiply_add(a, a, b * b)), square)
    least_step = math.sqrt(greatest_lane(square)) / NARROW_NORM if is_narrow else norm / WIDE_NORM
    return np.float32(max(greatest_lane(most) / largest, least_step) * 1.00001)


@jit_inline
def _round_to_steps(
    point: np.ndarray, step: float, offset: int, out: np.ndarray, starts: np.ndarray
) -> tuple[float, float, float]:
    """Write the codes, and `starts` if it has room. Gives their sum, square and squared error."""
    inverse, total, square, error = 1 / np.float64(step), 0.0, 0.0, 0.0
    for start in range(0, len(point), EXACT_RUN):
        totals = squares = errors = filled(point, 0)
        for at in range(start, min(start + EXACT_RUN, len(point)), 2 * LANES):
            a, b = load(point, at) * inverse, load(point, at + LANES) * inverse
            u, v = nearest_whole(a), nearest_whole(b)
            store(point, at, u)
            store(point, at + LANES, v)
            totals, squares = totals + (u + v), squares + multiply_add(u, u, v * v)
            errors = errors + multiply_add(a - u, a - u, (b - v) * (b - v))
            if len(starts):
                sums = _by_narrow_sum(u + v) * -offset
                starts[unsigned(at // LANES)] = np.int32(lane_of(sums, 0))
                starts[unsigned(at // LANES + 1)] = np.int32(lane_of(sums, 2))
        total, square = total + sum_of_lanes(totals), square + sum_of_lanes(squares)
        error += sum_of_lanes(errors)
    for k in range(len(out)):
        out[k] = np.int32(point[k])
    return total, square, error


@jit
def encode_as_integers(
    rows: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    unit: float,
    largest: int,
    offset: int,
    codes: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """Fill `codes`, which are zeros, with whole numbers for the points (rows − centre)·scale·unit.

    For each point, this returns the step that they count in, their sum, the rounded point's squared
    norm, and its error. If `starts` has columns, sums are narrow. It then gets minus what each
    gains if `offset` is added to the other point's codes.
    """
    found, is_narrow = np.zeros((4, len(rows))), starts.shape[1] > 0
    point = np.zeros((codes.shape[1] + 2 * LANES - 1) // (2 * LANES) * 2 * LANES, np.float32)
    for i in range(len(rows)):
        norm = math.sqrt(_move(rows[i], centre, scale, unit, point))
        if not norm < LARGEST_NORM:
            found[3, i] = np.inf
        elif norm < SMALLEST_WHOLE_NORM:
            found[3, i] = 2 * norm + SMALLEST_ERROR
        else:
            step = np.float64(_step_for(point, norm, largest, is_narrow))
            total, steps, error = _round_to_steps(point, step, offset, codes[i], starts[i])
            found[0, i], found[1, i], found[2, i] = step, total, steps * step * step
            found[3, i] = math.sqrt(error) * step * 1.00001 + 2.0**-22 * norm + SMALLEST_ERROR
    return found


def roundings_of_a_square(codes: np.dtype, dimensions: int) -> int:
    """How many roundings, at most, lie in a point's squared norm and in a product of its codes."""
    if codes.kind == "f":
        return 2 * dimensions
    return 0 if codes.itemsize == 1 else min(dimensions, EXACT_RUN) // (2 * LANES) + 8


@jit
def encode_as_floats(
    rows: np.ndarray, centre: np.ndarray, scale: np.ndarray, unit: float, codes: np.ndarray
) -> np.ndarray:
    """The same for codes that are floats, and so count in steps of 1."""
    found, rounding = np.zeros((4, len(rows))), 2.0**-24 if codes.itemsize == 4 else 0.0
    for i in range(len(rows)):
        square = _move(rows[i], centre, scale, unit, codes[i])
        norm = math.sqrt(square)
        if SMALLEST_ERROR <= norm < LARGEST_NORM:
            found[0, i], found[2, i] = 1, square
            found[3, i] = (rounding + 8 * EPSILON) * norm + SMALLEST_ERROR
        else:
            codes[i] = 0
            found[3, i] = 2 * SMALLEST_ERROR if norm < SMALLEST_ERROR else np.inf
    return found


@jit_sums
def centred(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """rows − centre, and the weighted sum of each row's magnitudes."""
    moved, sizes = np.empty(rows.shape), np.empty(len(rows))
    for i in range(len(rows)):
        size = 0.0
        for k in range(rows.shape[1]):
            moved[i, k] = rows[i, k] - centre[k]
            size += abs(moved[i, k]) * weights[k]
        sizes[i] = size
    return moved, sizes


@jit_sums
def orthonormalize(vectors: np.ndarray) -> None:
    """Gram-Schmidt on the rows, in place. A row that adds no direction becomes zero."""
    for n in range(len(vectors)):
        own = vectors[n]
        before = math.sqrt((own * own).sum())
        for _ in range(2):  # The second round removes what rounding left of the first.
            for m in range(n):
                earlier, along = vectors[m], 0.0
                for k in range(len(own)):
                    along += own[k] * earlier[k]
                for k in range(len(own)):
                    own[k] -= along * earlier[k]
        length = math.sqrt((own * own).sum())
        if length > 1e-6 * before and 1e-100 < length < 1e100:
            own /= length
        else:
            own[:] = 0


@jit
def earlier_copies(words: np.ndarray, groups: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each row of floats' bits, how many earlier rows of its group have the same values.

    It also gives the last of those, or −1.
    """
    minus_zero = np.uint64(1) << np.uint64(8 * words.itemsize - 1)
    bits = max(4, int(math.log2(max(len(words), 1))) + 2)
    latest = np.full(1 << bits, -1, np.int32)
    found = np.zeros((2, len(words)), np.int32)
    copies, before = found[0], found[1]
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        mixed = np.uint64(groups[i])
        for k in range(words.shape[1]):
            word = np.uint64(words[i, k])
            word = np.uint64(0) if word == minus_zero else word
            mixed += (word ^ (word >> np.uint64(4 * words.itemsize))) * factors[k]
        hashes[i] = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    shift = np.uint64(64 - bits)
    for i in range(len(words)):
        prefetch(latest, np.int64(hashes[min(i + 32, len(words) - 1)] >> shift))
        prefetch(hashes, latest[hashes[min(i + 16, len(words) - 1)] >> shift])
        slot, before[i] = np.int64(hashes[i] >> shift), -1
        while latest[slot] >= 0:
            j = latest[slot]
            if hashes[j] == hashes[i] and groups[j] == groups[i]:
                same = True
                for k in range(words.shape[1]):
                    own, theirs = np.uint64(words[i, k]), np.uint64(words[j, k])
                    same &= (own == theirs) | ((own | theirs) == minus_zero)
                copies[i], before[i] = (copies[j] + 1, j) if same else (0, -1)
                break
            slot = (slot + 1) & ((1 << bits) - 1)
        latest[slot] = i
    return found
