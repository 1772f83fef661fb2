"""Points rounded to short codes, each with a bound on how far the rounding moved it."""

import math

import numpy as np

from chunkdist.loops.jit import jit, jit_bounds, jit_sums
from chunkdist.loops.rows import scaled_difference

LARGEST_NORM = 1e15  # Beyond this a bound could overflow, and the point passes every test.
SMALLEST_ERROR = 1e-18  # Covers whatever underflows.
EPSILON = 2.0**-52
NARROW_WORDS = 8
"""Where products are added in 16 bits, one sum takes the first two bytes of so many words, and
another the last two. If the 16 codes of each have a norm of at most 181, then by Cauchy-Schwarz
no product of two points overflows, and sums on the way there may wrap around."""
NARROW_NORM = 178.9  # Rounding adds at most 2.


@jit_sums
def _move(
    row: np.ndarray, centre: np.ndarray, scale: np.ndarray, unit: float, out: np.ndarray
) -> float:
    square = 0.0
    for k in range(len(row)):
        out[k] = scaled_difference(row[k], centre[k], scale[k], unit)
        square += out[k] * out[k]
    return square


@jit_bounds
def _largest_narrow_norm(point: np.ndarray) -> float:
    most = 0.0
    for start in range(0, len(point), 4 * NARROW_WORDS):
        first = second = 0.0
        for k in range(start, start + 4 * NARROW_WORDS, 4):
            first += point[k] * point[k] + point[k + 1] * point[k + 1]
            second += point[k + 2] * point[k + 2] + point[k + 3] * point[k + 3]
        most = max(most, first, second)
    return math.sqrt(most)


@jit
def narrow_starts(codes: np.ndarray, offset: int) -> np.ndarray:
    """For each narrow sum, minus what it gains if `offset` is added to the other point's codes."""
    starts = np.empty((len(codes), codes.shape[1] // (2 * NARROW_WORDS)), np.int16)
    for i in range(len(codes)):
        for n in range(starts.shape[1]):
            first, total = n // 2 * 4 * NARROW_WORDS + n % 2 * 2, 0
            for k in range(first, first + 4 * NARROW_WORDS, 4):
                total += np.int64(codes[i, k]) + codes[i, k + 1]
            starts[i, n] = -offset * total
    return starts


@jit_bounds
def _round_to_bytes(
    point: np.ndarray, largest: int, is_narrow: bool, out: np.ndarray
) -> tuple[float, float, float, float]:
    """The step between codes; then in steps, the codes' sum, square and squared error."""
    bits, most = point.view(np.int64), 0
    for k in range(len(point)):
        most = max(most, bits[k] & (2**63 - 1))  # Magnitudes order as their bits do.
    least_step = _largest_narrow_norm(point) / NARROW_NORM if is_narrow else 0.0
    step = np.float32(max(np.int64(most).view(np.float64) / largest, least_step) * 1.000001)
    inverse, total, square, error = 1 / np.float64(step), 0.0, 0.0, 0.0
    for k in range(len(point)):
        exact = point[k] * inverse
        whole = np.rint(exact)
        out[k] = np.int32(whole)
        total, square, error = total + whole, square + whole * whole, error + (exact - whole) ** 2
    return np.float64(step), total, square, error


@jit
def encode(
    rows: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    unit: float,
    largest: int,
    is_narrow: bool,
    codes: np.ndarray,
) -> np.ndarray:
    """Fill `codes`, which are zeros, for the points (rows − centre)·scale·unit.

    Codes are whole numbers up to `largest`, or floats if that is 0. For each point, this returns
    the step that they count in, their sum, the rounded point's squared norm, and its error.
    """
    found, point = np.zeros((4, len(rows))), np.zeros(codes.shape[1])
    for i in range(len(rows)):
        square = _move(rows[i], centre, scale, unit, point)
        norm = math.sqrt(square)
        if not norm < LARGEST_NORM:
            found[3, i] = np.inf
        elif norm < SMALLEST_ERROR:
            found[3, i] = 2 * SMALLEST_ERROR
        elif largest:
            step, total, steps, error = _round_to_bytes(point, largest, is_narrow, codes[i])
            found[0, i], found[1, i], found[2, i] = step, total, steps * step * step
            found[3, i] = math.sqrt(error) * step * 1.000001 + 8 * EPSILON * norm + SMALLEST_ERROR
        else:
            for k in range(len(point)):
                codes[i, k] = point[k]
            rounding = 2.0**-24 if codes.itemsize == 4 else 0.0
            found[0, i], found[2, i] = 1, square
            found[3, i] = (rounding + 8 * EPSILON) * norm + SMALLEST_ERROR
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
        mixed, before[i] = np.uint64(groups[i]), -1
        for k in range(words.shape[1]):
            word = np.uint64(words[i, k])
            word = np.uint64(0) if word == minus_zero else word
            mixed += (word ^ (word >> np.uint64(4 * words.itemsize))) * factors[k]
        hashes[i] = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hashes[i] >> np.uint64(64 - bits))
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
