"""Clusterings as their definitions have them, from a full matrix."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components


@st.composite
def tied_rows(draw, most=70):
    """Rows on a coarse lattice, in a few far clumps: many ties, and heaps of duplicates."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    rows, features = draw(st.integers(8, most)), draw(st.sampled_from([1, 2, 3, 9]))
    steps = rng.integers(0, draw(st.sampled_from([2, 5, 1000])), (rows, features))
    return (steps + draw(st.sampled_from([0, 30])) * rng.integers(0, 3, (rows, 1))).astype(float)


def numbered(clusters):
    return pd.factorize(pd.Series(clusters).where(clusters >= 0))[0]


def hdbscan(full, least_size, samples):
    """From the top down: remove all edges of the greatest height, and see what falls apart."""
    cores = np.sort(full, axis=1)[:, samples - 1]
    reach = np.maximum(full, np.maximum.outer(cores, cores))
    densities = np.zeros(len(full))

    def parts(rows, is_edge):
        count, at = connected_components(is_edge, directed=False)
        return [rows[at == n] for n in range(count)]

    def best_below(rows, birth, is_root):
        """The greatest stability in a cluster, with the clusters that have it and their peaks."""
        left, stability, peak = rows, 0.0, 0.0
        for height in np.unique(reach[np.ix_(rows, rows)])[::-1]:
            found = parts(left, reach[np.ix_(left, left)] < height)
            large = [part for part in found if len(part) >= least_size]
            leaving = np.setdiff1d(left, large[0]) if len(large) == 1 else left
            if len(leaving):
                densities[leaving] = density = 1 / height if height else np.inf
                stability += (density - birth) * len(leaving)
                peak = density if height else peak
            if len(large) != 1:
                break
            left = large[0]
        below = [best_below(part, density, is_root=False) for part in large]
        total = sum(own for own, _ in below)
        if is_root or total > stability * (1 + 1e-12):
            return total, [cluster for _, own in below for cluster in own]
        return stability, [(rows, peak)]

    clusters, probabilities = np.full(len(full), -1), np.zeros(len(full))
    for number, (rows, peak) in enumerate(best_below(np.arange(len(full)), 0, is_root=True)[1]):
        clusters[rows] = number
        probabilities[rows] = np.minimum(densities[rows], peak) / peak if peak else 1
    return numbered(clusters), probabilities


def originals(full, threshold):
    kept, found = [], []
    for row, distances in enumerate(np.nan_to_num(full, nan=np.inf)):
        closest = min(kept, key=distances.__getitem__, default=None)
        is_copy = closest is not None and distances[closest] <= threshold
        found.append(closest if is_copy else row)
        kept += [] if is_copy else [row]
    return np.array(found)


def furthest_first(full, k):
    picks = [0]
    while len(picks) < k:
        closest = full[picks].min(axis=0)
        closest[picks] = -np.inf
        picks.append(closest.argmax())
    return picks


def greatest_gain_of_a_swap(full, medoids):
    total = full[medoids].min(axis=0).sum()
    rests = (full[np.delete(medoids, n)].min(axis=0, initial=np.inf) for n in range(len(medoids)))
    return max(total - np.minimum(full, rest).sum(axis=1).min() for rest in rests)


def assert_is_wards(tree, x):
    """Each merge is a cheapest one, and has its height. Among ties, any will do."""
    centres, sizes = dict(enumerate(x)), dict.fromkeys(range(len(x)), 1)
    for number, (a, b, height, size) in enumerate(tree, len(x)):
        points, shares = np.array([*centres.values()]), 1 / np.array([*sizes.values()])
        costs = 2 * ((points[:, None] - points) ** 2).sum(axis=2) / (shares[:, None] + shares)
        np.fill_diagonal(costs, np.inf)
        own = costs[[*centres].index(a), [*centres].index(b)]
        np.testing.assert_allclose([height**2, own], costs.min(), rtol=1e-9, atol=1e-18)
        centres[number] = (centres.pop(a) * sizes[a] + centres.pop(b) * sizes[b]) / size
        sizes[number] = sizes.pop(a) + sizes.pop(b)
