"""An index gives what the verbs give, and stays prepared."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from samples import NAMES, normal, suited, table
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within

import chunkdist
from chunkdist.kernels.kernel import Kernel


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
    assert 40 <= sum(prepared) < 40 * 20  # The queries, and the rows that a screen lists for them.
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
