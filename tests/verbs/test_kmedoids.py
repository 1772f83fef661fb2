import clusterings
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, normal, table
from scipy.spatial.distance import cdist

import chunkdist


def assert_no_swap_helps(found, full, k):
    medoids, clusters = np.flatnonzero(found["medoid"]), np.asarray(found["cluster"])
    assert len(medoids) == len({*clusters[medoids]}) == k
    assert_allclose(found["distance"], full[medoids].min(axis=0), atol=1e-12)
    own = {clusters[medoid]: medoid for medoid in medoids}
    assert_allclose(
        found["distance"], full[[own[n] for n in clusters], range(len(full))], atol=1e-12
    )
    assert clusterings.greatest_gain_of_a_swap(full, medoids) < 1e-9 * (1 + full.max())


@given(st.data(), clusterings.tied_rows(40), st.integers(1, 8), st.integers(0, 9))
@settings(max_examples=12)
def test_ties_and_duplicates_in_any_chunks(data, x, k, seed):
    found = chunkdist.kmedoids(x, k, seed=seed)
    assert_no_swap_helps(found, cdist(x, x), k)
    assert_array_equal(found["cluster"], clusterings.numbered(found["cluster"].values))
    again = computed(chunkdist.kmedoids(data.draw(chunked(x)), k, seed=seed, memory="60kB"))
    assert_array_equal(again["medoid"], found["medoid"])


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 25), ("cosine", 3)])
def test_more_rows_than_one_round_tries(metric, k):
    x = normal(700, 14)
    assert_no_swap_helps(chunkdist.kmedoids(x, k, metric), cdist(x, x, metric), k)


def test_a_function_of_two_rows():
    x = normal(30, 2)
    found = chunkdist.kmedoids(x, 2, lambda u, v: abs(u - v).sum())
    assert_no_swap_helps(found, cdist(x, x, "cityblock"), 2)


def test_each_group_has_its_own_and_gaps_have_none(tmp_path):
    x, shops = normal(123, 2), np.r_[np.arange(121) % 2, 7, 7]
    x[4, 0] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        found = table(x).dist.kmedoids(3, by=shops, out=tmp_path / "k.parquet").compute()
    assert found.iloc[4].fillna("gap").tolist() == [-1, "gap", False]
    assert found["cluster"].max() == 7
    for shop, k in [(0, 3), (1, 3), (7, 2)]:
        rows = np.setdiff1d(np.flatnonzero(shops == shop), 4)
        assert_no_swap_helps(found.iloc[rows], cdist(x[rows], x[rows]), k)


def test_refusals():
    with pytest.raises(ValueError, match="more than the 3 rows"):
        chunkdist.kmedoids(np.eye(3), 4)
    with pytest.raises(ValueError, match="takes no windows"):
        table(np.eye(3)).dist.kmedoids(1, by={"f0": 1})


def test_rounds_in_which_every_candidate_is_a_medoid():
    assert chunkdist.kmedoids(np.array([[0.0], [1.0]]), 2)["medoid"].all()
    assert chunkdist.kmedoids(np.arange(4.0)[:, None], 2, by=[0, 0, 1, 1])["medoid"].all()
    found = chunkdist.kmedoids(np.ones((257, 2)), 2)
    assert (found["medoid"].sum(), found["distance"].sum()) == (2, 0)
