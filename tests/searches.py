"""What a search should find, from a full matrix in which NaN marks a pair that does not count."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed

from chunkdist.engine.screens.costs import Job


def chosen(full, allowed=True, is_self=False):
    return np.where(allowed & ~(np.eye(*full.shape, dtype=bool) & is_self), full, np.nan)


def _assert_edges(edges, full, i, j):
    edges = computed(edges)
    assert_array_equal(edges["i"], i)
    assert_array_equal(edges["j"], j)
    assert_allclose(edges["distance"], full[i, j], rtol=1e-9)


def assert_nearest(edges, full, k):
    best = np.argsort(full, kind="stable")[:, :k]
    i, rank = np.nonzero(~np.isnan(np.take_along_axis(full, best, 1)))
    _assert_edges(edges, full, i, best[i, rank])


def assert_within(edges, full, limit, is_self):
    i, j = np.nonzero(np.triu(full <= limit, 1) if is_self else full <= limit)
    order = np.lexsort((j, full[i, j], i))
    _assert_edges(edges, full, i[order], j[order])


def reach_the_screens(patch, is_flat=False):
    """Make small inputs go through a tree if they have few features, and else through bytes."""
    for way in ("listing", "dense", "flat"):
        patch.setattr(Job, way, lambda job: np.inf)
    if is_flat:
        patch.setattr(Job, "flat", lambda job: -1)
    patch.setattr(Job, "tree", lambda job, *sample: 0 if job.features <= 3 else np.inf)
    patch.setattr(Job, "bytes_pay", True)
    patch.setattr(Job, "mirroring_pays", True)
