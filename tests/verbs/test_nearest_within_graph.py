"""nearest, within and graph, against sorting the whole matrix."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import NAMES, chunked, computed, normal, plans, suited, table, values
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_wine
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsTransformer
from sklearn.pipeline import make_pipeline

import chunkdist
from chunkdist.metrics import REGISTRY
from chunkdist.sklearn import NeighborsTransformer

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
WHOLE = ["sqeuclidean", "euclidean", "cityblock", "chebyshev", "hamming"]


def dense(result, rows, k):
    """Any container's neighbours as (values, indices)."""
    if isinstance(result, tuple):
        return values(result.distances), values(result.indices)
    result = computed(result)
    name = "distance" if "distance" in result else "similarity"
    if isinstance(result, xr.Dataset):
        return result[name].values, result["j"].values
    assert result["i"].is_monotonic_increasing
    found, indices = np.full((rows, k), np.nan), np.full((rows, k), -1)
    found[result["i"], result["rank"] - 1] = result[name]
    indices[result["i"], result["rank"] - 1] = result["j"]
    return found, indices


def smallest(matrix, k):
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    found = np.take_along_axis(matrix, order, axis=1)
    return found, np.where(np.isnan(found), -1, order)


def tied(data, name, is_self):
    """Whole numbers, so that ties are exact and many; and their matrix by scipy."""
    shape = data.draw(st.tuples(st.integers(6, 60), st.sampled_from([2, 14])))
    x = np.round(normal(*shape))
    y = x if is_self else np.round(normal(data.draw(st.integers(6, 60)), shape[1], 1))
    x[data.draw(st.lists(st.integers(1, len(x) - 1), max_size=4)), 0] = np.nan
    matrix = cdist(np.nan_to_num(x), np.nan_to_num(y), name)
    matrix[np.isnan(x[:, 0])] = matrix[:, np.isnan(y[:, 0])] = np.nan
    other = None if is_self else data.draw(chunked(y))
    return data.draw(chunked(x)), other, matrix


@given(st.data(), st.sampled_from(WHOLE), st.booleans(), st.integers(1, 5), plans)
def test_nearest_with_ties_and_gaps(data, name, is_self, k, plan):
    x, other, matrix = tied(data, name, is_self)
    if is_self:
        np.fill_diagonal(matrix, np.nan)
    found, indices = dense(chunkdist.nearest(x, k, name, other=other, **plan), len(matrix), k)
    assert_array_equal(indices, smallest(matrix, k)[1])
    assert_array_equal(found, smallest(matrix, k)[0])


@given(st.data(), st.sampled_from(WHOLE), st.booleans(), st.floats(0, 1), plans)
def test_within_includes_its_threshold(data, name, is_self, share, plan):
    x, other, matrix = tied(data, name, is_self)
    threshold = np.nanquantile(matrix, share, method="lower")
    i, j = np.nonzero(np.triu(matrix <= threshold, 1) if is_self else matrix <= threshold)
    order = np.lexsort((j, matrix[i, j], i))
    edges = computed(chunkdist.within(x, threshold, name, other=other, **plan))
    assert_array_equal(edges[["i", "j", "distance"]], np.c_[i, j, matrix[i, j]][order])


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("name", NAMES)
def test_every_metric(name, nan_policy):
    x = suited(normal(900, 14) * (normal(900, 14, 1) > -0.5), name)
    x[5], x[7, 1], x[899] = name == "aitchison", np.nan, x[1]
    options = {"nan_policy": nan_policy} if REGISTRY[name].family.gaps == "either" else {}
    sign = -1 if REGISTRY[name].similarity else 1
    matrix = sign * chunkdist.pairwise(x, name, **options)
    np.fill_diagonal(matrix, np.nan)
    found, indices = chunkdist.nearest(x, 4, name, **options)
    assert_allclose(sign * found, smallest(matrix, 4)[0], rtol=2e-10, atol=2e-13)
    at = np.where(indices < 0, np.nan, np.take_along_axis(matrix, indices, axis=1))
    assert_allclose(sign * found, at, rtol=2e-10, atol=2e-13)
    threshold = np.nanquantile(matrix, 0.01) + 1e-9
    edges = chunkdist.within(x, sign * threshold, name, **options)
    assert len(edges) == np.triu(matrix <= threshold).sum()


@pytest.mark.parametrize("scale", [1e-200, 1e-21, 1, 1e19, 1e200])
@pytest.mark.parametrize("memory", [None, "3MB"])
def test_the_screen_loses_nothing_in_tight_clusters_at_any_scale(scale, memory):
    x = normal(1700, 16) * 1e-3 + normal(5, 16, 1)[np.arange(1700) % 5]
    matrix = cdist(x, x)
    np.fill_diagonal(matrix, np.nan)
    found, indices = chunkdist.nearest(x * scale, 6, memory=memory)
    assert_array_equal(indices, smallest(matrix, 6)[1])
    assert_allclose(found / scale, smallest(matrix, 6)[0], rtol=1e-10)


def test_all_rows_the_same():
    found, indices = chunkdist.nearest(np.ones((1600, 13)), 2)
    assert not found.any()
    assert_array_equal(indices, [[1, 2], [0, 2], *[[0, 1]] * 1598])


def test_wide_rows():
    x = normal(9, 9000)
    matrix = cdist(x, x, "correlation")
    np.fill_diagonal(matrix, np.nan)
    for data in (x, da.from_array(x, (4, 2000))):
        found = chunkdist.nearest(data, 3, "correlation", memory="1MB")
        assert_array_equal(values(found.indices), smallest(matrix, 3)[1])


def test_an_asymmetric_function():
    x = normal(30, 2)

    def excess(u, v):
        return np.maximum(u - v, 0).sum() + abs(u[0] - v[0])

    matrix = cdist(x, x, excess)
    assert_array_equal(chunkdist.graph(x, excess, threshold=1).toarray(), matrix * (matrix <= 1))
    np.fill_diagonal(matrix, np.nan)
    assert_array_equal(chunkdist.nearest(x, 3, excess).indices, smallest(matrix, 3)[1])


@pytest.mark.parametrize("memory", ["8kB", None])
def test_labels_follow_a_shuffle(memory):
    df = table(normal(200, 3))
    shuffled = dd.from_pandas(df, npartitions=5).shuffle("f0")
    edges = shuffled.dist.nearest(1, memory=memory).compute()
    gaps = df.loc[edges["source"]].to_numpy() - df.loc[edges["target"]].to_numpy()
    assert_allclose(np.linalg.norm(gaps, axis=1), edges["distance"])
    assert len(edges) == 200


def test_a_masked_grid_cell_has_no_neighbours():
    field = xr.DataArray(
        normal(6, 9).reshape(2, 3, 9), {"lat": [5, 6], "lon": list("abc"), "t": range(9)}
    )
    field[0, 0], field[1, 2] = np.nan, 3 * field[0, 1]
    found = field.dist.nearest(1, "pearson", dim="t").isel(neighbor=0)
    assert (found["lat_other"][0, 1], found["lon_other"][0, 1]) == (6, "c")
    assert found["j"][0, 0] == -1
    assert found["lat_other"][0, 0].isnull()


def test_refusals(monkeypatch):
    x = normal(300, 2)
    for k in (0, 1.5, 300):
        with pytest.raises(ValueError, match=f"k={k}"):
            chunkdist.nearest(x, k)
    with pytest.raises(ValueError, match="exactly one"):
        chunkdist.graph(x)
    with pytest.raises(ValueError, match="'cosine'"):
        chunkdist.graph(x, "cosine_similarity", k=2)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 10**6}))
    with pytest.raises(MemoryError, match="out="):
        chunkdist.within(x, np.inf)


def test_pairs_beyond_the_budget_go_to_disk_in_parts(tmp_path):
    x = normal(200, 2)
    chunkdist.within(x, 9, out=tmp_path / "w.parquet", memory="200kB")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "w.parquet"), chunkdist.within(x, 9))


def test_graph_stores_zeros_with_each_row_first():
    x = np.array([[0.0], [0], [3], [9]])
    ours = chunkdist.graph(x, threshold=3)
    assert ours.indices.tolist() == [0, 1, 2, 1, 0, 2, 2, 0, 1, 3]
    assert ours.data.tolist() == [0, 0, 3, 0, 0, 3, 0, 3, 3, 0]


def test_hand_offs_to_scikit_learn_and_scipy():
    x, y = load_wine(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    clusters = DBSCAN(2.3, metric="precomputed").fit_predict(chunkdist.graph(x, threshold=2.3))
    assert_array_equal(clusters, DBSCAN(2.3).fit_predict(x))
    ours = Isomap(n_neighbors=8, metric="precomputed").fit(chunkdist.graph(x, k=8))
    assert_allclose(ours.dist_matrix_, Isomap(n_neighbors=8).fit(x).dist_matrix_)
    tsne = TSNE(perplexity=10, metric="precomputed", init="random", random_state=0, max_iter=300)
    embedded = tsne.fit_transform(chunkdist.graph(x, k=32))
    assert KNeighborsClassifier().fit(embedded, y).score(embedded, y) > 0.9
    pipeline = make_pipeline(NeighborsTransformer(), KNeighborsClassifier(metric="precomputed"))
    expected = KNeighborsClassifier().fit(x[::2], y[::2]).predict_proba(x[1::2])
    assert_allclose(pipeline.fit(x[::2], y[::2]).predict_proba(x[1::2]), expected)
    radius = RadiusNeighborsTransformer(radius=3).fit(x).transform(x + 0.1)
    assert_array_equal(
        NeighborsTransformer(radius=3).fit(x).transform(x + 0.1).indices, radius.indices
    )
    assert_allclose(linkage(chunkdist.condensed(x), "ward"), linkage(x, "ward"))
