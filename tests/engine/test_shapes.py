"""Each shape of job takes its own way through the engine, and all give the same values."""

import gc
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal
from scipy import sparse
from scipy.spatial.distance import cdist
from searches import assert_within, reach_the_screens
from sklearn.cluster import DBSCAN

import chunkdist
from chunkdist.engine import screens
from chunkdist.engine.screens.costs import Job
from chunkdist.engine.searches.all_pairs import AllPairs
from chunkdist.kernels.sparse import SparseKernel
from chunkdist.loops import long_rows, numerics
from chunkdist.loops.layouts import row_major
from chunkdist.loops.sorting import edge_order, joined_in_order
from chunkdist.space.results import FEW_RECORDS

seeds = st.integers(0, 2**32 - 1)


def exact_correlation(x, y):
    """From the differences of unit rows in extended precision, which keeps near pairs' digits."""
    u, v = (np.longdouble(each) - np.longdouble(each[:, :1]) for each in (x, y))
    u, v = (each - each.mean(axis=1, keepdims=True) for each in (u, v))
    with np.errstate(invalid="ignore"):
        u, v = (each / np.sqrt((each * each).sum(axis=1, keepdims=True)) for each in (u, v))
    return np.array([((row - v) ** 2).sum(axis=1) / 2 for row in u], float)


def with_hard_rows(x, near):
    """Near copies of a row, a large offset, huge and tiny values, a constant row and a gap."""
    x[0], x[1], x[2] = near, near + 1e-7 * x[1], x[2] + 1e9
    x[3], x[4], x[5], x[6, 1] = x[3] * 1e140, x[4] * 1e-140, 2.5, np.nan
    return x


@pytest.mark.parametrize("partners", [1, 3, 9, 30])
@pytest.mark.parametrize("order", "CF")
def test_many_rows_against_few(partners, order):
    few = normal(partners, 21, 1)
    many = np.asarray(with_hard_rows(normal(2000, 21), few[0]), order=order)
    for metric in ("euclidean", "cityblock", "correlation"):
        is_angle = metric == "correlation"
        expected = exact_correlation(many, few) if is_angle else cdist(many, few, metric)
        for found in (
            chunkdist.pairwise(many, metric, other=few),
            chunkdist.pairwise(few, metric, other=many).T,
        ):
            assert_allclose(found, expected, 1e-10, 1e-22 if is_angle else 0)


def test_paired_rows_keep_their_digits():
    y = normal(50, 21, 1)
    y[1] = y[0]
    x = with_hard_rows(normal(50, 21), y[0])
    expected = exact_correlation(x, y).diagonal()
    assert_allclose(chunkdist.paired(x, "correlation", other=y), expected, 1e-10, 1e-22)
    assert_allclose(chunkdist.paired(x, "pearson", other=y), 1 - expected, 1e-10, 1e-13)


@pytest.mark.parametrize("hard_rows", [2, 3, 6, 7])
@pytest.mark.parametrize("order", "CF")
def test_long_columns(hard_rows, order):
    x = normal(19, 9000)
    x[8] = np.cumsum(x[8])
    x[:hard_rows] = with_hard_rows(x.copy(), x[9])[:hard_rows]
    table = pd.DataFrame(np.asarray(x.T, order=order), copy=False)
    found = table.dist.pairwise("correlation", between="columns")
    assert_allclose(found, exact_correlation(x, x), 1e-10, 1e-21)
    assert_array_equal(found, found.T)
    some = table.iloc[:, :2].dist.pairwise("correlation", other=table, between="columns")
    assert_allclose(some, exact_correlation(x[:2], x), 1e-10, 1e-21)


@pytest.mark.parametrize("has_misleading_samples", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_similarities_of_long_columns_in_single_precision(
    has_misleading_samples, order, monkeypatch
):
    """Equal terms round alike, so their errors add up; and the halves of a sum then cancel."""
    x = np.random.default_rng(0).uniform(1, 2, (41, 1)) * np.sign(normal(1, 9000, 1))
    x[20:, 4500:] *= -1
    x[:8] += 0.3 * normal(8, 9000)
    x[1], x[2] = x[0], x[2] + 1e4
    if has_misleading_samples:
        x[3, :: 9000 // long_rows.SAMPLES] = 50
    x, types, products = x.astype("float32"), set(), long_rows.moved_products
    monkeypatch.setattr(
        long_rows, "moved_products", lambda *a: types.add(a[2].name) or products(*a)
    )
    found = chunkdist.pairwise(np.asarray(x.T, order=order), "pearson", between="columns")
    assert_allclose(found, 1 - exact_correlation(x, x), 2e-7, 1e-6)
    assert found[0, 1] == 1
    assert types == ({"float32", "float64"} if has_misleading_samples else {"float32"})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(20_000, 2), (9001, 5), (257, 259), (3, 20_000)])
def test_columns_become_rows(shape, dtype):
    x = np.asfortranarray(normal(*shape), dtype)[1:]
    assert row_major(x).flags.c_contiguous
    assert_array_equal(row_major(x), x)


@given(seeds, st.sampled_from([1, 3, 40, 2000]), st.sampled_from([0, 2, 10**9]))
def test_edges_are_sorted_with_ties_and_outliers(seed, run, values):
    random = np.random.default_rng(seed)
    i, j = random.integers(3, size=3 * run), random.permutation(3 * run)
    scores = random.integers(values + 1, size=3 * run) * random.choice([1, 1e200, -1], 3 * run)
    scores[0] = random.choice([scores[0], np.inf])
    i, order = 7 + i * random.choice([1, 5, 10**9]), np.lexsort((j, scores, i))
    assert_array_equal(edge_order(i, scores, j), order)
    edges = i, j, scores.astype(float)
    parts = [tuple(each[span] for each in edges) for span in (np.s_[:run], np.s_[run:])]
    for found, each in zip(joined_in_order(parts), edges):
        assert_array_equal(found, each[order])


def test_threads_put_many_edges_in_their_places():
    x, y = normal(9000, 2), normal(300, 2, 1)
    full = cdist(x, y)
    assert (full <= 1).sum() > FEW_RECORDS
    edges = chunkdist.within(pd.DataFrame(x), 1, other=pd.DataFrame(y), memory="200MB")
    assert_within(edges, full, 1, is_self=False)
    assert_array_equal(edges[["source", "target"]], edges[["i", "j"]])


@pytest.mark.parametrize("way", ["listing", "dense", "products", "tree"])
@pytest.mark.parametrize("k", [1, 7, 60])
def test_every_way_finds_the_same_bits(way, k, monkeypatch):
    x = np.round(np.cumsum(normal(900, 3), axis=0), 1)
    keys, full = np.arange(900) // 5, cdist(x, x)
    full[np.equal.outer(keys, keys)] = np.inf
    listed = np.array([chunkdist.nearest(x[[n]], 900, other=x).distances[0] for n in (0, 899)])
    for other in {"listing", "dense", "products", "tree"} - {way}:
        monkeypatch.setattr(Job, other, lambda *job: np.inf)
    distances, indices = chunkdist.nearest(x, k, exclude=keys)
    assert_allclose(distances, np.sort(full)[:, :k], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(full, indices, 1), rtol=1e-12)
    assert np.isin(distances[[0, 899]], listed).all()


@pytest.mark.parametrize("metric", ["cityblock", "euclidean"])
@pytest.mark.parametrize("features", [3, 18, 40])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_query_gets_the_same_bits_alone_and_among_many(metric, features, dtype):
    x, queries = (np.round(normal(3000, features, seed), 1).astype(dtype) for seed in (0, 1))
    among_many = np.array(chunkdist.nearest(queries, 5, metric, other=x[:1000]))
    for few in (1, 20):
        alone = chunkdist.nearest(queries[:few], 5, metric, other=x[:1000])
        assert_array_equal(alone, among_many[:, :few])


def test_a_sample_shows_whether_a_tree_pays(monkeypatch):
    ways, choose = [], AllPairs.tiling_for
    monkeypatch.setattr(AllPairs, "tiling_for", lambda *a: ways.append(choose(*a)) or ways[-1])
    x = normal(8000, 20)
    for rows in (x, x[:, :2] @ x[:2]):
        chunkdist.nearest(rows, 1)
    assert [isinstance(way, screens.TreeScreen) for way in ways] == [False, True]


@pytest.mark.parametrize("metric", ["pearson", "dot"])
def test_absolute_searches_are_screened(metric, monkeypatch):
    reach_the_screens(monkeypatch)
    x = normal(600, 40) + 0.5
    x[300:] = -x[:300] + 0.1 * x[300:]
    full = np.corrcoef(x) if metric == "pearson" else x @ x.T
    np.fill_diagonal(full, 0)
    values, indices = chunkdist.nearest(x, 4, metric, absolute=True)
    assert_array_equal(indices, np.argsort(-np.abs(full))[:, :4])
    assert_allclose(values, np.take_along_axis(full, indices, 1), rtol=1e-10)


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_piles_list_few_pairs(memory, monkeypatch):
    reach_the_screens(monkeypatch)
    listed, of = [], chunkdist.engine.tiles.ListedTile.of
    monkeypatch.setattr(
        chunkdist.engine.tiles.ListedTile,
        "of",
        lambda batches, at, *work: listed.append(len(at[0])) or of(batches, at, *work),
    )
    x = normal(3000, 2) * np.array([0, 1e-6, 1])[np.arange(3000) % 3, None]
    x[1::3] += 0.5
    found = chunkdist.clusters(x, 0.12, min_samples=5, memory=memory)
    expected = DBSCAN(0.12, min_samples=5).fit(x)
    core = expected.core_sample_indices_
    assert_array_equal(pd.factorize(found[core])[0], pd.factorize(expected.labels_[core])[0])
    assert_array_equal(found < 0, expected.labels_ < 0)
    indices = chunkdist.nearest(
        x[:1000] * 0, 1, exclude=np.arange(1000) // 2, memory=memory
    ).indices
    assert_array_equal(indices[:, 0], [2, 2] + [0] * 998)
    assert sum(listed) < 300_000  # Of a million pairs in the piles.


def test_sparse_rows_that_share_many_columns_are_made_dense(monkeypatch):
    x = normal(600, 2000)
    x[x < 1] = 0
    monkeypatch.setattr(SparseKernel, "prepare", None)
    found = chunkdist.nearest(sparse.csr_array(x), 2, "cosine").distances
    assert_allclose(found, np.sort(cdist(x, x, "cosine"))[:, 1:3], rtol=1e-10)


@pytest.mark.parametrize(("dtype", "most"), [("float32", 1.5), ("int8", 2.6)])
def test_an_index_holds_its_rows_and_their_codes(dtype, most):
    x = (normal(4000, 256) * 30).clip(-128, 127).astype(dtype)
    expected = chunkdist.nearest(x[:200], 3, "cosine", other=x)
    chunkdist.index(x, "cosine").nearest(x[:200], 3)  # Compiles.
    tracemalloc.start()
    index = chunkdist.index(x, "cosine")
    assert_array_equal(index.nearest(x[:200], 3), expected)
    gc.collect()
    numerics._spare.clear()  # The search's working memory, which is not the index's.
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < most * x.nbytes + 2**19


@pytest.mark.parametrize("metric", ["euclidean", "cosine_similarity", "cityblock"])
@pytest.mark.parametrize("features", [2, 50])
def test_single_queries_on_an_index(metric, features):
    x = normal(500, features).astype("float32")
    index = chunkdist.index(x, metric)
    for query in (x[3], x[4:6] + 0.1, x[7].astype(float)):
        for found, expected in zip(
            index.nearest(query, 4), index.nearest(query, 4, progress=False)
        ):
            assert_array_equal(found, expected, strict=True)
    with pytest.warns(UserWarning, match="missing"):
        assert (index.nearest(x[3] * np.nan, 4).indices == -1).all()
    with pytest.raises(ValueError, match="features"):
        index.nearest(np.r_[x[3], 1], 4)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_small_matrix_for_each_of_many_windows(is_lazy):
    table = pd.DataFrame(normal(300, 4))
    windows = xr.DataArray(table.to_numpy(), dims=("t", "s")).rolling(t=20).construct("w")[19:]
    given = windows.chunk(t=100) if is_lazy else windows
    found = given.dist.pairwise("pearson", dim="w", by="t")
    assert isinstance(found.data, da.Array) == is_lazy and (
        not is_lazy or found.data.npartitions < 9
    )
    assert_allclose(found, table.rolling(20).corr().to_numpy().reshape(300, 4, 4)[19:], atol=1e-12)
    against = given.dist.pairwise(other=windows[:, :3] + 1, dim="w", by="t")
    assert_allclose(against[200], cdist(windows[200], windows[200, :3] + 1))
