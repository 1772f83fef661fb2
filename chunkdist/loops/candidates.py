"""Sweep a screen across two batches, and collect the pairs that it cannot rule out.

A pair's distance lies between a low and a high bound. Each row keeps the k least high bounds,
the greatest of which is its cutoff. A pair is a candidate while its low bound is within that.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import (
    call_loop,
    count_bits,
    jit,
    jit_helper,
    jit_inline,
    lowest_bit,
    unsigned,
)
from chunkdist.loops.lanes import LANES, at_most, least, load, store
from chunkdist.loops.select import Allowed, is_allowed, with_handicaps
from chunkdist.loops.sorting import likely_cutoff, room_to_guess

STEP, SIZE, ERROR, REACH, SLACK = range(TERMS := 5)
"""Planes of numbers about each point. `engine.screens.products` says what they are."""
LOOSER = 1e-6  # Covers the rounding of a reported value, which decides ties.
LARGEST_REACH, SHUT = 1e31, -1e32
DONE, CROWDED, PAUSED, COARSE = range(4)
OUT, IN_DOUBT, SURE = range(3)
WORD = 64  # Pairs whose bits are looked at together.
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
    handicaps: np.ndarray


class Candidates(NamedTuple):
    """Pairs that passed a screen, each with a low bound of its distance."""

    i: np.ndarray
    j: np.ndarray
    low: np.ndarray

    @classmethod
    def with_room(cls, pairs: int) -> "Candidates":
        return cls(np.empty(pairs, np.int32), np.empty(pairs, np.int32), np.empty(pairs))


class Sweep(NamedTuple):
    """The settings of one pass of a screen over two batches."""

    address: int
    height: int
    width: int
    slab: int
    """Columns that meet every row before the next ones do; they stay in cache meanwhile."""
    first_slab: int
    """The columns of the first, which is wider, so that the cutoffs are tight after it."""
    rows: int
    columns: int
    is_product: bool
    is_unsigned: bool
    has_highs: bool
    """Whether pairs have high bounds too. Points that were projected have only low ones."""
    k: int
    """How many high bounds make a cutoff; 0 if the cutoffs stay as they are."""
    may_meet_itself: bool
    rounding: float
    """The error of a squared distance, relative to the sum of its points' squared norms."""
    resolution: float
    pause_after: int
    """The number of pairs after which it pauses."""
    doubtful_share: float
    doubtful_allowance: float
    """The pairs in doubt for each row, beyond `doubtful_share`, that make the screen too coarse."""


@jit_inline
def loosened(high: float, resolution: float) -> float:
    return high + LOOSER * abs(high) + resolution if high > -np.inf else high


@jit_inline
def replace_greatest(heaps: np.ndarray, row: int, value: float) -> None:
    heap, parent, last = heaps[unsigned(row)], 0, heaps.shape[1] - 1
    while 2 * parent < last:
        child = 2 * parent + 1
        child += heap[unsigned(min(child + 1, last))] > heap[unsigned(child)]
        if heap[unsigned(child)] <= value:
            break
        heap[unsigned(parent)], parent = heap[unsigned(child)], child
    heap[unsigned(parent)] = value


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


class _Strip(NamedTuple):
    """What a few rows of x make of a slab: for each row, its products and the bits that passed."""

    products: np.ndarray
    masks: np.ndarray
    taken: np.ndarray
    """The bits that have been dealt with."""
    guesses: np.ndarray
    groups: np.ndarray
    """Room for `_keep_likeliest`."""


@jit_inline
def _test_strip(
    sweep: Sweep,
    x: CodedRows,
    y: CodedRows,
    strip: _Strip,
    top: int,
    span: tuple[int, int],
    is_ready: int,
) -> None:
    (first, stop), depth, word = span, x.codes.shape[1], x.terms.itemsize
    for row in range(sweep.height):  # The loop may write only a part of the last word.
        strip.masks[row, (stop - first - 1) // WORD] = 0
    call_loop(sweep.address, (
        np.int64(x.codes.ctypes.data) + top * depth * word, depth,
        np.int64(x.starts.ctypes.data) + top * x.starts.shape[1] * word,
        np.int64(x.terms.ctypes.data) + top * word, x.terms.shape[1],
        np.int64(y.codes.ctypes.data) + first * depth * word, stop - first,
        np.int64(y.terms.ctypes.data) + first * word, y.terms.shape[1],
        np.int64(strip.products.ctypes.data), np.int64(strip.masks.ctypes.data),
        strip.products.shape[1], is_ready,
    ))  # fmt: skip


@jit_inline
def _keep_likeliest(
    sweep: Sweep,
    x: CodedRows,
    y: CodedRows,
    strip: _Strip,
    i: int,
    row: int,
    span: tuple[int, int],
    first: int,
) -> None:
    """Leave only those of a row's bits whose pairs look like its k closest in some columns."""
    start, stop, guesses = (span[0] - first) // LANES * LANES, span[1] - first, strip.guesses
    factor, y_step = -2 * x.terms[STEP, i], y.terms.shape[1]
    for at in range(start, stop, LANES):
        product = load(strip.products[row], at) * load(y.terms, STEP * y_step + first + at) * factor
        if sweep.is_unsigned:
            product = least(product, product * -1)
        store(
            guesses,
            at,
            load(y.terms, SIZE * y_step + first + at) * (0 if sweep.is_product else 1) + product,
        )
    cutoff = likely_cutoff(guesses, start, stop, sweep.k + sweep.may_meet_itself, strip.groups)
    for word in range(start // WORD, (stop + WORD - 1) // WORD):
        bits = unsigned(0)
        for at in range(0, WORD, LANES):
            bits |= at_most(load(guesses, word * WORD + at), cutoff) << unsigned(at)
        strip.masks[row, word] &= bits


@jit_inline
def _bounds(
    sweep: Sweep, x: CodedRows, y: CodedRows, i: int, j: int, product: float
) -> tuple[float, float]:
    """The least and the greatest that a pair's distance can be."""
    product *= np.float64(x.terms[STEP, i]) * y.terms[STEP, j]
    product = abs(product) if sweep.is_unsigned else product
    x_size, y_size = np.float64(x.terms[SIZE, i]), np.float64(y.terms[SIZE, j])
    x_error, y_error = np.float64(x.terms[ERROR, i]), np.float64(y.terms[ERROR, j])
    if sweep.is_product:
        margin = x_error * y_size + x_size * y_error
        return -product - margin, -product + margin
    square = x_size + y_size - 2 * product
    low = math.sqrt(max(square, 0.0)) - (x_error + y_error)
    square += 3 * sweep.rounding * (x_size + y_size)
    return low, math.sqrt(max(square, 0.0)) + (x_error + y_error)


@jit_inline
def _offer(sweep: Sweep, side: CodedRows, row: int, low: float, high: float) -> int:
    """Tighten a row's cutoff by a pair. Says whether the pair is out, in doubt, or surely in."""
    if not low <= loosened(side.highs[row, 0], sweep.resolution):
        return OUT
    if not (sweep.has_highs and high < side.highs[row, 0]):
        return IN_DOUBT
    if sweep.k:
        replace_greatest(side.highs, row, high)
        error = side.terms[ERROR, row]
        side.terms[REACH, row] = _reach(
            side.highs[row, 0], error, sweep.resolution, sweep.is_product
        )
    return SURE


@jit_helper
def _sweep_strip(
    sweep: Sweep,
    x: CodedRows,
    y: CodedRows,
    allowed: Allowed,
    strip: _Strip,
    top: int,
    span: tuple[int, int],
    found: Candidates,
    progress: np.ndarray,
) -> None:
    """Collect the candidates of a few rows in a `span` of columns."""
    first, words = span[0], (span[1] - span[0] + WORD - 1) // WORD
    count, doubtful, is_mirrored = progress[COUNT], 0, len(y.highs) > 0
    for turn in range(2):
        _test_strip(sweep, x, y, strip, top, span, turn)
        is_split = False
        for row in range(min(sweep.height, sweep.rows - top)):
            i, masks, taken, passing = top + row, strip.masks[row], strip.taken[row], 0
            for word in range(words):
                masks[word] &= ~taken[word] if turn else ~unsigned(0)
                passing += count_bits(masks[word])
            # Where many pass, the likeliest go first. Most of the rest then fail a second test.
            if not turn and sweep.has_highs and 0 < sweep.k < (passing - 4) // 2:
                own = max(span[0], allowed.first[i]), min(span[1], allowed.stop[i])
                if own[0] < own[1]:
                    _keep_likeliest(sweep, x, y, strip, i, row, own, first)
                    is_split = True
            for word in range(words):
                taken[word] = mask = masks[word]
                while mask:
                    at = word * WORD + lowest_bit(mask)
                    mask &= mask - unsigned(1)
                    j = first + at
                    if not is_allowed(allowed, i, j):
                        continue
                    low, high = _bounds(sweep, x, y, i, j, np.float64(strip.products[row, at]))
                    low = with_handicaps(low, x.handicaps, i, y.handicaps, j)
                    high = with_handicaps(high, x.handicaps, i, y.handicaps, j)
                    state = _offer(sweep, x, i, low, high) if y.terms[SLACK, j] > SHUT / 2 else OUT
                    if is_mirrored and x.terms[SLACK, i] > SHUT / 2:
                        state = max(state, _offer(sweep, y, j, low, high))
                    found.i[count], found.j[count], found.low[count] = i, j, low
                    count, doubtful = count + (state != OUT), doubtful + (state == IN_DOUBT)
        if not is_split:
            break
    progress[COUNT] = count
    progress[DOUBTFUL] += doubtful
    progress[PAIRS] += sweep.height * (span[1] - span[0])


@jit
def run_sweep(
    sweep: Sweep,
    x: CodedRows,
    y: CodedRows,
    allowed: Allowed,
    found: Candidates,
    progress: np.ndarray,
    can_start_again: bool,
) -> int:
    """Go on from `progress` until there is a reason to stop, which is returned."""
    height, kind, room = sweep.height, x.terms.dtype, (sweep.first_slab + WORD - 1) // WORD * WORD
    masks, taken = np.empty((2, height, room // WORD), np.uint64)
    guesses, groups = np.zeros(room, kind), np.empty(room_to_guess(sweep.k + 1), kind)
    strip = _Strip(np.zeros((height, room), kind), masks, taken, guesses, groups)
    pause = progress[PAIRS] + sweep.pause_after
    while progress[COLUMN] < sweep.columns:
        left = progress[COLUMN]
        right = min(left + (sweep.slab if left else sweep.first_slab), sweep.columns)
        for top in range(progress[ROW], sweep.rows, height):
            first, stop = right, left
            for i in range(top, min(top + height, sweep.rows)):
                if allowed.first[i] < right and allowed.stop[i] > left:
                    first, stop = min(first, allowed.first[i]), max(stop, allowed.stop[i])
            first, stop = max(first, left) // sweep.width * sweep.width, min(stop, right)
            if first >= stop:
                continue
            progress[ROW] = top
            if progress[COUNT] + height * room >= len(found.i):
                progress[COUNT] = drop_passed(
                    found, progress[COUNT], x.highs, y.highs, sweep.resolution
                )
                if 2 * progress[COUNT] > len(found.i):
                    return CROWDED
            if can_start_again and _is_coarse(sweep, progress, sweep.rows if left else top):
                return COARSE
            _sweep_strip(sweep, x, y, allowed, strip, top, (first, stop), found, progress)
        progress[COLUMN], progress[ROW] = right, 0
        if right < sweep.columns and _is_coarse(sweep, progress, sweep.rows):
            return COARSE
        if progress[PAIRS] > pause:
            return PAUSED
    return DONE


@jit_inline
def _is_coarse(sweep: Sweep, progress: np.ndarray, rows: int) -> bool:
    allowed = sweep.doubtful_share * progress[PAIRS] + sweep.doubtful_allowance * rows + 1024
    return progress[DOUBTFUL] > allowed
