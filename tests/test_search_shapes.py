"""Searches that take another way than the usual: cells in space, a large k, and an index."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import NAMES, computed, cuts, normal, partitioned, suited, table
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen

import chunkdist
from chunkdist.engine import screens
from chunkdist.engine.searches.by_place import ByPlace
from chunkdist.kernels.kernel import Kernel


@pytest.fixture
def cells(monkeypatch):
    """Small inputs reach the tree. The list grows with each search that is sorted into cells."""
    plans, plan = [], ByPlace.plan
    monkeypatch.setattr(screens, "FEW_TERMS", 0)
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


@pytest.mark.filterwarnings("ignore:Many values")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore:.*haversine takes")
def test_an_index_gives_what_the_verb_gives(name):
    corpus, queries = (table(suited(normal(n, 6, n), name)) for n in (90, 7))
    index = corpus.dist.index(name)
    expected = queries.dist.nearest(3, name, other=corpus)
    pd.testing.assert_frame_equal(index.nearest(queries[queries.columns[::-1]], 3), expected)


@pytest.mark.parametrize("features", [2, 48])
def test_an_index_is_prepared_once_and_serves_threads(features, monkeypatch):
    x, queries = normal(5000, features), normal(40, features, 1)
    full, index = cdist(queries, x), chunkdist.index(x)
    x[:] = 0
    prepared, prepare = [], Kernel.prepare
    monkeypatch.setattr(Kernel, "prepare", lambda k, v: prepared.append(len(v)) or prepare(k, v))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda query: index.nearest(query, 5).indices[0], queries))
    assert_array_equal(found, full.argsort()[:, :5])
    assert sum(prepared) == 40
    limit = np.quantile(full, 0.01)
    assert_within(pickle.loads(pickle.dumps(index)).within(queries, limit), full, limit, False)
    assert_nearest(index.nearest(dd.from_pandas(table(queries), 3), 200), full, 200)


@pytest.mark.parametrize("metric", ["cityblock", "canberra", "hamming", "euclidean"])
def test_few_and_many_queries_take_turns_on_a_long_corpus(metric):
    x, queries = (np.round(3 * normal(rows, 20, rows)) for rows in (14_000, 60))
    full, index = cdist(queries, x, metric), chunkdist.index(x, metric)
    for count in (1, 60, 24, 25):
        some, own = table(queries[:count]), full[:count]
        assert_nearest(index.nearest(some, 4), own, 4)
        assert_nearest(chunkdist.nearest(some, 4, metric, other=x), own, 4)


def test_an_index_keeps_its_options_and_its_own_copy():
    corpus = pd.DataFrame({"name": list("abc"), "x": [0.0, 1, 2], "g": [0, 0, 1], "note": "?"})
    index = dd.from_pandas(corpus, 2).dist.index(columns=["x"], label="name", by="g")
    corpus.loc[:, "name"] = "gone"
    found = index.nearest(pd.DataFrame({"x": [5.0, -5], "g": [0, 1]}), 1)
    assert found["target"].tolist() == ["b", "c"]
    assert len(index) == 3
    with pytest.raises(TypeError, match="fixed when an index is made"):
        index.nearest(corpus, 1, p=3)
    with pytest.raises(ValueError, match="keys on both sides"):
        index.nearest(corpus, 1, exclude="g")
    by_array = chunkdist.index(np.eye(3), exclude=[0, 0, 1])
    assert by_array.nearest(np.eye(3), 1, exclude=[0, 1, 1]).indices.tolist() == [[2], [1], [0]]


def test_an_index_takes_its_keys_in_any_order_and_no_others():
    df = table(normal(2500, 3)).assign(g=np.arange(2500) % 2, h=0, t=np.arange(2500))
    index = df.dist.index(by=["g", "h"], exclude={"h": 0, "t": 30})
    expected = df[:9].dist.nearest(2, other=df, by=["g", "h"], exclude={"h": 0, "t": 5})
    for _ in range(2):
        got = index.nearest(df[:9], 2, by=["h", "g"], exclude={"t": 5, "h": 0})
        pd.testing.assert_frame_equal(got, expected)
    with pytest.raises(ValueError, match="cannot be searched with"):
        index.nearest(df, 1, by="t")
    assert chunkdist.index(np.eye(3), by=[0, 1, 1]).nearest([1, 0, 0], 1, by=1).indices == 1


@pytest.mark.filterwarnings("ignore:.*haversine takes")
def test_an_index_of_unnamed_places_follows_the_queries_names():
    places = pd.DataFrame(normal(3000, 2) * 15, columns=["lon", "lat"])
    expected = places[:50].dist.nearest(2, "haversine", other=places.values)
    got = chunkdist.index(places.values, "haversine").nearest(places[:50], 2)
    pd.testing.assert_frame_equal(got, expected)


def test_an_index_of_columns_and_of_a_grid():
    df = table(normal(9, 4))
    expected = df.dist.nearest(2, "pearson", other=df, between="columns")
    pd.testing.assert_frame_equal(
        df.dist.index("pearson", between="columns").nearest(df, 2), expected
    )
    grid = xr.DataArray(normal(6, 5).reshape(2, 3, 5), {"lat": [1, 2]}, ("lat", "lon", "time"))
    expected = grid.dist.nearest(2, other=grid, dim="time")
    xr.testing.assert_allclose(grid.dist.index(dim="time").nearest(grid, 2), expected)
