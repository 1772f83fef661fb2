"""Products of rows that are far longer than they are many, such as the columns of a table.

The vectors run along the features, so that few rows fill them as well as many do. Rows are copied
once, and centred in place.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from chunkdist.loops.jit import call_loop, jit, jit_sums, unsigned
from chunkdist.loops.layouts import FEW_CELLS, SIDE, copy_into, mirror, transposing_loop
from chunkdist.loops.numerics import FLOAT32, FLOAT64, borrow
from chunkdist.loops.reduce import STEP_WORK
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop

DEPTH = 64  # Vectors of a few rows that stay in the first cache, and are summed in a row.
SINGLE_DEPTH = 8  # In float32, only so many are, before their sum joins a total in float64.
SLAB = 96  # Rows of y that stay in the second cache while all rows of x go by.
RUN = 4096
STRETCH_CELLS, SAMPLES = 2**14, 64


def roundings(dtype: np.dtype) -> int:
    """The most roundings in this type that lie between two values and the total of products."""
    return DEPTH + 8 if dtype == FLOAT64 else SINGLE_DEPTH + 3


def _cells_for(rows: int, length: int, dtype: np.dtype) -> np.ndarray:
    """With an odd number of lines, rows do not compete for the same places in the cache."""
    line = 64 // dtype.itemsize
    return borrow((rows, (-(-length // line) | 1) * line), dtype)


class Strip(NamedTuple):
    """A copy of some rows, with zeros after the first `length` features to fill the last vector."""

    cells: np.ndarray
    length: int

    @classmethod
    def of(cls, rows: np.ndarray, dtype: np.dtype) -> "Strip":
        cells, length = _cells_for(len(rows), rows.shape[1], dtype), rows.shape[1]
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
    wide, total = Vectors(code, dtype, lanes), Vectors(code, FLOAT64, 1)
    double = Vectors(code, FLOAT64, processor().vector_bytes // 8)
    spill = code(f"alloca {double.type}, i32 {height * width}")

    def rows_from(pointer: str, first: str, count: int, stop: str) -> list[str]:
        """Rows past the end repeat the last one. `%out` has room for their sums."""
        numbers = [code.least(code.add(first, n), code.add(stop, -1)) for n in range(count)]
        return [wide.at(pointer, code.add(0, number, "%d")) for number in numbers]

    def products(start: str, stop: str) -> list[str]:
        sums = [wide.constant(0)] * (height * width)
        with code.loop(start, stop, lanes, wide.type, sums) as k:
            theirs = [wide.load(row, k) for row in y_rows]
            for row in range(height):
                u, own = wide.load(x_rows[row], k), slice(row * width, (row + 1) * width)
                sums[own] = [wide.apply("fma", u, *each) for each in zip(theirs, sums[own])]
        return sums

    def widened_products(start: str, stop: str) -> list[str]:
        places = range(0, height * width * double.lanes, double.lanes)
        for at in places:
            double.store(double.constant(0), spill, at)
        with code.loop(start, stop, SINGLE_DEPTH * lanes) as k:
            run = products(k, code.least(code.add(k, SINGLE_DEPTH * lanes), stop))
            for at, vector in zip(places, run):
                half = double.cast(wide.halved("add", vector), wide.half)
                double.store(double.apply("add", double.load(spill, at), half), spill, at)
        return [double.load(spill, at) for at in places]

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
            y_rows = rows_from("%y", j, width, "%ny")
            sums = products(k0, k1) if dtype == FLOAT64 else widened_products(k0, k1)
            for vector, (row, column) in zip(sums, product(range(height), range(width))):
                at = code.add(code.add(j, column), code.add(i, row), "%step")
                added = double.across_lanes("add", vector)
                total.store(total.apply("add", total.load("%out", at), added), "%out", at)
    return code.compile()


def _room_for_products(rows: int, columns: int) -> np.ndarray:
    height, width = _block(min(rows, columns) < 3)
    return np.zeros((rows + height, columns + width))


def own_products(strip: Strip) -> np.ndarray:
    """``x @ x.T``, with no more error than its `roundings`."""
    (rows, features), cells = strip.cells.shape, strip.cells.ctypes.data
    out, loop = _room_for_products(rows, rows), _product_loop(strip.cells.dtype, _block(rows < 3))
    step = max(1, STEP_WORK // (features * rows) // SLAB) * SLAB
    for top in range(0, rows, step):
        check_stop()
        bottom = min(top + step, rows)
        loop(cells, top, bottom, cells, rows, features, 1, out.ctypes.data, out.shape[1])
    mirror(out[:rows, :rows])
    return out[:rows, :rows]


class RowSums(NamedTuple):
    """For each row, what was taken off its values, and the sums of the rest and of its squares."""

    origin: np.ndarray
    total: np.ndarray
    squares: np.ndarray


class _Side(NamedTuple):
    """Long rows on their way through the cache."""

    flat: np.ndarray
    """The memory that they lie in, whichever way round."""
    steps: tuple[int, int]
    cells: np.ndarray
    """Room for a stretch of them."""
    sums: np.ndarray
    """The fields of `RowSums`."""
    turning: int
    """The address of a loop that transposes a stretch of them, or 0."""

    @classmethod
    def of(
        cls, rows: np.ndarray, dtype: np.dtype, stretch: int, is_centred: bool
    ) -> tuple["_Side", Loop | None]:
        """The side, and its loop, whose code lasts only as long as the caller holds it."""
        if min(rows.strides) <= 0 or not rows.flags.aligned:
            rows = rows.copy()
        down, across = (stride // rows.itemsize for stride in rows.strides)
        span = (len(rows) - 1) * down + (rows.shape[1] - 1) * across + 1
        sums = np.zeros((3, len(rows)))
        if is_centred:
            samples = rows[:, :: max(1, rows.shape[1] // SAMPLES)].astype(float)
            # Less this, a constant row is zeros.
            sums[0] = samples.mean(axis=1).clip(samples.min(axis=1), samples.max(axis=1))
        flat = as_strided(rows, (span,), (rows.itemsize,))
        is_large = len(rows) >= SIDE and rows.size >= FEW_CELLS and stretch >= 2 * SIDE
        can_turn = down == 1 < across and is_large and rows.dtype in (FLOAT32, FLOAT64)
        loop = transposing_loop(rows.dtype, dtype, len(rows), stretch) if can_turn else None
        cells = _cells_for(len(rows), stretch, dtype)
        return cls(flat, (down, across), cells, sums, loop.address if loop else 0), loop


def moved_products(
    x: np.ndarray, y: np.ndarray, dtype: np.dtype, is_centred: bool
) -> tuple[np.ndarray, RowSums, RowSums] | None:
    """The products of rows, each less a rough mean if centred; None if one has a gap.

    They round as `own_products` do. A stretch of features at a time goes through the cache.
    """
    assert x.shape[1] == y.shape[1]  # The loops check nothing.
    length, rows = x.shape[1], len(x) if y is x else len(x) + len(y)
    unit = DEPTH * processor().vector_bytes // dtype.itemsize
    stretch = min(max(1, STRETCH_CELLS // rows // unit) * unit, length)
    sides = [_Side.of(each, dtype, stretch, is_centred) for each in ((x,) if y is x else (x, y))]
    own, theirs = sides[0][0], sides[-1][0]
    out, loop = (
        _room_for_products(len(x), len(y)),
        _product_loop(dtype, _block(min(len(x), len(y)) < 3)),
    )
    for span in spans(length, max(1, STEP_WORK // (len(x) * len(y) * stretch)) * stretch):
        check_stop()
        if not _add_products(
            loop.address, own, theirs, y is x, span.start, span.stop, stretch, out
        ):
            return None
    products = out[: len(x), : len(y)]
    if y is x:
        mirror(products)
    return products, RowSums(*own.sums), RowSums(*theirs.sums)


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
def _take_stretch(side: _Side, start: int, length: int) -> bool:
    """Copy and move some features of the rows, and add to their sums. Says if those are finite."""
    flat, (down, across), cells, sums, turning = side
    if turning and length >= 2 * SIDE:
        source = np.int64(flat.ctypes.data) + start * across * flat.itemsize
        call_loop(turning, (
            np.int64(1), length, len(cells), source, np.int64(0), across,
            np.int64(cells.ctypes.data), np.int64(0), cells.shape[1],
        ))  # fmt: skip
    elif across > 1:  # A few features at a time, while the lines that hold them stay in cache.
        for first in range(0, length, 32):
            for i in range(len(cells)):
                for k in range(first, min(first + 32, length)):
                    cells[i, unsigned(k)] = flat[unsigned(i * down + (start + k) * across)]
    are_finite = True
    for i in range(len(cells)):
        if across == 1:
            row = flat[i * down + start :]
            for k in range(unsigned(length)):
                cells[i, k] = row[k]
        cells[i, length:] = 0
        total, squares = _move(cells, i, length, sums[0, i], 1.0)
        sums[1, i] += total
        sums[2, i] += squares
        are_finite &= squares < np.inf
    return are_finite


@jit
def _add_products(
    address: int, x: _Side, y: _Side, is_self: bool, first: int, stop: int, stretch: int,
    out: np.ndarray,
) -> bool:  # fmt: skip
    for start in range(first, stop, stretch):
        length = min(stretch, stop - start)
        if not (_take_stretch(x, start, length) and (is_self or _take_stretch(y, start, length))):
            return False
        call_loop(address, (
            np.int64(x.cells.ctypes.data), np.int64(0), len(x.cells), np.int64(y.cells.ctypes.data),
            len(y.cells), x.cells.shape[1], np.int64(is_self), np.int64(out.ctypes.data),
            out.shape[1],
        ))  # fmt: skip
    return True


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
