"""Walk a k-d tree to propose neighbours. Their values and ties are decided elsewhere."""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.candidates import LOOSER, Candidates, loosened, replace_greatest
from chunkdist.loops.jit import count_bits, jit, jit_inline, lowest_bit, prefetch, unsigned
from chunkdist.loops.lanes import LANES, at_most, filled, greatest, load, store
from chunkdist.loops.select import FLOOR, SHARE, Allowed, is_allowed, with_handicaps
from chunkdist.loops.sorting import likely_cutoff, room_to_guess
from chunkdist.loops.tree import LEAF, Tree, first_point, node_boxes


class Leaves(NamedTuple):
    """A tree with its points as a search reads them."""

    tree: Tree
    boxes: np.ndarray
    points: np.ndarray
    """Of shape (leaves, dimensions, `LEAF`), and infinite after each leaf's last point."""
    rows: np.ndarray
    """Of shape (leaves, `LEAF`), and −1 there."""
    last_rows: np.ndarray
    """The greatest row under each node."""
    copies: np.ndarray
    """For each row, the next with the same values, or −1. Only the first is in the tree."""


class Walk(NamedTuple):
    """The settings of a search."""

    scale: np.ndarray
    p: float
    resolution: float
    k: int
    """How many distances make a cutoff; 0 if the cutoffs stay as they are."""
    clique: int
    """As in `engine.tiles.Cutoffs`."""
    allowed: Allowed
    key_boxes: np.ndarray
    """For each node, the bounds of the two parts of each key that has a window."""
    x_handicaps: np.ndarray
    y_handicaps: np.ndarray
    sole_ids: np.ndarray
    """As `sole_ids` gives them, if many rows may have one id; and otherwise empty."""
    is_per_id: bool
    """Whether only the least pairs of all queries with one id are wanted."""


@jit
def in_leaves(tree: Tree, points: np.ndarray, copies: np.ndarray) -> Leaves:
    leaves, count = len(tree.axes), len(tree.rows)
    cells, rows = np.full((leaves, points.shape[1], LEAF), np.inf), np.full((leaves, LEAF), -1)
    last_rows = np.full(2 * leaves, -1)
    for leaf in range(leaves):
        start = first_point(leaf, leaves, count)
        for n in range(first_point(leaf + 1, leaves, count) - start):
            rows[leaf, n] = row = tree.rows[start + n]
            last_rows[leaves + leaf] = max(last_rows[leaves + leaf], row)
            for axis in range(points.shape[1]):
                cells[leaf, axis, n] = points[row, axis]
    for node in range(leaves - 1, 0, -1):
        last_rows[node] = max(last_rows[2 * node], last_rows[2 * node + 1])
    return Leaves(tree, node_boxes(points, tree.rows, leaves), cells, rows, last_rows, copies)


@jit
def sole_ids(leaves: Leaves, ids: np.ndarray) -> np.ndarray:
    """For each node, and then for each row with its copies, the id that all there have; or −1."""
    nodes = 2 * len(leaves.rows)
    found = np.full(nodes + len(ids), -1)
    for row in range(len(ids) - 1, -1, -1):
        copy = leaves.copies[row] if len(leaves.copies) else -1
        found[nodes + row] = ids[row] if copy < 0 or found[nodes + copy] == ids[row] else -1
    for node in range(nodes - 1, 0, -1):
        if node < nodes // 2:
            found[node] = found[2 * node] if found[2 * node] == found[2 * node + 1] else -1
            continue
        rows = leaves.rows[node - nodes // 2]
        found[node] = found[nodes + rows[0]] if rows[0] >= 0 else -1
        for row in rows:
            if row >= 0 and found[nodes + row] != found[node]:
                found[node] = -1
    return found


@jit_inline
def _is_unhindered(handicaps: np.ndarray, j: int, distance: float) -> bool:
    """Whether no copy of row j can count for less than it does."""
    return not len(handicaps) or (handicaps[j, FLOOR] <= distance and handicaps[j, SHARE] == 1)


@jit_inline
def _has_only_own_id(walk: Walk, at: int, i: int) -> bool:
    return len(walk.sole_ids) > 0 and walk.sole_ids[at] == walk.allowed.x_ids[i]


# Distances are compared in a cheaper form: squared for p = 2, and for any p but 1 and 2 as the
# largest gap, which is no more than the distance.


@jit_inline
def _add_gap(total: float, gap: float, p: float) -> float:
    return total + gap * gap if p == 2 else total + gap if p == 1 else max(total, gap)


@jit_inline
def _cheap_limit(high: float, resolution: float, p: float) -> float:
    limit = loosened(high, resolution)
    return limit * abs(limit) if p == 2 else limit


@jit_inline
def _to_box(boxes: np.ndarray, node: int, query: np.ndarray, scale: np.ndarray, p: float) -> float:
    total = 0.0
    for axis in range(len(query)):
        gap = max(boxes[node, 0, axis] - query[axis], query[axis] - boxes[node, 1, axis], 0.0)
        total = _add_gap(total, gap * scale[axis], p)
    return total


@jit_inline
def _is_wholly_excluded(key_boxes: np.ndarray, node: int, allowed: Allowed, i: int) -> bool:
    """Whether windows rule out a whole node. `key_boxes` bound the two parts of each key."""
    is_too_close = len(allowed.windows) > allowed.required
    for key in range(len(allowed.windows)):
        own, window = allowed.x_keys[i, key], allowed.windows[key]
        low, high = key_boxes[node, 0], key_boxes[node, 1]
        above = (own.real - low[2 * key]) + (own.imag - low[2 * key + 1])
        below = (high[2 * key] - own.real) + (high[2 * key + 1] - own.imag)
        if key >= allowed.required:
            is_too_close &= abs(above) <= window and abs(below) <= window
        elif -min(above, below) > window + 2 * allowed.roundings[key] * (abs(own.real) + window):
            return True
    return is_too_close


@jit_inline
def _is_a_clique(leaves: Leaves, node: int, query: np.ndarray, walk: Walk, limit: float) -> bool:
    """Whether a node's points and the query are all within `limit` of each other, and enough."""
    total = 0.0
    for axis in range(len(query)):
        low, high = leaves.boxes[node, 0, axis], leaves.boxes[node, 1, axis]
        extent = max(high, query[axis]) - min(low, query[axis])
        total = _add_gap(total, extent * walk.scale[axis], walk.p)
    return total < limit and len(leaves.tree.rows) // node >= walk.clique


@jit_inline
def _any_norm(
    points: np.ndarray, lane: int, query: np.ndarray, walk: Walk, largest: float
) -> float:
    if not 0 < largest < np.inf:
        return largest
    total = 0.0
    for axis in range(len(query)):
        total += (abs(points[axis, lane] - query[axis]) * walk.scale[axis] / largest) ** walk.p
    return largest * total ** (1 / walk.p)


@jit_inline
def _measure(
    points: np.ndarray, query: np.ndarray, walk: Walk, totals: np.ndarray, at: int
) -> None:
    """Write the cheap distances to a leaf's points."""
    for lane in range(0, LEAF, LANES):
        total = filled(totals, 0.0)
        for axis in range(len(query)):
            gap = (load(points, axis * LEAF + lane) - query[axis]) * walk.scale[axis]
            if walk.p == 2:
                total = total + gap * gap
            else:
                gap = greatest(gap, gap * -1)
                total = total + gap if walk.p == 1 else greatest(gap, total)
        store(totals, at + lane, total)


class _Room(NamedTuple):
    """A search's working memory."""

    nodes: np.ndarray
    gaps: np.ndarray
    """The nodes that wait, each with a bound of its cheap distance."""
    leaves: np.ndarray
    totals: np.ndarray
    """The leaves that are measured but not sifted, and the cheap distances to their points."""
    groups: np.ndarray


@jit_inline
def _sift(
    leaves: Leaves, query: np.ndarray, i: int, walk: Walk, highs: np.ndarray, room: _Room,
    held: int, found: Candidates, count: int,
) -> int:  # fmt: skip
    """Add the measured points that are within the cutoff to the candidates, the likeliest first."""
    p, low, passing = walk.p, np.nan, 0
    high = limit = _cheap_limit(highs[i, 0], walk.resolution, p)
    for at in range(0, held * LEAF, LANES):
        passing += count_bits(at_most(load(room.totals, at), limit))
    if 0 < walk.k < (passing - 4) * 2 // 3:
        wanted = walk.k + (len(walk.allowed.x_ids) > 0)
        high = min(high, likely_cutoff(room.totals, 0, held * LEAF, wanted, room.groups))
    while passing and not high <= low:
        for start in range(0, held * LEAF, LANES):
            totals, leaf = load(room.totals, start), unsigned(room.leaves[unsigned(start // LEAF)])
            bits = at_most(totals, min(high, limit)) & ~at_most(totals, low)
            while bits:
                at = start + lowest_bit(bits)
                bits &= bits - unsigned(1)
                j, distance, taken = leaves.rows[leaf, at % LEAF], room.totals[unsigned(at)], 0
                if p == 2:
                    distance = math.sqrt(distance)
                elif p != 1 and p < np.inf:
                    distance = _any_norm(leaves.points[leaf], at % LEAF, query, walk, distance)
                while j >= 0 and (taken < walk.k or not walk.k):  # Later copies lose the tie.
                    if is_allowed(walk.allowed, i, j):
                        theirs = walk.y_handicaps
                        counted = with_handicaps(distance, walk.x_handicaps, i, theirs, j)
                        found.i[count], found.j[count], found.low[count] = i, j, counted
                        count, taken = count + 1, taken + _is_unhindered(theirs, j, distance)
                        if walk.k and counted < highs[i, 0]:
                            replace_greatest(highs, i, counted)
                    elif _has_only_own_id(walk, 2 * len(leaves.rows) + j, i):
                        break
                    j = leaves.copies[j] if len(leaves.copies) else -1
            limit = _cheap_limit(highs[i, 0], walk.resolution, p)
        low, high = high, limit
    return count


@jit_inline
def _search_one(
    leaves: Leaves, query: np.ndarray, i: int, walk: Walk, highs: np.ndarray, room: _Room,
    found: Candidates, count: int,
) -> tuple[int, int]:  # fmt: skip
    """Add one query's candidates. Gives the new count, and how many leaves it measured."""
    tree, nodes, gaps, p = leaves.tree, room.nodes, room.gaps, walk.p
    limit = _cheap_limit(highs[i, 0], walk.resolution, p)
    inner = highs[i, 0] * (1 - 2 * LOOSER) - walk.resolution
    inner = inner * abs(inner) if p == 2 else inner
    # The first leaves are sifted together, once they hold more than k points.
    wanted = 1 + (walk.k + walk.k // 4) * len(tree.axes) // max(len(tree.rows), 1)
    nodes[0], gaps[0], waiting, held, measured = 1, 0.0, 1, 0, 0
    while waiting:
        waiting -= 1
        node, gap = nodes[waiting], gaps[waiting]
        if gap <= limit < np.inf:
            gap = _to_box(leaves.boxes, node, query, walk.scale, p)
        while gap <= limit:
            if len(walk.key_boxes) and _is_wholly_excluded(walk.key_boxes, node, walk.allowed, i):
                break
            if _has_only_own_id(walk, node, i):
                break
            if walk.clique and _is_a_clique(leaves, node, query, walk, inner):
                found.i[count], found.j[count], found.low[count] = i, leaves.last_rows[node], 0.0
                count += is_allowed(walk.allowed, i, leaves.last_rows[node])
                break
            if node >= len(tree.axes):
                room.leaves[held] = leaf = node - len(tree.axes)
                _measure(leaves.points[unsigned(leaf)], query, walk, room.totals, held * LEAF)
                held, measured = held + 1, measured + 1
                break
            axis = unsigned(tree.axes[unsigned(node)])
            beyond = (query[axis] - tree.splits[unsigned(node)]) * walk.scale[axis]
            node = 2 * node + (beyond >= 0)
            nodes[waiting], gaps[waiting] = node ^ 1, max(gap, _add_gap(0.0, abs(beyond), p))
            waiting += not gaps[waiting] > limit
        if held >= wanted or (held and not waiting):
            count = _sift(leaves, query, i, walk, highs, room, held, found, count)
            limit, held, wanted = _cheap_limit(highs[i, 0], walk.resolution, p), 0, 1
    return count, measured


@jit_inline
def _prefetch_query(queries: np.ndarray, walk: Walk, highs: np.ndarray, i: int) -> None:
    """Queries come in the order of the leaves, so what is known of each lies anywhere in memory."""
    prefetch(queries, i)
    prefetch(highs, i)
    prefetch(highs, i + 1)  # Its end.
    prefetch(walk.allowed.first, i)
    prefetch(walk.allowed.stop, i)
    prefetch(walk.allowed.x_ids, i)
    prefetch(walk.x_handicaps, i)


@jit
def search(
    leaves: Leaves,
    queries: np.ndarray,
    order: np.ndarray,
    walk: Walk,
    highs: np.ndarray,
    found: Candidates,
) -> tuple[int, int, int]:
    """Collect candidates for the rows in `order`, until `found` is half full.

    It must have room for twice the corpus. Returns the numbers of rows, candidates and leaves.
    """
    most, count, measured = min(2 * walk.k + 1, len(leaves.rows)), 0, 0
    room = _Room(
        np.empty(64, np.int64), np.empty(64), np.empty(most, np.int64), np.empty(most * LEAF),
        np.empty(room_to_guess(walk.k + 1)),
    )  # fmt: skip
    for done in range(len(order)):
        if 2 * count > len(found.i):
            return done, count, measured
        i, soon = order[done], order[min(done + 2, len(order) - 1)]
        _prefetch_query(queries, walk, highs, soon)
        if walk.is_per_id and done and walk.allowed.x_ids[order[done - 1]] == walk.allowed.x_ids[i]:
            highs[i, 0] = min(highs[i, 0], highs[order[done - 1], 0])
        stop, own = _search_one(leaves, queries[i], i, walk, highs, room, found, count)
        cutoff, measured = loosened(highs[i, 0], walk.resolution), measured + own
        for n in range(count, stop):
            found.j[count], distance = found.j[n], found.low[n]
            count += distance <= cutoff or distance == np.inf  # Its square may have overflowed.
    return len(order), count, measured


@jit
def within_reach(
    points: np.ndarray, box: np.ndarray, scale: np.ndarray, p: float, reaches: np.ndarray
) -> np.ndarray:
    """Which points may lie within their reaches of something in a box."""
    boxes = box.reshape((1, 2, points.shape[1]))
    is_near = np.empty(len(points), np.bool_)
    for n in range(len(points)):
        is_near[n] = _to_box(boxes, 0, points[n], scale, p) <= _cheap_limit(reaches[n], 0.0, p)
    return is_near
