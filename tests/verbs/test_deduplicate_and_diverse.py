from importlib import import_module

import clusterings
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, normal, table
from scipy import sparse
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.engine.tiles import ListedTile

deduplicating, picking = (import_module(f"chunkdist.verbs.{n}") for n in ("deduplicate", "diverse"))


@pytest.fixture
def in_many_rounds(monkeypatch):
    monkeypatch.setattr(deduplicating._Sieve, "_have_many_pairs", lambda _, rows: len(rows) > 12)
    monkeypatch.setattr(picking, "MOST_CANDIDATES", 5)


@given(st.data(), clusterings.tied_rows(), st.sampled_from([0, 1, 2, 300]))
@settings(max_examples=16)
def test_deduplicate_with_ties(in_many_rounds, data, x, threshold):
    memory = data.draw(st.sampled_from([None, "9kB"]))
    found = computed(chunkdist.deduplicate(data.draw(chunked(x)), threshold, memory=memory))
    expected = clusterings.originals(cdist(x, x), threshold)
    assert_array_equal(found["original"], expected)
    assert_array_equal(found["keep"], expected == np.arange(len(x)))


def test_deduplicate_by_similarity_in_windows_with_gaps(in_many_rounds):
    x, days = normal(120, 3), np.arange(120) % 9
    x[3, 1] = np.nan
    full = np.where(abs(days[:, None] - days) <= 2, cdist(x, x, "cosine"), np.nan)
    with pytest.warns(UserWarning, match="left out"):
        found = table(x).assign(day=days).dist.deduplicate(0.9, "cosine_similarity", by={"day": 2})
    assert_array_equal(found["original"], clusterings.originals(full, 0.1))


@pytest.mark.parametrize("heap_of", [np.mod, np.floor_divide], ids=["spread out", "together"])
def test_copies_in_a_heap_do_not_all_meet(monkeypatch, heap_of):
    heaps, pairs, of = (
        heap_of(np.arange(20_000), 3 if heap_of is np.mod else 7000),
        [],
        ListedTile.of,
    )
    monkeypatch.setattr(
        ListedTile, "of", lambda b, at, work=0: pairs.append(len(at[0])) or of(b, at)
    )
    found = chunkdist.deduplicate(normal(3, 32)[heaps] + 0.01 * normal(20_000, 32), 1)
    assert_array_equal(found["original"], np.unique(heaps, return_index=True)[1][heaps])
    assert sum(pairs) < 40 * 20_000


@given(st.data(), clusterings.tied_rows(30))
@settings(max_examples=16)
def test_diverse_with_ties_until_no_row_is_left(in_many_rounds, data, x):
    k, full = data.draw(st.sampled_from([1, 5, len(x)])), cdist(x, x, "cityblock")
    found = chunkdist.diverse(data.draw(chunked(x)), k, "cityblock")
    picks = clusterings.furthest_first(full, k)
    assert found["i"].tolist() == picks
    assert_allclose(
        found["distance"], [np.nan, *(full[picks[n], picks[:n]].min() for n in range(1, k))]
    )


def test_diverse_by_similarity_never_picks_a_gap():
    df = table(normal(3000, 4))
    df.iloc[0, 0] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        found = df.dist.diverse(40, "cosine_similarity")
        with pytest.raises(ValueError, match="more than the 2999 rows"):
            df.dist.diverse(3000)
    picks = np.add(clusterings.furthest_first(cdist(df[1:], df[1:], "cosine"), 40), 1)
    assert found.index.equals(df.index[picks]) and found["similarity"][1:].is_monotonic_increasing


@pytest.mark.parametrize("features", [30, 9000], ids=["sparse", "long"])
def test_other_row_layouts(in_many_rounds, features):
    x = normal(40, features) * (normal(40, features, 1) > 0)
    data, full = sparse.csr_array(x) if features == 30 else x, cdist(x, x)
    threshold = np.quantile(full, 0.1)
    assert chunkdist.diverse(data, 9)["i"].tolist() == clusterings.furthest_first(full, 9)
    found = chunkdist.deduplicate(data, threshold)
    assert_array_equal(found["original"], clusterings.originals(full, threshold))


def test_on_a_cluster_that_stages_each_round_and_clears_up(in_many_rounds, client, tmp_path):
    x, options = normal(26, 2), {"memory": "3kB", "scratch": tmp_path}
    picks = chunkdist.diverse(da.from_array(x, 15), 4, **options)
    assert picks["i"].tolist() == clusterings.furthest_first(cdist(x, x), 4)
    assert not [*tmp_path.iterdir()]
    found = chunkdist.deduplicate(da.from_array(x, 15), 1, **options).compute()
    assert_array_equal(found["original"], clusterings.originals(cdist(x, x), 1))
