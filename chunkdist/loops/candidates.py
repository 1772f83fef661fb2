"""Sweep a screen across two batches, and collect the pairs that it cannot rule out.

A pair's distance lies between a low and a high bound. Each row keeps the k least high bounds,
the greatest of which is its cutoff. A pair is a candidate while its low bound is within that.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import call_loop, jit, jit_inline, lowest_bit
from chunkdist.loops.select import Allowed, is_excluded

STEP, SIZE, ERROR, REACH, SLACK = range(TERMS := 5)
"""Planes of numbers about each point. `engine.screens.products` says what they are."""
LOOSER = 1e-6  # Covers the rounding of a reported value, which decides ties.
LARGEST_REACH, SHUT = 1e31, -1e32
DONE, CROWDED, PAUSED, COARSE = range(4)
COLUMN, ROW, COUNT, PAIRS, DOUBTFUL = range(5)
"""The entries of a sweep's progress."""


class CodedRows(NamedTuple):
    """One side of a sweep: its points' codes, and their cutoffs."""

    codes: np.ndarray
    """Words: a row for each point of x, and packed groups for y."""
    starts: np.ndarray
    terms: np.ndarray
    highs: np.ndarray
    """A heap for each row, with the greatest first. Empty for a side that seeks nothing."""


class Candidates(NamedTuple):
    """Pairs that passed a screen, each with a low bound of its distance."""

    i: np.ndarray
    j: np.ndarray
    low: np.ndarray


class Sweep(NamedTuple):
    """The settings of one pass of a screen over two batches."""

    address: int
    height: int
    width: int
    slab: int
    """Columns that meet every row before the next ones do; they stay in cache meanwhile."""
    rows: int
    columns: int
    is_product: bool
    has_highs: bool
    """Whether pairs have high bounds too. Points that were projected have only low ones."""
    tightens: bool
    """Whether high bounds lower the cutoffs."""
    rounding: float
    """The error of a squared distance, relative to the sum of its points' squared norms."""
    resolution: float
    pause_after: int
    """The number of pairs after which it pauses."""
    doubtful_share: float
    doubtful_allowance: float
    """The pairs in doubt, beyond `doubtful_share`, past which the screen is too coarse."""


@jit_inline
def loosened(high: float, resolution: float) -> float:
    return high + LOOSER * abs(high) + resolution if high > -np.inf else high


@jit_inline
def replace_greatest(heaps: np.ndarray, row: int, value: float) -> None:
    parent, size = 0, heaps.shape[1]
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += heaps[row, min(child + 1, size - 1)] > heaps[row, child]
        if heaps[row, child] <= value:
            break
        heaps[row, parent], parent = heaps[row, child], child
    heaps[row, parent] = value


@jit_inline
def _reach(high: float, error: float, resolution: float, is_product: bool) -> float:
    reach = loosened(high, resolution) + (0.0 if is_product else error)
    reach += LOOSER * abs(reach)
    return reach if reach < LARGEST_REACH else SHUT if high == -np.inf else LARGEST_REACH


@jit
def set_reaches(side: CodedRows, sweep: Sweep) -> None:
    for row in range(len(side.highs)):
        high, error = side.highs[row, 0], side.terms[ERROR, row]
        side.terms[REACH, row] = _reach(high, error, sweep.resolution, sweep.is_product)


@jit
def drop_passed(
    found: Candidates, count: int, x_highs: np.ndarray, y_highs: np.ndarray, resolution: float
) -> int:
    """Keep the candidates that are still within a cutoff, and say how many those are."""
    kept = 0
    for n in range(count):
        i, j, low = found.i[n], found.j[n], found.low[n]
        high = max(x_highs[i, 0], y_highs[j, 0]) if len(y_highs) else x_highs[i, 0]
        found.i[kept], found.j[kept], found.low[kept] = i, j, low
        kept += not low > loosened(high, resolution)
    return kept


@jit
def run_sweep(
    sweep: Sweep,
    x: CodedRows,
    y: CodedRows,
    allowed: Allowed,
    found: Candidates,
    progress: np.ndarray,
) -> int:
    """Go on from `progress` until there is a reason to stop, which is returned."""
    height, width, resolution = sweep.height, sweep.width, sweep.resolution
    x_terms, y_terms, x_highs, y_highs = x.terms, y.terms, x.highs, y.highs
    depth, word, both = x.codes.shape[1], x_terms.itemsize, len(y_highs) > 0
    products = np.empty(height * sweep.slab, x_terms.dtype)
    masks = np.empty(height * sweep.slab // width, np.uint64)
    count = progress[COUNT]
    doubtful = progress[DOUBTFUL]
    pause = progress[PAIRS] + sweep.pause_after
    while progress[COLUMN] < sweep.columns:
        # The first slabs are narrow, since nearly all of their pairs pass.
        left = progress[COLUMN]
        right = min(left + min(max(left // width * width, width), sweep.slab), sweep.columns)
        for top in range(progress[ROW], sweep.rows, height):
            first, stop = right, left
            for i in range(top, min(top + height, sweep.rows)):
                if allowed.first[i] < right and allowed.stop[i] > left:
                    first, stop = min(first, allowed.first[i]), max(stop, allowed.stop[i])
            first, stop = max(first, left) // width * width, min(stop, right)
            if first >= stop:
                continue
            if count + height * sweep.slab > len(found.i):
                count = drop_passed(found, count, x_highs, y_highs, resolution)
                if 2 * count > len(found.i):
                    progress[ROW], progress[COUNT], progress[DOUBTFUL] = top, count, doubtful
                    return CROWDED
            call_loop(sweep.address, (
                np.int64(x.codes.ctypes.data) + top * depth * word, depth,
                np.int64(x.starts.ctypes.data) + top * x.starts.shape[1] * word,
                np.int64(x_terms.ctypes.data) + top * word, x_terms.shape[1],
                np.int64(y.codes.ctypes.data) + first * depth * word, stop - first,
                np.int64(y_terms.ctypes.data) + first * word, y_terms.shape[1],
                np.int64(products.ctypes.data), np.int64(masks.ctypes.data),
            ))  # fmt: skip
            progress[PAIRS] += height * (stop - first)
            for entry in range(-(-(stop - first) // width) * height):
                mask = masks[entry]
                if not mask:
                    continue
                group = int(np.uint32(entry) // np.uint32(height))  # Unsigned division is faster.
                i = top + entry - group * height
                while mask:
                    lane = lowest_bit(mask)
                    mask &= mask - np.uint64(1)
                    j = first + group * width + lane
                    if not allowed.first[i] <= j < allowed.stop[i] or is_excluded(allowed, i, j):
                        continue
                    product = np.float64(products[entry * width + lane])
                    product *= np.float64(x_terms[STEP, i]) * y_terms[STEP, j]
                    x_size, y_size = np.float64(x_terms[SIZE, i]), np.float64(y_terms[SIZE, j])
                    x_error, y_error = np.float64(x_terms[ERROR, i]), np.float64(y_terms[ERROR, j])
                    if sweep.is_product:
                        margin = x_error * y_size + x_size * y_error
                        low, high = -product - margin, -product + margin
                    else:
                        square = x_size + y_size - 2 * product
                        low = math.sqrt(max(square, 0.0)) - (x_error + y_error)
                        square += 3 * sweep.rounding * (x_size + y_size)
                        high = math.sqrt(max(square, 0.0)) + (x_error + y_error)
                    high = high if sweep.has_highs else np.inf
                    is_wanted = is_sure = False
                    if y_terms[SLACK, j] > SHUT / 2 and low <= loosened(x_highs[i, 0], resolution):
                        is_wanted, is_sure = True, high < x_highs[i, 0]
                        if is_sure and sweep.tightens:
                            replace_greatest(x_highs, i, high)
                            x_terms[REACH, i] = _reach(
                                x_highs[i, 0], x_error, resolution, sweep.is_product
                            )
                    if (
                        both
                        and x_terms[SLACK, i] > SHUT / 2
                        and low <= loosened(y_highs[j, 0], resolution)
                    ):
                        is_wanted = True
                        if high < y_highs[j, 0] and sweep.tightens:
                            is_sure = True
                            replace_greatest(y_highs, j, high)
                            y_terms[REACH, j] = _reach(
                                y_highs[j, 0], y_error, resolution, sweep.is_product
                            )
                    found.i[count], found.j[count], found.low[count] = i, j, low
                    count += is_wanted
                    doubtful += is_wanted and not is_sure
        progress[COLUMN] = right
        progress[ROW] = 0
        progress[COUNT] = count
        progress[DOUBTFUL] = doubtful
        is_coarse = doubtful > sweep.doubtful_share * progress[PAIRS] + sweep.doubtful_allowance
        if is_coarse and right < sweep.columns:
            return COARSE
        if progress[PAIRS] > pause:
            return PAUSED
    return DONE
