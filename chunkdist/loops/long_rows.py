"""Products of rows that are far longer than they are many, such as the columns of a table.

The vectors run along the features, so that few rows fill them as well as many do. Rows are copied
once into a `Strip`, and centred in place.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_sums, unsigned
from chunkdist.loops.layouts import copy_into, mirror
from chunkdist.loops.numerics import FLOAT64, borrow
from chunkdist.loops.reduce import STEP_WORK
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor
from chunkdist.runtime.progress import check_stop

DEPTH = 128  # Vectors that are summed in a row, before their sum joins a total in float64.
ROUNDINGS = DEPTH + 8
SLAB = 48  # Rows of y that stay in the second cache while all rows of x go by.
RUN = 4096


class Strip(NamedTuple):
    """A copy of some rows, with zeros after the first `length` features to fill the last vector."""

    cells: np.ndarray
    length: int

    @classmethod
    def of(cls, rows: np.ndarray, dtype: np.dtype) -> "Strip":
        line, length = 64 // dtype.itemsize, rows.shape[1]
        # With an odd number of lines, rows do not compete for the same places in the cache.
        cells = borrow((len(rows), (-(-length // line) | 1) * line), dtype)
        copy_into(cells[:, :length], rows)
        cells[:, length:] = 0
        return cls(cells, length)


def _block(is_short: bool) -> tuple[int, int]:
    """The rows of x and of y whose sums are in registers at one time."""
    return (2, 2) if is_short else (4, 3) if processor().registers < 32 else (6, 4)


@cache_loops
def _product_loop(dtype: np.dtype, block: tuple[int, int]) -> Loop:
    code = Code(
        "ptr %x, i64 %top, i64 %bottom, ptr %y, i64 %ny, i64 %d, i64 %is_upper, ptr %out, i64 %step"
    )
    (height, width), lanes = block, processor().vector_bytes // dtype.itemsize
    wide, single, total = (
        Vectors(code, *each) for each in ((dtype, lanes), (dtype, 1), (FLOAT64, 1))
    )

    def rows_from(pointer: str, first: str, count: int, stop: str) -> list[str]:
        """Rows past the end repeat the last one. `%out` has room for their sums."""
        numbers = [code.least(code.add(first, n), code.add(stop, -1)) for n in range(count)]
        return [wide.at(pointer, code.add(0, number, "%d")) for number in numbers]

    with (
        code.loop(0, "%d", DEPTH * lanes) as k0,
        code.loop(0, "%ny", SLAB) as j0,
        code.loop("%top", "%bottom", height) as i,
    ):
        x_rows = rows_from("%x", i, height, "%bottom")
        k1, j1 = (
            code.least(code.add(k0, DEPTH * lanes), "%d"),
            code.least(code.add(j0, SLAB), "%ny"),
        )
        diagonal = code.add(0, code.add(0, code(f"udiv i64 {i}, {width}"), width), "%is_upper")
        with code.loop(code.greatest(j0, diagonal), j1, width) as j:
            y_rows, sums = rows_from("%y", j, width, "%ny"), [wide.constant(0)] * (height * width)
            with code.loop(k0, k1, lanes, wide.type, sums) as k:
                theirs = [wide.load(row, k) for row in y_rows]
                for row in range(height):
                    u, own = wide.load(x_rows[row], k), slice(row * width, (row + 1) * width)
                    sums[own] = [wide.apply("fma", u, *each) for each in zip(theirs, sums[own])]
            for vector, (row, column) in zip(sums, product(range(height), range(width))):
                at = code.add(code.add(j, column), code.add(i, row), "%step")
                added = total.cast(wide.across_lanes("add", vector), single)
                total.store(total.apply("add", total.load("%out", at), added), "%out", at)
    return code.compile()


def products(x: Strip, y: Strip) -> np.ndarray:
    """``x @ y.T``, with at most `ROUNDINGS` in the strips' type between a term and its total."""
    (rows, features), columns = x.cells.shape, len(y.cells)
    assert (y.cells.shape[1], y.cells.dtype) == (
        features,
        x.cells.dtype,
    )  # The loop checks nothing.
    height, width = block = _block(min(rows, columns) < 3)
    out, loop = np.zeros((rows + height, columns + width)), _product_loop(x.cells.dtype, block)
    step = max(1, STEP_WORK // (features * columns) // SLAB) * SLAB
    for top in range(0, rows, step):
        check_stop()
        loop(
            x.cells.ctypes.data, top, min(top + step, rows), y.cells.ctypes.data, columns,
            features, x is y, out.ctypes.data, out.shape[1],
        )  # fmt: skip
    if x is y:
        mirror(out[:rows, :columns])
    return out[:rows, :columns]


@jit
def _subtract(value: float, origin: float, scale: float) -> float:
    return value * scale - origin * scale  # Apart, so that no sum's freedom reorders it.


@jit_sums
def _move(
    cells: np.ndarray, i: int, length: int, origin: float, scale: float
) -> tuple[float, float]:
    """Turn a row into (row − origin)·scale, and give the sums of that and of its squares."""
    total = squares = 0.0
    for start in range(0, length, RUN):
        own_total = own_squares = 0.0
        for k in range(unsigned(start), unsigned(min(start + RUN, length))):
            cells[i, k] = moved = _subtract(np.float64(cells[i, k]), origin, scale)
            own_total, own_squares = own_total + moved, own_squares + moved * moved
        total, squares = total + own_total, squares + own_squares
    return total, squares


@jit
def roughly_centre(strip: Strip, is_centred: bool) -> np.ndarray:
    """Subtract a typical value from each row, or else 0. Gives that, the sum, and that of squares.

    The value is one of the row's own, so that a constant row becomes zeros.
    """
    cells, length = strip
    found = np.zeros((3, len(cells)))
    for i in range(len(cells)):
        sample = cells[i, : length : max(1, length // 32)]
        if is_centred:
            mean, found[0, i] = sample.mean(), sample[0]
            for value in sample:
                found[0, i] = value if abs(value - mean) < abs(found[0, i] - mean) else found[0, i]
        found[1, i], found[2, i] = _move(cells, i, length, found[0, i], 1.0)
    return found


@jit
def _in_order(bits: np.int64) -> np.int64:
    """Between the bits of a float and an integer that sorts as the float does, either way."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@jit_sums
def _extents(cells: np.ndarray, i: int, length: int) -> tuple[int, float, float, float]:
    """The count, the least and the greatest of a row's finite values, and their sum / `length`."""
    top = np.float64(np.inf).view(np.int64)
    count, low, high, mean, share = 0, top, ~top, 0.0, 1 / max(length, 1)
    for k in range(unsigned(length)):
        value = np.float64(cells[i, k])
        is_present, key = abs(value) < np.inf, _in_order(value.view(np.int64))
        count += int(is_present)
        mean += _subtract(value, 0.0, share) if is_present else 0.0
        # The least of floats is not taken on vectors, for fear of NaN.
        low, high = min(low, key if is_present else top), max(high, key if is_present else ~top)
    least, greatest = np.int64(_in_order(low)), np.int64(_in_order(high))
    return count, float(least.view(np.float64)), float(greatest.view(np.float64)), mean


@jit
def centre_in_units(strip: Strip) -> np.ndarray:
    """Turn each row of float64 into deviations from its mean, in its unit, with zeros for gaps.

    For each row, this gives the count, the least, the greatest and the rounded mean of its finite
    values, and the sums of the deviations and of their squares.
    """
    cells, length = strip
    found = np.empty((6, len(cells)))
    for i in range(len(cells)):
        count, low, high, mean = _extents(cells, i, length)
        origin = min(max(mean * (length / count), low), high) if count else 0.0
        for k in range(length if count < length else 0):
            cells[i, k] = cells[i, k] if abs(cells[i, k]) < np.inf else origin
        scale = math.ldexp(1.0, 1 - math.frexp(max(-low, high, 2.0**-1000))[1])
        found[0, i], found[1, i], found[2, i], found[3, i] = count, low, high, origin
        found[4, i], found[5, i] = _move(cells, i, length, origin, scale)
    return found
