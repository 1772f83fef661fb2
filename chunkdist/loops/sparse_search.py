"""Walk an inverted index for each query, and collect the pairs that may be within its cutoff.

A query's rarest columns come first. Once the rest could not bring a row that has shared nothing so
far within the cutoff, their lists are skipped, and the rows that were met are looked at alone.
`metrics.sparse_forms` says how a pair's gap follows from what it has in common.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.candidates import Candidates, loosened, replace_greatest
from chunkdist.loops.jit import jit, jit_inline
from chunkdist.loops.postings import Postings, in_common
from chunkdist.loops.select import Allowed, is_excluded

# Right where it could stop, nearly every row that a walk has met would need a look of its own.
SPARE = 1.25  # So it goes on until it could stop with this much more to come,
LONG_LIST = 12  # or the next list has this many entries for each row that was met.
SEEDS_A_NEIGHBOR, LEAST_SEEDS = 4, 16


class Queries(NamedTuple):
    """The sparse queries, with their row terms and cutoffs."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    offsets: np.ndarray
    factors: np.ndarray
    errors: np.ndarray
    highs: np.ndarray
    """A heap for each, with the greatest first."""


class IndexedRows(NamedTuple):
    """A batch of the corpus, with its inverted index."""

    postings: Postings
    peaks: np.ndarray
    """The greatest magnitude in each slot."""
    starts: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    norms: np.ndarray
    errors: np.ndarray
    by_size: np.ndarray
    """The rows in classes that tie if they share nothing with a query; each in order."""
    class_starts: np.ndarray
    extremes: tuple[float, float, float, float]
    """The least and the greatest size, the greatest norm, and the greatest error."""


class Rules(NamedTuple):
    """How a search's gaps are computed and compared."""

    is_product: bool
    is_ratio: bool
    resolution: float
    k: int
    """How many pairs a query wants; 0 for any number."""


class _Walk(NamedTuple):
    """Room for one query."""

    sums: np.ndarray
    is_met: np.ndarray
    met: np.ndarray
    by_slot: np.ndarray


@jit_inline
def _gap(rules: Rules, offset: float, factor: float, size: float, common: float) -> float:
    total = offset + factor * size
    return (total - 2 * common) / total if rules.is_ratio and total else total - 2 * common


@jit_inline
def _reach(rules: Rules, x: Queries, y: IndexedRows, i: int) -> float:
    return loosened(x.highs[i, 0], rules.resolution) + x.errors[i] + y.extremes[3]


@jit_inline
def _offer(
    rules: Rules,
    x: Queries,
    y: IndexedRows,
    i: int,
    j: int,
    common: float,
    found: Candidates,
    at: int,
) -> int:
    gap = _gap(rules, x.offsets[i], x.factors[i], y.sizes[j], common)
    error = x.errors[i] + y.errors[j]
    if gap - error > loosened(x.highs[i, 0], rules.resolution):
        return at
    if rules.k and gap + error < x.highs[i, 0]:
        replace_greatest(x.highs, i, gap + error)
    found.i[at], found.j[at], found.low[at] = i, j, gap - error
    return at + 1


@jit_inline
def _counts(allowed: Allowed, is_open: np.ndarray, i: int, j: int) -> bool:
    return is_open[j] and allowed.first[i] <= j < allowed.stop[i] and not is_excluded(allowed, i, j)


@jit_inline
def _all_in_common(rules: Rules, y: IndexedRows, walk: _Walk, j: int) -> float:
    common = 0.0
    for entry in range(np.uint64(y.starts[j]), np.uint64(y.starts[j + 1])):
        common += in_common(
            walk.by_slot[y.postings.slots[entry]], y.values[entry], rules.is_product
        )
    return common


@jit_inline
def _walk_list(rules: Rules, y: IndexedRows, walk: _Walk, slot: int, met: int) -> int:
    lists, u, count = y.postings, walk.by_slot[slot], np.uint64(met)
    for entry in range(np.uint64(lists.starts[slot]), np.uint64(lists.starts[slot + 1])):
        j = lists.rows[entry]
        walk.sums[j] += in_common(u, lists.values[entry], rules.is_product)
        walk.met[count] = j
        count += np.uint64(not walk.is_met[j])
        walk.is_met[j] = True
    return np.int64(count)  # type: ignore[return-value]


@jit
def _look_up(
    rules: Rules, x: Queries, y: IndexedRows, walk: _Walk, i: int
) -> tuple[np.ndarray, ...]:
    """The query's slots, rarest first; and from each on, the most they give, and their norm."""
    lists, count = y.postings, 0
    slots = np.empty(x.starts[i + 1] - x.starts[i], np.int64)
    for entry in range(x.starts[i], x.starts[i + 1]):
        slot = np.searchsorted(lists.columns, x.columns[entry])
        if slot < len(lists.columns) and lists.columns[slot] == x.columns[entry]:
            # One number sorts by length and then by slot, and compiles far faster than argsort.
            slots[count] = (lists.starts[slot + 1] - lists.starts[slot]) * 2**32 + slot
            walk.by_slot[slot] = x.values[entry]
            count += 1
    slots = slots[:count]
    slots.sort()
    most, norms = np.zeros(count + 1), np.zeros(count + 1)
    squares = 0.0
    for n in range(count - 1, -1, -1):
        slots[n] %= 2**32
        value = abs(walk.by_slot[slots[n]])
        most[n] = most[n + 1] + in_common(value, y.peaks[slots[n]], rules.is_product)
        squares += value * value
        norms[n] = np.sqrt(squares)
    return slots, most, norms


@jit_inline
def _most(rules: Rules, most: float, norm: float, their_norm: float) -> float:
    return min(most, norm * their_norm) * 1.000001 if rules.is_product else most * 1.000001


@jit_inline
def _offer_strangers(
    rules: Rules, x: Queries, y: IndexedRows, walk: _Walk, allowed: Allowed, is_open: np.ndarray,
    i: int, found: Candidates, at: int,
) -> int:  # fmt: skip
    """The rows that share nothing, the closest class first. Of a class, only k can be wanted."""
    classes = len(y.class_starts) - 1
    for n in range(classes):
        own, taken = n if x.factors[i] >= 0 else classes - 1 - n, 0
        size = y.sizes[y.by_size[y.class_starts[own]]]
        if _gap(rules, x.offsets[i], x.factors[i], size, 0.0) > _reach(rules, x, y, i):
            break
        for place in range(y.class_starts[own], y.class_starts[own + 1]):
            j = y.by_size[place]
            if not walk.is_met[j] and _counts(allowed, is_open, i, j):
                at, taken = _offer(rules, x, y, i, j, 0.0, found, at), taken + 1
                if taken == rules.k:
                    break
    return at


@jit_inline
def _can_stop(rules: Rules, x: Queries, y: IndexedRows, i: int, most: float) -> bool:
    """Whether a row with only so much in common is too far, whatever its size."""
    offset, factor, (least, greatest, _, _) = x.offsets[i], x.factors[i], y.extremes
    gap = min(_gap(rules, offset, factor, least, most), _gap(rules, offset, factor, greatest, most))
    return gap > _reach(rules, x, y, i)


@jit_inline
def _drop_passed(found: Candidates, first: int, stop: int, cutoff: float) -> int:
    """Drop one query's candidates that its cutoff has passed, and say where the rest end."""
    kept = first
    for n in range(first, stop):
        found.j[kept] = found.j[n]
        kept += found.low[n] <= cutoff
    return kept


@jit
def search(
    rules: Rules, x: Queries, y: IndexedRows, order: np.ndarray, allowed: Allowed,
    is_open: np.ndarray, found: Candidates,
) -> tuple[int, int]:  # fmt: skip
    """Collect candidates for the queries in `order`, while `found` has room for all of the corpus.

    Returns the numbers of queries and of candidates.
    """
    rows, starts, count = len(y.sizes), y.postings.starts, 0
    flags, met_rows = np.zeros(rows, np.bool_), np.empty(rows + 1, np.uint32)
    walk = _Walk(np.zeros(rows), flags, met_rows, np.zeros(len(y.peaks)))
    wanted_seeds = (SEEDS_A_NEIGHBOR * rules.k + LEAST_SEEDS) * (rules.k > 0)
    for done, i in enumerate(order):
        if count + rows > len(found.i):
            return done, count
        slots, most, norms = _look_up(rules, x, y, walk, i)
        first = count
        walked = met = 0
        # The rows on the shortest lists are likely to be close, and so give a cutoff early.
        while walked < len(slots) and met < wanted_seeds:
            walked, met = walked + 1, _walk_list(rules, y, walk, slots[walked], met)
        seeds = min(met, 4 * wanted_seeds)
        for j in walk.met[:seeds]:
            if _counts(allowed, is_open, i, j):
                count = _offer(rules, x, y, i, j, _all_in_common(rules, y, walk, j), found, count)
        while walked < len(slots):
            is_long = starts[slots[walked] + 1] - starts[slots[walked]] > LONG_LIST * met
            rest = _most(rules, most[walked], norms[walked], y.extremes[2])
            if _can_stop(rules, x, y, i, rest if is_long else SPARE * rest):
                break
            walked, met = walked + 1, _walk_list(rules, y, walk, slots[walked], met)
        offset, factor, reach = x.offsets[i], x.factors[i], _reach(rules, x, y, i)
        for j in walk.met[seeds:met]:
            common = walk.sums[j]
            rest = _most(rules, most[walked], norms[walked], y.norms[j])
            if _gap(rules, offset, factor, y.sizes[j], common + rest) > reach:
                continue
            if _counts(allowed, is_open, i, j):
                common = common if walked == len(slots) else _all_in_common(rules, y, walk, j)
                count = _offer(rules, x, y, i, j, common, found, count)
                reach = _reach(rules, x, y, i)
        if walked == len(slots):
            count = _offer_strangers(rules, x, y, walk, allowed, is_open, i, found, count)
        for j in walk.met[:met]:
            walk.sums[j], walk.is_met[j] = 0, False
        for slot in slots:
            walk.by_slot[slot] = 0
        count = _drop_passed(found, first, count, loosened(x.highs[i, 0], rules.resolution))
    return len(order), count
