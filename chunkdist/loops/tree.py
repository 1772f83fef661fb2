"""Build a k-d tree.

It is balanced, and kept in arrays: node n has the children 2n and 2n + 1, and the root is 1.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_helper, jit_inline, unsigned

LEAF = 32


class Tree(NamedTuple):
    """A balanced k-d tree, in arrays."""

    rows: np.ndarray
    """The row of each point, in the order of the leaves."""
    axes: np.ndarray
    splits: np.ndarray
    """On each node's axis, the value that parts its first child's points from its second's."""


@jit_inline
def first_point(leaf: int, leaves: int, points: int) -> int:
    return leaf * points // leaves


@jit_inline
def _move_to_front(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float) -> int:
    """Put the keys below a pivot first, and say where they end."""
    below = unsigned(start)
    for n in range(unsigned(start), unsigned(stop)):
        key, row = keys[n], order[n]
        keys[n], order[n] = keys[below], order[below]
        keys[below], order[below] = key, row
        below += unsigned(key < pivot)
    return int(np.int64(below))


@jit_helper
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, middle: int) -> None:
    """Quickselect, without branches that depend on the keys."""
    seed = np.uint64(start + 1)
    while stop - start > 1:
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        a, c = keys[start], keys[stop - 1]
        b = keys[start + np.int64(seed >> np.uint64(33)) % (stop - start)]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _move_to_front(keys, order, start, stop, pivot)
        if below == start:  # The pivot is the least, so take out all that equal it.
            below = _move_to_front(keys, order, start, stop, np.nextafter(pivot, np.inf))
            if middle < below:
                return
        start, stop = (start, below) if middle < below else (below, stop)


@jit
def build(points: np.ndarray, rows: np.ndarray, scale: np.ndarray, leaves: int) -> Tree:
    """A tree over `points[rows]`, whose axes count with `scale`. `leaves` is a power of two."""
    count, size = len(rows), points.shape[1]
    rows, keys = rows.copy(), np.empty(count)
    axes, splits = np.zeros(leaves, np.int64), np.zeros(leaves)
    node = level = 1
    for _ in range(1, leaves):  # Depth first, so that a subtree's points stay in cache.
        start = first_point(node - level, level, count)
        stop = first_point(node - level + 1, level, count)
        middle = first_point(2 * (node - level) + 1, 2 * level, count)
        widest = -1.0
        for axis in range(size):
            low, high = np.inf, -np.inf
            for n in range(start, stop, 1 + (stop - start) // 12):
                low, high = min(low, points[rows[n], axis]), max(high, points[rows[n], axis])
            if (high - low) * scale[axis] > widest:
                axes[node], widest = axis, (high - low) * scale[axis]
        for n in range(start, stop):
            keys[unsigned(n)] = points[unsigned(rows[unsigned(n)]), unsigned(axes[node])]
        _partition(keys, rows, start, stop, middle)
        splits[node] = keys[middle] if middle < stop else np.inf
        if 2 * level < leaves:
            node, level = 2 * node, 2 * level
            continue
        while node % 2 and node > 1:
            node, level = node // 2, level // 2
        node += 1
    return Tree(rows, axes, splits)


@jit
def node_boxes(points: np.ndarray, rows: np.ndarray, leaves: int) -> np.ndarray:
    """Each node's least and greatest coordinates, of shape (nodes, 2, dimensions).

    They may be any numbers about the points. `rows` are in the leaves' order.
    """
    count, size = len(rows), points.shape[1]
    boxes = np.empty((2 * leaves, 2, size))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    for leaf in range(leaves):
        own = rows[first_point(leaf, leaves, count) : first_point(leaf + 1, leaves, count)]
        for axis in range(size):
            low, high = np.inf, -np.inf
            for row in own:
                low, high = (
                    min(low, points[unsigned(row), axis]),
                    max(high, points[unsigned(row), axis]),
                )
            boxes[leaves + leaf, 0, axis], boxes[leaves + leaf, 1, axis] = low, high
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
    for start in range(
        0, len(points), 256
    ):  # Enough to hide each other's waits, and stay in cache.
        for _ in range(int(math.log2(leaves))):
            for n in range(unsigned(start), unsigned(min(start + 256, len(points)))):
                node = unsigned(nodes[n])
                nodes[n] = 2 * nodes[n] + (
                    points[n, unsigned(tree.axes[node])] >= tree.splits[node]
                )
    return nodes - leaves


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
