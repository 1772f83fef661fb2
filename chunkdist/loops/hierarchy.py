"""From the edges of a spanning forest to a hierarchy: scipy's matrix, or HDBSCAN's clusters."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.components import root
from chunkdist.loops.jit import jit
from chunkdist.loops.sorting import edge_order


class Merges(NamedTuple):
    """Sets that merge, each named by its least row, in order of height.

    Sets that become one at one height follow each other, and all join the one that is `kept`. So
    every spanning forest of the least weight gives the same merges.
    """

    kept: np.ndarray
    gone: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, i: np.ndarray, j: np.ndarray, heights: np.ndarray, rows: int) -> "Merges":
        order = np.argsort(heights)
        heights = heights[order]
        kept, gone, levels = _sets_that_merge(i[order], j[order], heights, np.arange(rows))
        order = edge_order(levels, kept, gone)
        return cls(kept[order], gone[order], heights)


@jit
def _sets_that_merge(
    i: np.ndarray, j: np.ndarray, heights: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sets, and for each merge the number of the first at its height. It spends i and j."""
    levels, start = np.empty(len(i), np.int64), 0
    for n in range(len(i)):
        one, other = root(parents, i[n]), root(parents, j[n])
        j[n], levels[n] = max(one, other), start
        parents[j[n]] = min(one, other)
        if n + 1 == len(i) or heights[n + 1] != heights[n]:
            for each in range(start, n + 1):
                i[each] = root(parents, j[each])
            start = n + 1
    return i, j, levels


@jit
def linkage_matrix(merges: Merges) -> np.ndarray:
    rows = len(merges.heights) + 1
    matrix, numbers, sizes = np.empty((rows - 1, 4)), np.arange(rows), np.ones(rows)
    for n in range(rows - 1):
        kept, gone = merges.kept[n], merges.gone[n]
        sizes[kept] += sizes[gone]
        matrix[n, 0] = min(numbers[kept], numbers[gone])
        matrix[n, 1] = max(numbers[kept], numbers[gone])
        matrix[n, 2], matrix[n, 3], numbers[kept] = merges.heights[n], sizes[kept], rows + n
    return matrix


class Condensed(NamedTuple):
    """HDBSCAN's tree of large sets. Each has a lower number than its parent."""

    parents: np.ndarray
    """Each cluster's, or −1."""
    stabilities: np.ndarray
    peaks: np.ndarray
    """The greatest finite density at which anything leaves each cluster."""
    homes: np.ndarray
    """For each row, the last cluster that holds it as the density rises; or −1."""
    densities: np.ndarray
    """For each row, the density at which it leaves that: 1 over the height."""


@jit
def condensed_tree(merges: Merges, rows: int, least_size: int) -> Condensed:
    """The tree, built from its leaves. All sets that merge at one height do so at once."""
    kept, gone, heights = merges
    most = 2 * (rows // least_size) + 1
    tree = Condensed(
        np.full(most, -1), np.zeros(most), np.zeros(most), np.full(rows, -1), np.zeros(rows)
    )
    sizes, clusters, leaders = np.ones(rows, np.int64), np.full(rows, -1), np.arange(rows)
    count = start = 0
    while start < len(kept):
        first, density, stop = kept[start], 1 / heights[start], start
        total, large, cluster = sizes[first], int(clusters[first] >= 0), clusters[first]
        while stop < len(kept) and kept[stop] == first and heights[stop] == heights[start]:
            total, large = total + sizes[gone[stop]], large + (clusters[gone[stop]] >= 0)
            cluster, stop = max(cluster, clusters[gone[stop]]), stop + 1
        if large != 1 and total >= least_size:
            cluster, count = count, count + 1
        for n in range(start - 1, stop):
            part = first if n < start else gone[n]
            own = clusters[part]
            if cluster < 0:
                leaders[part] = first
            elif own != cluster:
                tree.stabilities[cluster] += density * sizes[part]
                if density < np.inf:
                    tree.peaks[cluster] = max(tree.peaks[cluster], density)
                if own < 0:
                    tree.homes[part], tree.densities[part] = cluster, density
                else:
                    tree.parents[own] = cluster
                    tree.stabilities[own] -= density * sizes[part]
        sizes[first], clusters[first], start = total, cluster, stop
    for row in range(rows):  # A row of a small set leaves with that set's first.
        tree.homes[row], tree.densities[row] = (
            tree.homes[leaders[row]],
            tree.densities[leaders[row]],
        )
    return tree


@jit
def chosen_clusters(tree: Condensed) -> np.ndarray:
    """For each cluster, the chosen one that it is or lies in, or −1; by excess of mass."""
    count = len(tree.parents)
    below, chosen = np.zeros(count), np.full(count + 1, -1)
    for cluster in range(count):
        if tree.parents[cluster] >= 0:  # All of the rows together are no cluster.
            below[tree.parents[cluster]] += max(below[cluster], tree.stabilities[cluster])
            chosen[cluster] = -1 if below[cluster] > tree.stabilities[cluster] else cluster
    for cluster in range(count - 1, -1, -1):
        if chosen[tree.parents[cluster]] >= 0:
            chosen[cluster] = chosen[tree.parents[cluster]]
    return chosen
