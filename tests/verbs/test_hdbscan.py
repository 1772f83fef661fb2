import clusterings
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, normal, table
from scipy.spatial.distance import cdist
from searches import reach_the_screens
from sklearn.cluster import HDBSCAN

import chunkdist
from chunkdist.space import spanning

BLOBS = normal(600, 2) * np.linspace(0.3, 1, 600)[:, None] + 7 * (np.arange(600) % 4)[:, None]


def assert_as_defined(found, full, size, samples):
    clusters, probabilities = clusterings.hdbscan(full, size, samples)
    assert_array_equal(np.asarray(found["cluster"]), clusters)
    assert_allclose(np.asarray(found["probability"]), probabilities, rtol=1e-12)


@given(st.data(), clusterings.tied_rows(50), st.integers(2, 8), st.integers(1, 8))
def test_ties_and_duplicates(data, x, size, samples):
    memory = data.draw(st.sampled_from([None, "60kB"]))
    with pytest.MonkeyPatch.context() as patch:
        if data.draw(st.booleans()):
            reach_the_screens(patch)
        found = chunkdist.hdbscan(data.draw(chunked(x)), size, min_samples=samples, memory=memory)
    assert_as_defined(computed(found), cdist(x, x), size, samples)


def test_equals_scikit_learn_where_nothing_ties():
    expected = HDBSCAN(12, min_samples=1, copy=True).fit(BLOBS)
    found = chunkdist.hdbscan(BLOBS, 12, min_samples=1)
    assert_array_equal(found["cluster"], clusterings.numbered(expected.labels_))
    assert_allclose(found["probability"], expected.probabilities_)


@pytest.mark.parametrize(("metric", "features"), [("euclidean", 2), ("cosine", 12)])
def test_floors_far_beyond_the_lists_that_fit(monkeypatch, metric, features):
    reach_the_screens(monkeypatch)
    x = np.c_[BLOBS, normal(600, 10, 1) + 1][:, :features]
    expected = chunkdist.hdbscan(x, 40, metric)
    monkeypatch.setattr(spanning, "ENTRY_BYTES", 400)
    assert chunkdist.hdbscan(x, 40, metric, memory="1MB").equals(expected)
    assert expected["cluster"].max() > 0


def test_each_group_on_its_own_and_rows_without_one(tmp_path):
    df = table(BLOBS[:130]).assign(shop=["a"] * 60 + ["b"] * 66 + ["tiny"] * 3 + [None])
    df.iloc[5, 0] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        found = df.dist.hdbscan(5, by="shop", out=tmp_path / "h.parquet").compute()
    assert found.index.equals(df.index) and (found["cluster"].iloc[[5, -4, -1]] == -1).all()
    for rows in (np.delete(np.arange(60), 5), np.arange(60, 126)):
        own = found.iloc[rows].assign(cluster=lambda f: clusterings.numbered(f["cluster"].values))
        assert_as_defined(own, cdist(BLOBS[rows], BLOBS[rows]), 5, 5)
    assert_array_equal(found["cluster"], clusterings.numbered(found["cluster"].values))


def test_parts_that_windows_keep_apart_are_clusters():
    df = table(normal(40, 2)).assign(day=np.arange(40) % 2 * 10)
    found = df.dist.hdbscan(15, min_samples=3, by={"day": 1})
    assert_array_equal(found["cluster"], np.arange(40) % 2)


@pytest.mark.parametrize(("size", "words"), [(1, "from 2 up"), (11, "more than the 10 rows")])
def test_refusals(size, words):
    with pytest.raises(ValueError, match=words):
        chunkdist.hdbscan(BLOBS[:10], size)
