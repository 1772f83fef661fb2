"""Searches that take another way than the usual: cells in space, and a large k."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import computed, cuts, normal, partitioned, table
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen, reach_the_screens

import chunkdist
from chunkdist.engine.searches.by_place import ByPlace


@pytest.fixture
def cells(monkeypatch):
    """Small inputs reach the tree. The list grows with each search that is sorted into cells."""
    plans, plan = [], ByPlace.plan
    reach_the_screens(monkeypatch)
    monkeypatch.setattr(ByPlace, "plan", lambda self: plans.append(1) or plan(self))
    return plans


def awkward_points(kind, rows, seed):
    x = np.random.default_rng(seed).integers(0, 30, (rows, 2)).astype(float)
    if kind == "heap":
        x[::5] = 7
    elif kind == "far":
        x[::7] += 2**30
    elif kind == "line":
        x[:, 1] = 0
    elif kind == "gaps":
        x[::9, 0] = np.nan
    return x


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=6)
@given(
    st.data(),
    st.sampled_from(["plain", "heap", "far", "line", "gaps"]),
    st.sampled_from(["euclidean", "cityblock", "chebyshev"]),
    st.booleans(),
)
def test_cells_lose_no_neighbor_and_no_tie(cells, data, kind, metric, has_other):
    seed, k = data.draw(st.integers(0, 99)), data.draw(st.sampled_from([1, 2, 5]))
    x = awkward_points(kind, 300, seed)
    y = awkward_points(kind, 350, seed + 1) + 5 if has_other else x
    is_complete = np.outer(*(~np.isnan(each[:, 0]) for each in (x, y)))
    full = chosen(cdist(x, y, metric), is_complete, not has_other)
    own = partitioned(table(x), data.draw(cuts(300))) if data.draw(st.booleans()) else table(x)
    options, before = {"other": table(y) if has_other else None, "memory": "100kB"}, len(cells)
    assert_nearest(edges := computed(own.dist.nearest(k, metric, **options)), full, k)
    assert edges["target"].tolist() == table(y).index[edges["j"]].tolist()
    assert_within(own.dist.within(1, metric, **options), full, 1, not has_other)
    assert len(cells) == before + 2


def test_cells_on_the_globe_to_disk(cells, tmp_path):
    rng = np.random.default_rng(0)
    x = np.c_[rng.choice([-89.5, 0, 89.5], 900), rng.choice([-179.9, 0, 179.9], 900)]
    x += rng.uniform(-0.4, 0.4, x.shape)
    full, kinds = chunkdist.pairwise(x, "haversine"), np.arange(900) % 2
    lazy, out = da.from_array(x, (200, 2)), tmp_path / "n.parquet"
    found = chunkdist.nearest(lazy, 3, "haversine", exclude=kinds, memory="200kB", out=out)
    assert_nearest(found, chosen(full, np.not_equal.outer(kinds, kinds)), 3)
    assert cells


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "hamming"])
@pytest.mark.parametrize("memory", [None, "2MB"])
@pytest.mark.parametrize("threshold", [None, 5])
def test_a_large_k_keeps_ties_in_order(metric, memory, threshold):
    x = np.random.default_rng(0).integers(0, 3, (1100, 14)).astype("float32") * [[1] * 13 + [2]]
    full = chosen(cdist(x, x, metric), is_self=True)
    found = table(x).dist.nearest(150, metric, memory=memory, threshold=threshold)
    assert_nearest(found, chosen(full, full <= (threshold or np.inf)), 150)


def test_a_large_k_does_not_round_near_pairs_to_float32():
    x = normal(600, 32).astype("float32") + 100 * (np.arange(600)[:, None] % 2)
    x = x.astype("float32")
    expected = np.sort(chosen(cdist(x, x), is_self=True))[:, :200]
    assert_allclose(chunkdist.nearest(x, 200).distances, expected, rtol=2e-7)
