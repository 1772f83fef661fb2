"""Count the bits that rows of 32-bit words share: for a tile, for listed pairs, and in a search.

A search orders pairs by a *gap*, of which the metric is a rising function. Within a cutoff, the
shared bits are then at least a linear function of the partner's, which a vector can test.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from chunkdist.loops.candidates import Candidates, replace_greatest
from chunkdist.loops.jit import count_bits, intrinsic, jit, jit_inline, lowest_bit, unsigned
from chunkdist.loops.lanes import LANES, Lanes, at_most, load, store
from chunkdist.loops.layouts import in_groups
from chunkdist.loops.numerics import FLOAT32
from chunkdist.loops.select import Allowed, is_allowed

DIFFERING, SHARE, UNSHARED = range(3)
"""The gaps: the bits that differ; those as a share of all set bits; and those not in both."""
MOST_BITS = 2**21  # Counts and their quarters are exact in float32 up to here.
BYTE_WORDS = 31  # The counts of so many words fit in bytes.
SLAB_WORDS = 2**12  # Of y, which stay in the first cache while all of x passes.


@intrinsic
def _shared(typing: Any, rows: Any, row: Any, groups: Any, group: Any, length: Any) -> Any:
    """The bits that ``rows[row]`` shares with each of the `LANES` of ``groups[group]``.

    Bytes are counted, since most processors have a vector instruction for those, or a quick table.
    """

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        own, theirs = (context.make_array(rows)(context, code, each) for each in values[:4:2])
        words, octets = (
            ir.VectorType(ir.IntType(32), LANES),
            ir.VectorType(ir.IntType(8), 4 * LANES),
        )
        count = cgutils.get_or_insert_function(
            code.module, ir.FunctionType(octets, [octets]), f"llvm.ctpop.v{4 * LANES}i8"
        )
        length = values[4]
        first_word = code.gep(own.data, [code.mul(values[1], length)])
        vectors = code.gep(
            code.bitcast(theirs.data, words.as_pointer()), [code.mul(values[3], length)]
        )
        totals, run = (
            cgutils.alloca_once_value(code, words(None)),
            cgutils.alloca_once(code, octets),
        )
        zero, one, step = (length.type(n) for n in (0, 1, BYTE_WORDS))
        with cgutils.for_range_slice(code, zero, length, step) as (start, _):
            code.store(octets(None), run)
            stop = code.add(start, step)
            stop = code.select(code.icmp_signed("<", stop, length), stop, length)
            with cgutils.for_range_slice(code, start, stop, one) as (n, _):
                word = code.insert_element(words(None), code.load(code.gep(first_word, [n])), zero)
                spread = code.shuffle_vector(word, word, words(None))
                both = code.and_(spread, code.load(code.gep(vectors, [n]), align=1))
                code.store(
                    code.add(code.load(run), code.call(count, [code.bitcast(both, octets)])), run
                )
            sums = code.bitcast(code.load(run), words)
            for shift, mask in ((8, 0x00FF00FF), (16, 0x0000FFFF)):
                low, high = sums, code.lshr(sums, words([shift] * LANES))
                sums = code.add(*(code.and_(half, words([mask] * LANES)) for half in (low, high)))
            code.store(code.add(code.load(totals), sums), totals)
        return code.sitofp(code.load(totals), ir.VectorType(ir.FloatType(), LANES))

    return Lanes(types.float32)(rows, types.int64, groups, types.int64, types.int64), generate


def interleave(rows: np.ndarray) -> np.ndarray:
    """The rows in groups of `LANES`, each of which has their words in turn."""
    groups = in_groups(rows.view(FLOAT32), LANES, FLOAT32)
    return groups.reshape(len(groups), -1).view(np.uint32)


@jit
def shared_in_pairs(x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    found = np.empty(len(i))
    for n in range(len(i)):
        u, v, total = x[unsigned(i[n])], y[unsigned(j[n])], 0
        for word in range(len(u)):
            total += count_bits(unsigned(u[word] & v[word]))
        found[n] = total
    return found


@jit
def shared_in_tile(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The shared bits for all rows of x, and for all lanes of y's `groups`."""
    found = np.empty((len(x), len(groups) * LANES), np.float32)
    for group in range(len(groups)):
        for i in range(len(x)):
            store(
                found, (i * len(groups) + group) * LANES, _shared(x, i, groups, group, x.shape[1])
            )
    return found


class BitSearch(NamedTuple):
    """Two batches of bits, and what is sought."""

    x: np.ndarray
    x_counts: np.ndarray
    groups: np.ndarray
    y_counts: np.ndarray
    """The set bits of each lane of each group; NaN for a lane that can be no neighbour."""
    bits: int
    gap: int
    k: int
    """How many gaps make a cutoff; 0 if the cutoffs stay as they are."""
    highs: np.ndarray
    """A heap of gaps for each row. A pair has to be below the greatest: later rows lose ties."""


@jit_inline
def _least_shared(search: BitSearch, i: int) -> tuple[float, float]:
    """A little less than a pair has to share: a base, and a factor for the partner's bits."""
    high, own = min(search.highs[i, 0], search.bits + 1), search.x_counts[i]
    if search.gap == SHARE:
        factor = (1 - high - 1e-6) / 2
        return own * factor, factor
    return ((own - high + 0.5) / 2, 0.5) if search.gap == DIFFERING else (search.bits - high, 0.0)


@jit_inline
def _gap(search: BitSearch, i: int, j: int, shared: float) -> float:
    if search.gap == UNSHARED:
        return search.bits - shared
    both = search.x_counts[i] + search.y_counts[j]
    return (both - 2 * shared) / (max(both, 1.0) if search.gap == SHARE else 1.0)


@jit_inline
def _next_group(search: BitSearch, i: int, start: int, stop: int, words: int) -> int:
    """The first of these groups in which a pair may be within row i's cutoff, or else `stop`."""
    base, factor = _least_shared(search, i)
    for group in range(start, stop):
        least = load(search.y_counts, group * LANES) * factor + base
        if at_most(least, _shared(search.x, i, search.groups, group, words)):
            return group
    return stop


@jit_inline
def _next_group_of_any_width(search: BitSearch, i: int, start: int, stop: int) -> int:
    """The same. For the usual short rows, a fixed width keeps the query in registers."""
    words = search.x.shape[1]
    if words == 2:
        return _next_group(search, i, start, stop, 2)
    if words == 4:
        return _next_group(search, i, start, stop, 4)
    if words == 8:
        return _next_group(search, i, start, stop, 8)
    return _next_group(search, i, start, stop, words)


@jit
def sweep(
    search: BitSearch, allowed: Allowed, found: Candidates, count: int, column: int, row: int
) -> tuple[int, int, int]:
    """Add candidates for one slab of columns, from a row on, and as far as `found` has room.

    Returns their new count, and the column and the row to go on from.
    """
    groups, shared = search.groups, np.empty(LANES, np.float32)
    left = column // LANES
    right = min(left + max(1, SLAB_WORDS // groups.shape[1]), len(groups))
    for i in range(row, len(search.x)):
        if count + (right - left) * LANES > len(found.i):
            return count, column, i
        stop = min(right, (allowed.stop[i] + LANES - 1) // LANES)
        group = _next_group_of_any_width(search, i, max(left, allowed.first[i] // LANES), stop)
        while group < stop:
            base, factor = _least_shared(search, i)
            counts = _shared(search.x, i, groups, group, search.x.shape[1])
            passing = at_most(load(search.y_counts, group * LANES) * factor + base, counts)
            store(shared, 0, counts)
            while passing:
                lane = lowest_bit(passing)
                passing &= passing - unsigned(1)
                j = group * LANES + lane
                gap = _gap(search, i, j, np.float64(shared[lane]))
                if gap < search.highs[i, 0] and is_allowed(allowed, i, j):
                    found.i[count], found.j[count], found.low[count] = i, j, gap
                    count += 1
                    if search.k:
                        replace_greatest(search.highs, i, gap)
            group = _next_group_of_any_width(search, i, group + 1, stop)
    return count, right * LANES, 0
