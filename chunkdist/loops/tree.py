"""A k-d tree that proposes neighbours. Their values and ties are decided elsewhere.

It is balanced, and kept in arrays: node n has the children 2n and 2n + 1, and the root is 1.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.candidates import Candidates, loosened, replace_greatest
from chunkdist.loops.jit import jit, jit_inline
from chunkdist.loops.select import Allowed, is_excluded

LEAF = 24


class Tree(NamedTuple):
    """A balanced k-d tree, in arrays."""

    points: np.ndarray
    """The points, in the order of the leaves."""
    rows: np.ndarray
    """The row that each point is."""
    boxes: np.ndarray
    """Each node's least and greatest coordinates, of shape (nodes, 2, dimensions)."""
    axes: np.ndarray
    splits: np.ndarray
    """On each node's axis, the value that parts its first child's points from its second's."""


@jit_inline
def _first_point(leaf: int, leaves: int, points: int) -> int:
    return leaf * points // leaves


@jit
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, middle: int) -> None:
    """Quickselect, without branches that depend on the keys."""
    seed = np.uint64(start + 1)
    while stop - start > 1:
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        a, c = keys[start], keys[stop - 1]
        b = keys[start + np.int64(seed >> np.uint64(33)) % (stop - start)]
        pivot = max(min(a, b), min(max(a, b), c))
        below = start
        for n in range(start, stop):
            key, row = keys[n], order[n]
            keys[n], order[n] = keys[below], order[below]
            keys[below], order[below] = key, row
            below += key < pivot
        if below == start:  # The pivot is the least, so take out all that equal it.
            for n in range(start, stop):
                key, row = keys[n], order[n]
                keys[n], order[n] = keys[below], order[below]
                keys[below], order[below] = key, row
                below += key <= pivot
            if middle < below:
                return
        start, stop = (start, below) if middle < below else (below, stop)


@jit
def build(points: np.ndarray, rows: np.ndarray, scale: np.ndarray, leaves: int) -> Tree:
    """A tree over `points[rows]`, whose axes count with `scale`. `leaves` is a power of two."""
    count, size = len(rows), points.shape[1]
    rows, keys = rows.copy(), np.empty(count)
    axes, splits = np.zeros(leaves, np.int64), np.zeros(leaves)
    for node in range(1, leaves):
        level = 1 << int(math.log2(node))
        start = _first_point(node - level, level, count)
        stop = _first_point(node - level + 1, level, count)
        middle = _first_point(2 * (node - level) + 1, 2 * level, count)
        widest = -1.0
        for axis in range(size):
            low, high = np.inf, -np.inf
            for n in range(start, stop, 1 + (stop - start) // 32):
                low, high = min(low, points[rows[n], axis]), max(high, points[rows[n], axis])
            if (high - low) * scale[axis] > widest:
                axes[node], widest = axis, (high - low) * scale[axis]
        for n in range(start, stop):
            keys[n] = points[rows[n], axes[node]]
        _partition(keys, rows, start, stop, middle)
        splits[node] = keys[middle] if middle < stop else np.inf
    ordered = points[rows]
    return Tree(ordered, rows, node_boxes(ordered, leaves), axes, splits)


@jit
def node_boxes(ordered: np.ndarray, leaves: int) -> np.ndarray:
    """Each node's box, for points or any numbers about them in the order of the leaves."""
    count, size = ordered.shape
    boxes = np.empty((2 * leaves, 2, size))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    for leaf in range(leaves):
        for n in range(_first_point(leaf, leaves, count), _first_point(leaf + 1, leaves, count)):
            for axis in range(size):
                boxes[leaves + leaf, 0, axis] = min(boxes[leaves + leaf, 0, axis], ordered[n, axis])
                boxes[leaves + leaf, 1, axis] = max(boxes[leaves + leaf, 1, axis], ordered[n, axis])
    for node in range(leaves - 1, 0, -1):
        for axis in range(size):
            boxes[node, 0, axis] = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
            boxes[node, 1, axis] = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
    return boxes


def leaves_for(points: int, leaf: int = LEAF) -> int:
    return 1 << max(0, math.ceil(math.log2(max(points, 1) / leaf)))


@jit
def leaf_of(tree: Tree, points: np.ndarray) -> np.ndarray:
    """The leaf that each point falls in."""
    leaves, nodes = len(tree.axes), np.ones(len(points), np.int64)
    for _ in range(int(math.log2(leaves))):
        for n in range(len(points)):
            node = nodes[n]
            nodes[n] = 2 * node + (points[n, tree.axes[node]] >= tree.splits[node])
    return nodes - leaves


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


@jit
def _any_norm(
    point: np.ndarray, query: np.ndarray, scale: np.ndarray, largest: float, p: float
) -> float:
    if not 0 < largest < np.inf:
        return largest
    total = 0.0
    for axis in range(len(query)):
        total += (abs(point[axis] - query[axis]) * scale[axis] / largest) ** p
    return largest * total ** (1 / p)


@jit
def search(
    tree: Tree,
    queries: np.ndarray,
    order: np.ndarray,
    scale: np.ndarray,
    p: float,
    resolution: float,
    highs: np.ndarray,
    tightens: bool,
    allowed: Allowed,
    key_boxes: np.ndarray,
    found: Candidates,
) -> tuple[int, int]:
    """Collect candidates for the rows in `order`, until `found` is half full.

    It must have room for twice the tree's points. Returns the numbers of rows and candidates.
    """
    points = tree.points
    rows = tree.rows
    boxes = tree.boxes
    leaves = len(tree.axes)
    nodes = np.empty(64, np.int64)
    gaps = np.empty(64)
    query = np.empty(queries.shape[1])
    totals, count = np.empty(len(points) // leaves + 1), 0
    for done in range(len(order)):
        if 2 * count > len(found.i):
            return done, count
        i, own = order[done], count
        for axis in range(len(query)):
            query[axis] = queries[i, axis]
        limit = _cheap_limit(highs[i, 0], resolution, p)
        nodes[0], gaps[0], waiting = 1, _to_box(boxes, 1, query, scale, p), 1
        while waiting:
            waiting -= 1
            node, gap = nodes[waiting], gaps[waiting]
            while node < leaves and gap <= limit:
                if len(key_boxes) and _is_wholly_excluded(key_boxes, node, allowed, i):
                    break
                first = _to_box(boxes, 2 * node, query, scale, p)
                second = _to_box(boxes, 2 * node + 1, query, scale, p)
                node, gap = 2 * node + (second < first), min(first, second)
                nodes[waiting], gaps[waiting] = node ^ 1, max(first, second)
                waiting += gaps[waiting] <= limit
            if node < leaves or not gap <= limit:
                continue
            start = _first_point(node - leaves, leaves, len(points))
            size = _first_point(node - leaves + 1, leaves, len(points)) - start
            for n in range(size):
                total = 0.0
                for axis in range(len(query)):
                    total = _add_gap(
                        total, abs(points[start + n, axis] - query[axis]) * scale[axis], p
                    )
                totals[n] = total
            for n in range(size):
                if not totals[n] <= limit:
                    continue
                j = rows[start + n]
                distance = math.sqrt(totals[n]) if p == 2 else totals[n]
                if not allowed.first[i] <= j < allowed.stop[i] or is_excluded(allowed, i, j):
                    continue
                if p != 1 and p != 2 and p < np.inf:
                    distance = _any_norm(points[start + n], query, scale, distance, p)
                found.i[count], found.j[count], found.low[count] = i, j, distance
                count += 1
                if tightens and distance < highs[i, 0]:
                    replace_greatest(highs, i, distance)
                    limit = _cheap_limit(highs[i, 0], resolution, p)
        cutoff, candidates, count = loosened(highs[i, 0], resolution), count, own
        for n in range(own, candidates):
            found.j[count], distance = found.j[n], found.low[n]
            count += distance <= cutoff or distance == np.inf  # Its square may have overflowed.
    return len(order), count


@jit
def box_of(points: np.ndarray) -> np.ndarray:
    """The least and the greatest coordinates of some points."""
    box = np.empty((2, points.shape[1]))
    box[0], box[1] = np.inf, -np.inf
    for n in range(len(points)):
        for axis in range(points.shape[1]):
            box[0, axis] = min(box[0, axis], points[n, axis])
            box[1, axis] = max(box[1, axis], points[n, axis])
    return box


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
