"""Match rows that are each other's nearest, as far as lists of near rows can show it.

Identical rows of one side form a *node*. They share a list, and are matched in their order.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_helper

NONE, UNKNOWN = -1, -2


class Nodes(NamedTuple):
    """The rows of all nodes, and what is known beyond each node's list."""

    rows: np.ndarray
    """The rows in order of node, and then of position."""
    next: np.ndarray
    stop: np.ndarray
    """Where a node's free rows start and end in `rows`."""
    last_scores: np.ndarray
    last_rows: np.ndarray
    """A score and a row that every pair comes after which is not in the node's list."""


class Lists(NamedTuple):
    """For each node, a run of entries that are in order of score."""

    start: np.ndarray
    stop: np.ndarray
    partners: np.ndarray
    scores: np.ndarray


@jit_helper
def _favourite(nodes: Nodes, lists: Lists, node: int) -> int:
    """The entry that has a node's closest free row; or `NONE`, or `UNKNOWN`."""
    best, best_row = NONE, 0
    for entry in range(lists.start[node], lists.stop[node]):
        if best >= 0 and lists.scores[entry] > lists.scores[best]:
            break
        partner = lists.partners[entry]
        at = nodes.next[partner] + (partner == node)
        if at < nodes.stop[partner] and (best < 0 or nodes.rows[at] < best_row):
            best, best_row = entry, nodes.rows[at]
        if best < 0:
            lists.start[node] = entry + 1
    if nodes.last_scores[node] == np.inf:
        return best
    if best < 0 or (
        lists.scores[best] == nodes.last_scores[node] and best_row > nodes.last_rows[node]
    ):
        return UNKNOWN
    return best


@jit
def match_mutual(nodes: Nodes, lists: Lists, found: np.ndarray) -> tuple[int, np.ndarray]:
    """Follow chains of favourites, and match the two that end each.

    `found` gets both rows and the entry of each pair. Returns their number, and which nodes' lists
    no longer show their favourite.
    """
    total, count = len(nodes.next), 0
    chain, depths = np.empty(total, np.int64), np.zeros(total, np.int64)
    is_waiting, is_in_doubt = np.zeros(total, np.bool_), np.zeros(total, np.bool_)
    for first in range(total):
        depth = 0
        while depth or (nodes.next[first] < nodes.stop[first] and not is_waiting[first]):
            if not depth:
                chain[0], depths[first], depth = first, 1, 1
            top = chain[depth - 1]
            entry = _favourite(nodes, lists, top)
            partner = lists.partners[entry] if entry >= 0 else top
            if entry == NONE:
                nodes.stop[top], rest = nodes.next[top], depth - 1
            elif entry == UNKNOWN or is_waiting[partner]:
                is_in_doubt[top], rest = entry == UNKNOWN, 0
                for n in range(depth):
                    is_waiting[chain[n]] = True
            elif depths[partner]:  # Only rounding can make it an earlier one than the last.
                for side, node in enumerate((top, partner)):
                    found[count, side] = nodes.rows[nodes.next[node]]
                    nodes.next[node] += 1
                found[count, 2], count, rest = entry, count + 1, depths[partner] - 1
            else:
                chain[depth], depths[partner], depth = partner, depth + 1, depth + 1
                continue
            for n in range(rest, depth):
                depths[chain[n]] = 0
            depth = rest
    return count, is_in_doubt
