"""Ward's merges, as far as lists of near clusters can show them.

A merged cluster is never closer to a third than the closer of its parts was. So a list that was
made for a cluster stays of use: whatever has none of its entries lies beyond the list's end.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.components import root
from chunkdist.loops.jit import jit, jit_sums

ROUNDING = 1e-13  # Between a search's distances and ours.


class Clusters(NamedTuple):
    """Clusters under their least rows. All costs are squared heights."""

    rows: np.ndarray
    offsets: np.ndarray
    """A centre is its row plus this: two numbers, so that data far from zero keep their digits."""
    scale: np.ndarray
    sizes: np.ndarray
    parents: np.ndarray
    joined: np.ndarray
    costs: np.ndarray
    """For a cluster that has ended: the one that it joined, and that merge's cost."""
    formed: np.ndarray
    """The cost of a cluster's last merge."""
    partners: np.ndarray
    """Each cluster's list, which may name any of a cluster's rows, its own too."""
    unseen: np.ndarray
    """A cost that no merge is below with a cluster that is not listed."""


@jit_sums
def _cost(clusters: Clusters, a: int, b: int) -> float:
    u, v, du, dv = clusters.rows[a], clusters.rows[b], clusters.offsets[a], clusters.offsets[b]
    total = 0.0
    for n in range(len(u)):
        total += _gap(u[n], v[n], du[n], dv[n], clusters.scale[n]) ** 2
    return 2 * total / (1 / clusters.sizes[a] + 1 / clusters.sizes[b])


@jit
def _gap(u: float, v: float, du: float, dv: float, scale: float) -> float:
    """A function of its own, so that a sum's freedom to reorder does not reach into it."""
    return ((u - v) + (du - dv)) * scale


@jit
def _nearest(clusters: Clusters, a: int) -> tuple[int, float]:
    """The listed cluster that is cheapest to merge with, or −1; and that cost."""
    best, least, listed = -1, np.inf, clusters.partners[a]
    for n in range(len(listed)):
        b = listed[n] = root(clusters.parents, listed[n])
        for earlier in range(n):
            if listed[earlier] == b:
                b = listed[n] = a
        cost = _cost(clusters, a, b) if b != a else np.inf
        if cost < least:
            best, least = b, cost
    return best, least


@jit
def _merge(clusters: Clusters, a: int, b: int, cost: float) -> None:
    """Merge b into a, and keep the best of both lists."""
    sizes, unseen, width = clusters.sizes, clusters.unseen, clusters.partners.shape[1]
    share = sizes[b] / (sizes[a] + sizes[b])
    for n in range(len(clusters.scale)):
        u, v, du, dv = (
            clusters.rows[a, n],
            clusters.rows[b, n],
            clusters.offsets[a, n],
            clusters.offsets[b, n],
        )
        clusters.offsets[a, n] -= _gap(u, v, du, dv, share)
    # Lance and Williams' formula, for the lightest and the heaviest of third clusters.
    bound = min(unseen[a] * (1 - share) + unseen[b] * share, unseen[a] + unseen[b] - cost)
    clusters.costs[b] = clusters.formed[a] = max(cost, clusters.formed[a], clusters.formed[b])
    sizes[a], clusters.parents[b], clusters.joined[b] = sizes[a] + sizes[b], a, a
    both, costs, count = np.full(2 * width + 1, a), np.full(2 * width + 1, np.inf), 0
    for n in range(2 * width):
        other = root(clusters.parents, clusters.partners[a if n < width else b, n % width])
        is_new = other != a
        for earlier in range(count):
            is_new &= both[earlier] != other
        if is_new:
            own, at = _cost(clusters, a, other), count
            while at and costs[at - 1] > own:
                both[at], costs[at], at = both[at - 1], costs[at - 1], at - 1
            both[at], costs[at], count = other, own, count + 1
    for n in range(width):
        clusters.partners[a, n] = both[n]
    unseen[a] = min(bound, costs[width])


@jit
def merge_mutual(clusters: Clusters, alive: np.ndarray, searched: np.ndarray) -> np.ndarray:
    """Follow chains of nearest clusters, and merge the two that end each.

    Those that were just `searched` for have new lists. Returns which need new ones now.
    """
    for a in searched:  # The search saw rounded centres.
        clusters.unseen[a] = max(clusters.unseen[a], _cost(clusters, a, clusters.partners[a, 0]))
    count, parents = len(clusters.sizes), clusters.parents
    chain, is_in_doubt = np.empty(len(alive) + 1, np.int64), np.zeros(count, np.bool_)
    is_waiting = np.zeros(count, np.bool_)
    for first in alive:
        depth = 0
        while depth or (parents[first] == first and not is_waiting[first]):
            if not depth:
                chain[0], depth = first, 1
            top, before = root(parents, chain[depth - 1]), root(parents, chain[max(depth - 2, 0)])
            best, least = _nearest(clusters, top)
            sure = clusters.unseen[top] * (1 + ROUNDING)
            back = _cost(clusters, top, before) if before != top else np.nan
            if back <= min(least, sure):
                a, b = min(top, before), max(top, before)
                _merge(clusters, a, b, back)
                depth, is_waiting[a], is_in_doubt[a] = depth - 2, False, False
                if not depth:
                    chain[0], depth = a, 1
            elif best >= 0 and least <= sure and not is_waiting[top] and depth < len(chain):
                chain[depth], depth = best, depth + 1
            else:
                is_in_doubt[top] = not least <= sure
                for n in range(depth):
                    is_waiting[root(parents, chain[n])] = True
                depth = 0
    return is_in_doubt
