import clusterings
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, normal, suited, table
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.spatial.distance import pdist
from searches import reach_the_screens

import chunkdist

CLUMPS = normal(500, 8) + 9 * np.random.default_rng(0).integers(0, 3, (500, 8))[:, [0, 1] * 4]


@given(st.data(), clusterings.tied_rows(), st.sampled_from(["euclidean", "cityblock"]))
@settings(max_examples=16)
def test_single_with_ties_is_one_tree_however_it_is_computed(data, x, metric):
    tree = chunkdist.linkage(x, metric)
    assert is_valid_linkage(tree)
    assert_allclose(cophenet(tree), cophenet(linkage(pdist(x, metric))), rtol=1e-12)
    with pytest.MonkeyPatch.context() as patch:
        reach_the_screens(patch)
        assert_array_equal(chunkdist.linkage(data.draw(chunked(x)), metric, memory="60kB"), tree)


@given(clusterings.tied_rows(), st.booleans())
def test_ward_with_ties_always_takes_a_cheapest_merge(x, is_screened):
    with pytest.MonkeyPatch.context() as patch:
        if is_screened:
            reach_the_screens(patch)
        tree = chunkdist.linkage(x, method="ward")
    assert is_valid_linkage(tree)
    clusterings.assert_is_wards(tree, x)


@pytest.mark.parametrize("features", [2, 8])
@pytest.mark.parametrize("method", ["single", "ward", "average", "complete"])
def test_equals_scipy(monkeypatch, features, method):
    reach_the_screens(monkeypatch)
    x = CLUMPS[:, :features]
    assert_allclose(table(x).dist.linkage(method=method), linkage(x, method), rtol=1e-10)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "hellinger", "aitchison"])
def test_ward_under_every_euclidean_metric(metric):
    x = suited(CLUMPS[:150], metric)
    expected = linkage(chunkdist.condensed(x, metric), "ward")
    assert_allclose(chunkdist.linkage(x, metric, method="ward"), expected, rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_ward_keeps_its_digits_far_from_zero_and_at_any_scale(scale):
    x = np.round(CLUMPS[:200, :3] * 2**20) / 2**20 + 2.0**30 * (np.arange(200) % 2)[:, None]
    scale = 2.0 ** round(np.log2(scale))
    heights = chunkdist.linkage(x * scale, method="ward")[:, 2] / scale
    assert_allclose(heights, linkage(x, "ward")[:, 2], rtol=1e-11)


def test_single_in_cells_of_space_and_on_sparse_rows():
    x = CLUMPS[:, :2]
    assert_allclose(chunkdist.linkage(x, memory="100kB"), linkage(x), rtol=1e-12)
    x = (
        np.abs(normal(200, 40))
        * (normal(200, 40, 1) > 0.5)
        * np.kron(np.eye(2), np.ones((100, 20)))
    )
    x[:, 0] += 0.1
    expected = linkage(pdist(x, "cosine"))[:, 2]
    assert_allclose(chunkdist.linkage(sparse.csr_array(x), "cosine")[:, 2], expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["single", "ward"])
def test_on_a_cluster(client, method):
    tree = chunkdist.linkage(da.from_array(CLUMPS[:200], 90), method=method)
    assert_allclose(tree, linkage(CLUMPS[:200], method), rtol=1e-10)


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        ([[0, 1], [1, 1], [np.nan, 2]], {}, ValueError, "row 2, column 0. Fill or drop it.$"),
        ([[0, 1], [1, 1], [0, 0]], {"metric": "cosine"}, ValueError, "Row 2 .* Drop it.$"),
        ([[0, 1]], {}, ValueError, "two rows"),
        (np.eye(3), {"metric": "sqeuclidean", "method": "ward"}, ValueError, "centres"),
        (np.eye(3), {"metric": "pearson"}, ValueError, "'correlation'"),
        (np.eye(3), {"method": "median"}, ValueError, "must be one of"),
        (np.eye(3), {"metric": lambda u, v: u[0] + 2 * v[1]}, ValueError, "symmetric"),
        (np.diag([1, 2.0]) + np.array([[0, np.nan], [np.nan, 0]]),
         {"nan_policy": "omit", "min_periods": 1}, ValueError, "no tree joins"),
        (np.zeros((10**6, 1)), {"method": "average"}, MemoryError, "'ward' or 'single'"),
    ],
)  # fmt: skip
def test_refusals(x, options, error, words):
    with pytest.raises(error, match=words):
        chunkdist.linkage(np.array(x), **options)


def test_a_method_in_the_place_of_the_metric():
    with pytest.raises(ValueError, match="method='ward'"):
        chunkdist.linkage(np.eye(3), "ward")
