"""Propose neighbours for `LANES` queries at a time, from their distances in float32.

Each query has one lane of every vector. It keeps its least distances in order by taking minima
and maxima, so that no branch depends on a pair, and a pair costs a fraction of a nanosecond.

Rounding a point moves it by at most `ROUNDING` of its norm, and a partner's norm is at most the
query's plus their distance. So a distance is right within a margin of the query's own, and a share.
Squares that come from products cost less, and are right within a further `DOUBT` and share.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from chunkdist.loops.candidates import LOOSER
from chunkdist.loops.jit import jit, jit_helper, jit_inline, jit_sums, prefetch, unsigned
from chunkdist.loops.lanes import (
    LANES,
    as_single,
    at_most,
    filled,
    gather,
    greatest,
    least,
    lesser_and_greater,
    load,
    magnitude,
    multiply_add,
    square_root,
    store,
    tagged,
)
from chunkdist.loops.numerics import FLOAT32, borrow
from chunkdist.loops.select import Allowed
from chunkdist.loops.tree import first_point
from chunkdist.loops.vector import processor

ROUNDING = 1.01 * 2.0**-24
FAR, UNDERFLOW = 1e14, 1e-17
MOST_FEATURES = 4096  # Sums of squares then stay finite, and lose at most `UNDERFLOW` squared.
NORMS = (1, 2, np.inf)
IS_ONE_REGISTER = processor().vector_bytes == 4 * LANES
TOGETHER = 8 if IS_ONE_REGISTER else 4  # Points measured at once, so that no sum has to wait.
STRETCH, SPARE = 32, 8  # Points between two new limits, and after the last.
CUTOFF, MARGIN, NORM, DOUBT, REACH, LIMIT = range(6)
PRODUCT = 0  # In place of a norm's order.


class Frame(NamedTuple):
    """A row's point is (row / 2 − `centre`) · `scale`. Halves cannot overflow when subtracted."""

    centre: np.ndarray
    scale: np.ndarray


class Rounded(NamedTuple):
    """A corpus in float32, in the order of a tree's leaves. It may have just one."""

    points: np.ndarray
    squared_norms: np.ndarray
    rows: np.ndarray
    ids: np.ndarray
    boxes: np.ndarray
    axes: np.ndarray


class Queries(NamedTuple):
    """A batch's rows, and for each its cutoff so far and the node that it lies in."""

    values: np.ndarray
    frame: Frame
    cutoffs: np.ndarray
    homes: np.ndarray
    is_left: np.ndarray
    """Which of them float32 could not serve."""


class Sifting(NamedTuple):
    """The settings of a search."""

    p: float
    wanted: int
    """How many distances make a cutoff; 0 if the cutoffs stay as they are."""
    room: int
    """The most points that may pass for a group of queries. It is a power of two."""
    error: float
    """How far the rows may have moved before they came here."""
    resolution: float
    by_products: bool = False


class Group(NamedTuple):
    """Working memory, with a column for each query. For p = 2, all is squared but the
    `CUTOFF`, `MARGIN` and `REACH`.
    """

    queries: np.ndarray
    bounds: np.ndarray
    """A row each for `CUTOFF` to `LIMIT`. A pair has to pass the last. `NORM` is the point's."""
    least: np.ndarray
    """The least distances, in order and one more than wanted, tagged with their rows in `met`."""
    met: np.ndarray
    places: np.ndarray
    """The distances of the points that passed for some query, and where those points are."""
    listed: np.ndarray
    homes: np.ndarray
    nodes: np.ndarray

    @classmethod
    def of(cls, dimensions: int, how: Sifting) -> "Group":
        rows = how.room + STRETCH + SPARE
        ends = np.cumsum([dimensions, LIMIT + 1, how.wanted + 1, rows]).tolist()
        lines = borrow((ends[-1], LANES), FLOAT32)
        queries, bounds, least, met = (lines[a:b] for a, b in pairwise([0, *ends]))
        places, listed = np.zeros((2, rows), np.int32)
        homes, nodes = np.empty((2, 64), np.int64)
        return cls(queries, bounds, least, met, places, listed, homes, nodes)


@jit
def _coordinate(value: float, centre: float, scale: float) -> float:
    exact = (value * 0.5 - centre) * scale  # Apart, so that no sum's freedom reorders it.
    return min(max(exact, -100 * FAR), 100 * FAR)


@jit_sums
def round_points(
    values: np.ndarray, rows: np.ndarray, frame: Frame, points: np.ndarray
) -> np.ndarray:
    """Write the points of some rows, and `SPARE` zeros, and give their squared norms.

    Far ones come closer.
    """
    squares, (centre, scale) = np.zeros(len(rows) + SPARE, np.float32), frame
    for n in range(len(rows)):
        prefetch(values, rows[min(n + LANES, len(rows) - 1)])
        row, square = unsigned(rows[n]), 0.0
        for axis in range(values.shape[1]):
            own = np.float32(_coordinate(values[row, axis], centre[axis], scale[axis]))
            points[n, axis], square = own, square + np.float64(own) * own
        squares[n] = square
    points[len(rows) :] = 0
    return squares


@jit_inline
def _with_gap(total: Any, gap: Any, p: float) -> Any:
    if p == 2:
        return multiply_add(gap, gap, total)
    return total + magnitude(gap) if p == 1 else greatest(magnitude(gap), total)


@jit_inline
def _product_share(group: Group, how: Sifting) -> float:
    """The rounding of a square from products, as a share of |u|² + |u − v|².

    It is at most 2d + 4 roundings of (|u| + |v|)², and that is at most five times the sum.
    """
    return 5 * (2 * len(group.queries) + 4) * ROUNDING * how.by_products


@jit_inline
def _begin(group: Group, queries: Queries, own: np.ndarray, how: Sifting) -> None:
    """Take in the queries `own`. The last of them fills any lanes that are left."""
    values = queries.values
    for lane in range(LANES):
        group.nodes[lane] = i = own[unsigned(min(lane, len(own) - 1))]
        group.bounds[CUTOFF, lane] = queries.cutoffs[unsigned(i)]
    for axis in range(values.shape[1]):
        centre, scale = queries.frame.centre[axis], queries.frame.scale[axis]
        column = gather(values, group.nodes, axis)
        store(group.queries, axis * LANES, as_single((column * 0.5 - centre) * scale))
    norms = filled(group.queries, 0)
    for axis in range(values.shape[1]):
        norms = _with_gap(norms, load(group.queries, axis * LANES), how.p)
    store(group.bounds, NORM * LANES, norms)
    store(group.bounds, DOUBT * LANES, norms * _product_share(group, how))
    norms = square_root(norms) if how.p == 2 else norms
    store(group.bounds, MARGIN * LANES, norms * (2.1 * ROUNDING) + (how.error + UNDERFLOW))
    for rank in range(how.wanted + 1):
        store(group.least, rank * LANES, filled(group.least, np.inf))
    _set_limits(group, how)


@jit_inline
def _set_limits(group: Group, how: Sifting) -> None:
    tags = 2 * how.room if how.wanted else 0
    growth = 1 + 2 * LOOSER + ((len(group.queries) + 4 + tags) / min(how.p, 2) + 8) * ROUNDING
    growth, doubt = growth + 0.6 * _product_share(group, how), load(group.bounds, DOUBT * LANES)
    reach, margin = load(group.bounds, CUTOFF * LANES), load(group.bounds, MARGIN * LANES)
    if how.wanted:
        last = greatest(load(group.least, (how.wanted - 1) * LANES) + doubt, UNDERFLOW**2)
        reach = least((square_root(last) if how.p == 2 else last) * growth + margin, reach)
    limit = (reach + margin + how.resolution) * growth
    store(group.bounds, REACH * LANES, reach)
    store(group.bounds, LIMIT * LANES, limit * magnitude(limit) + doubt if how.p == 2 else limit)


@jit_inline
def _with_feature(total: Any, own: Any, theirs: float, p: float) -> Any:
    if p == PRODUCT:
        return multiply_add(own, filled(own, theirs), total)
    return _with_gap(total, own - theirs, p)


@jit_inline
def _four_with_feature(
    totals: Any, own: Any, points: np.ndarray, n: int, axis: int, p: float
) -> Any:
    return (
        _with_feature(totals[0], own, points[unsigned(n), axis], p),
        _with_feature(totals[1], own, points[unsigned(n + 1), axis], p),
        _with_feature(totals[2], own, points[unsigned(n + 2), axis], p),
        _with_feature(totals[3], own, points[unsigned(n + 3), axis], p),
    )


@jit_inline
def _measure(group: Group, corpus: Rounded, start: int, stop: int, met: int, p: float) -> int:
    """Add those of some points that pass for any query to `group.met`, and count them."""
    points, zero = corpus.points, filled(corpus.points, 0)
    bounds = load(group.bounds, NORM * LANES), load(group.bounds, LIMIT * LANES)
    for n in range(start, stop, TOGETHER):
        first = second = zero, zero, zero, zero
        axis, at = unsigned(0), 0
        while at < group.queries.size:  # LLVM would unroll a `for`, and run out of registers.
            own = load(group.queries, at)
            first = _four_with_feature(first, own, points, n, axis, p)
            if IS_ONE_REGISTER:
                second = _four_with_feature(second, own, points, n + 4, axis, p)
            axis, at = axis + unsigned(1), at + group.queries.shape[1]
        met = _keep_four(group, corpus, first, bounds, n, stop, met, p)
        if IS_ONE_REGISTER:
            met = _keep_four(group, corpus, second, bounds, n + 4, stop, met, p)
    return met


@jit_inline
def _keep_four(
    group: Group, corpus: Rounded, totals: Any, bounds: Any, n: int, stop: int, met: int, p: float
) -> int:
    met += _passes(group, corpus, totals[0], bounds, n, met, p) & (n < stop)
    met += _passes(group, corpus, totals[1], bounds, n + 1, met, p) & (n + 1 < stop)
    met += _passes(group, corpus, totals[2], bounds, n + 2, met, p) & (n + 2 < stop)
    return met + (_passes(group, corpus, totals[3], bounds, n + 3, met, p) & (n + 3 < stop))


@jit_inline
def _passes(
    group: Group, corpus: Rounded, totals: Any, bounds: Any, place: int, met: int, p: float
) -> bool:
    """Write a point's distances after the last in `group.met`, and say whether they should stay."""
    norms, limits = bounds
    if p == PRODUCT:
        norms = norms + corpus.squared_norms[unsigned(place)]
        totals = greatest(multiply_add(totals, filled(totals, -2), norms), 0)
    store(group.met, met * LANES, totals)
    group.places[unsigned(met)] = place
    return at_most(totals, limits) != 0


@jit_inline
def _insert(group: Group, start: int, stop: int, mask: int) -> None:
    """Move some rows of `group.met` down the lists of the least, as far as they belong."""
    for n in range(stop, stop + 3):
        store(group.met, n * LANES, filled(group.met, np.inf))
    for n in range(start, stop, 4):
        a = tagged(load(group.met, n * LANES), mask, n)
        b = tagged(load(group.met, (n + 1) * LANES), mask, n + 1)
        c = tagged(load(group.met, (n + 2) * LANES), mask, n + 2)
        d = tagged(load(group.met, (n + 3) * LANES), mask, n + 3)
        for rank in range(len(group.least)):
            kept, a = lesser_and_greater(load(group.least, rank * LANES), a)
            kept, b = lesser_and_greater(kept, b)
            kept, c = lesser_and_greater(kept, c)
            kept, d = lesser_and_greater(kept, d)
            store(group.least, rank * LANES, kept)


@jit_helper
def _visit(group: Group, corpus: Rounded, node: int, met: int, how: Sifting) -> int:
    """Meet the points under a node. A count beyond `how.room` says that they did not fit."""
    level = len(corpus.axes)
    while level > node:
        level //= 2
    first = first_point(node - level, level, len(corpus.rows))
    last = first_point(node - level + 1, level, len(corpus.rows))
    for start in range(first, last, STRETCH):
        before, stop = met, min(start + STRETCH, last)
        if how.by_products:  # So that each is compiled on its own.
            met = _measure(group, corpus, start, stop, met, PRODUCT)
        elif how.p == 2:
            met = _measure(group, corpus, start, stop, met, 2)
        elif how.p == 1:
            met = _measure(group, corpus, start, stop, met, 1)
        else:
            met = _measure(group, corpus, start, stop, met, np.inf)
        if met > how.room:
            break
        if how.wanted and met > before:
            _insert(group, before, met, how.room - 1)
            _set_limits(group, how)
    return met


@jit_inline
def _is_in_reach(group: Group, boxes: np.ndarray, node: int, p: float) -> bool:
    total = filled(boxes, 0)
    for axis in range(len(group.queries)):
        own = load(group.queries, axis * LANES)
        inside = least(
            greatest(own, boxes[unsigned(node), 0, axis]), boxes[unsigned(node), 1, axis]
        )
        total = _with_gap(total, own - inside, p)
    return at_most(total, load(group.bounds, LIMIT * LANES)) != 0


@jit_inline
def _walk(group: Group, corpus: Rounded, homes: np.ndarray, how: Sifting) -> int:
    """Meet the nodes that the queries lie in, which gives each a cutoff; and then all in reach."""
    met, nodes = 0, group.nodes
    for home in homes:
        met = _visit(group, corpus, home, met, how) if met <= how.room else met
    nodes[0], waiting = 1, 1
    while waiting and met <= how.room:
        waiting -= 1
        node, is_home = nodes[unsigned(waiting)], False
        for home in homes:
            is_home |= node == home
        if is_home or not _is_in_reach(group, corpus.boxes, node, how.p):
            continue
        if node >= len(corpus.axes):
            met = _visit(group, corpus, node, met, how)
            continue
        axis = unsigned(corpus.axes[unsigned(node)])
        near = 2 * node + (group.queries[axis, LANES // 2] >= corpus.boxes[2 * node + 1, 0, axis])
        nodes[unsigned(waiting)], nodes[unsigned(waiting + 1)] = near ^ 1, near
        waiting += 2
    return met


@jit_inline
def _list_places(group: Group, lane: int, met: int, how: Sifting, out: np.ndarray) -> int:
    """List and count the points that pass a query's limit: in order, unless many are tied."""
    limit, count, tags = group.bounds[LIMIT, lane], 0, group.least.view(np.int32)
    if how.wanted and group.least[how.wanted, lane] > limit:
        for rank in range(how.wanted):
            out[rank] = group.places[unsigned(tags[rank, lane] & (how.room - 1))]
            count += group.least[rank, lane] <= limit
        return count
    for n in range(met):
        out[unsigned(count)] = group.places[n]
        count += group.met[n, lane] <= limit
    return count


@jit_inline
def _prefetch_query(queries: Queries, allowed: Allowed, i: int) -> None:
    prefetch(queries.values, i)
    prefetch(queries.cutoffs, i)
    prefetch(queries.homes, i)
    prefetch(allowed.x_ids, i)


@jit_inline
def _sift_group(
    corpus: Rounded, queries: Queries, own: np.ndarray, how: Sifting, allowed: Allowed,
    group: Group, found: np.ndarray, count: int,
) -> int:  # fmt: skip
    """Add the pairs of up to `LANES` queries to `count` others. It is −1 if products fall short."""
    homes, places, different = group.homes, group.listed, 0
    for i in own:
        homes[unsigned(different)] = home = queries.homes[unsigned(i)]
        different += different == 0 or home != homes[unsigned(different - 1)]
    _begin(group, queries, own, how)
    met = _walk(group, corpus, homes[:different], how)
    for lane in range(len(own)):
        i, reach, margin = (
            unsigned(own[lane]),
            group.bounds[REACH, lane],
            group.bounds[MARGIN, lane],
        )
        is_sound = met <= how.room and reach < FAR and margin < ROUNDING * FAR
        listed = _list_places(group, lane, met, how, places) if is_sound else 0
        is_vague = listed > how.wanted + 2 and 64 * group.bounds[DOUBT, lane] > reach * reach
        if how.by_products and (is_vague or not is_sound):
            return -1
        if not is_sound or (listed > how.wanted + STRETCH and 64 * margin > reach):
            queries.is_left[i] = True
            continue
        own_id = allowed.x_ids[i] if len(allowed.x_ids) else -1
        first, stop = (0, 2**31) if how.wanted else (allowed.first[i], allowed.stop[i])
        for n in range(listed):
            j, their_id = corpus.rows[unsigned(places[n])], corpus.ids[unsigned(places[n])]
            found[0, unsigned(count)], found[1, unsigned(count)] = i, j
            count += (their_id != own_id) & (first <= j) & (j < stop)
    return count


@jit
def sift(
    corpus: Rounded,
    queries: Queries,
    order: np.ndarray,
    ways: tuple[Sifting, Sifting],
    allowed: Allowed,
    group: Group,
    found: np.ndarray,
) -> tuple[int, int]:
    """Write the pairs (i, j) for the queries in `order` into `found`, while a group's still fit.

    Queries with the same home follow each other. A group tries the first of the `ways`, unless that
    often falls short. Returns the numbers of queries and of pairs.
    """
    count, failures = 0, 0
    for done in range(0, len(order), LANES):
        if count + LANES * ways[0].room > found.shape[1]:
            return done, count
        for n in range(done + LANES, min(done + 2 * LANES, len(order))):
            _prefetch_query(queries, allowed, order[n])
        own = order[done : done + LANES]
        more, way = -1, int(4 * failures > 4 + done // LANES)
        while more < 0:
            more = _sift_group(corpus, queries, own, ways[way], allowed, group, found, count)
            failures, way = failures + (more < 0), 1
        count = more
    return len(order), count
