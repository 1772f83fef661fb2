"""`count_within`, `clusters` and `silhouette`, against the full matrix and scikit-learn."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, normal, table, values
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from searches import chosen, reach_the_screens
from sklearn.metrics import silhouette_samples

import chunkdist
from chunkdist.engine.tiles import ListedTile

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
plans = st.fixed_dictionaries({}, optional={"memory": st.just("150kB"), "chunks": st.just(70)})


def dbscan(full, limit, min_samples):
    """`full` has NaN for pairs that do not count, and on the diagonal for rows with gaps."""
    close = full <= limit
    is_core = close.sum(axis=1) >= min_samples
    components = connected_components(close & is_core & is_core[:, None])[1]
    to_cores = np.where(close & is_core, full, np.inf)
    own = np.where(is_core, components, components[to_cores.argmin(axis=1)])
    return pd.factorize(np.where((close & is_core).any(axis=1), own, np.nan))[0]


@st.composite
def cases(draw):
    """Whole numbers, so that ties and pairs right at the threshold abound; and a few gaps."""
    rng, features = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from([2, 14]))
    x = rng.integers(0, 30 if features == 2 else 2, (280, features)).astype(float)
    x[::41, 0] = np.nan
    metric = draw(st.sampled_from(["sqeuclidean", "cityblock"]))
    keys = rng.integers(0, 3, len(x)) if draw(st.booleans()) else None
    full = chosen(cdist(x, x, metric), True if keys is None else np.equal.outer(keys, keys))
    return x, metric, keys, full


@pytest.fixture(autouse=True)
def small_inputs_reach_the_screens(monkeypatch):
    reach_the_screens(monkeypatch)


@settings(max_examples=12)
@given(st.data(), cases(), plans, st.booleans())
def test_counts_and_weights(data, case, plan, is_weighted):
    x, metric, keys, full = case
    weights = np.arange(len(x)) / 4 if is_weighted else None
    got = chunkdist.count_within(data.draw(chunked(x)), 2, metric, by=keys, weights=weights, **plan)
    close = chosen(full, is_self=True) <= 2
    assert_array_equal(values(got), close @ weights if is_weighted else close.sum(axis=1))
    assert got.dtype == (float if is_weighted else np.int64)


@settings(max_examples=15)
@given(st.data(), cases(), plans, st.sampled_from([1, 2, 4]))
def test_clusters_in_any_chunks(data, case, plan, least):
    x, metric, keys, full = case
    got = chunkdist.clusters(data.draw(chunked(x)), 2, metric, by=keys, min_samples=least, **plan)
    assert_array_equal(values(got), dbscan(full, 2, least))


@settings(max_examples=12)
@given(st.data(), cases(), plans, st.sampled_from([2, 9, 150]))
def test_silhouettes_in_any_chunks(data, case, plan, count):
    x, metric, keys, full = case
    labels = np.where(np.arange(len(x)) % 50 == 7, np.nan, np.arange(len(x)) * 7 // 3 % count)
    expected, groups = np.full(len(x), np.nan), np.zeros(len(x)) if keys is None else keys
    for group in np.unique(groups):
        at = np.flatnonzero((groups == group) & ~np.isnan(labels + x[:, 0]))
        expected[at] = silhouette_samples(full[np.ix_(at, at)], labels[at], metric="precomputed")
    got = chunkdist.silhouette(data.draw(chunked(x)), labels, metric, by=keys, **plan)
    assert_allclose(values(got), expected, atol=1e-12)


def test_counting_another_table_by_its_weights_with_exclusions():
    people = pd.DataFrame({"x": [0.0, 10], "chain": ["a", "b"]}, ["p", "q"])
    shops = pd.DataFrame({"x": [0.0, 1, 1, 10], "chain": list("abba"), "sales": [1, 2, 4, 8]})
    got = people.dist.count_within(1, other=shops, weights="sales", exclude="chain")
    assert got.to_dict() == {"p": 6, "q": 8}


def test_lazy_clusters_serve_as_labels_and_a_table_may_count_itself():
    df = pd.DataFrame({"x": [0.0, 1, 5, 6]})
    lazy = dd.from_pandas(df, 2)
    assert_allclose(
        lazy.dist.silhouette(lazy.dist.clusters(1)).compute(), df.dist.silhouette([0, 0, 1, 1])
    )
    df["w"] = [1, 2, 4, 8]
    assert df.dist.count_within(1, other=df, weights="w").tolist() == [3, 3, 12, 12]


def test_a_grid_keeps_its_shape():
    sst = xr.DataArray(normal(12, 9).reshape(3, 4, 9), {"lat": [0, 30, 60]}, ("lat", "lon", "t"))
    area = np.cos(np.radians(sst["lat"]))[::-1]
    got = sst.chunk(lat=1).dist.count_within(0.3, "pearson", dim="t", weights=area, absolute=True)
    linked = abs(chosen(np.corrcoef(sst.values.reshape(12, 9)), is_self=True)) >= 0.3
    assert got.dims == ("lat", "lon")
    assert_allclose(got.values.ravel(), linked @ np.repeat(area.values[::-1], 4))


def test_copies_are_joined_without_computing_most_pairs(monkeypatch):
    computed_pairs, make = [], ListedTile.of
    monkeypatch.setattr(
        ListedTile, "of", lambda b, at: computed_pairs.append(len(at[0])) or make(b, at)
    )
    x = 1e-3 * normal(3000, 32) + np.arange(3000)[:, None] % 2
    assert_array_equal(chunkdist.clusters(x, 0.1), np.arange(3000) % 2)
    assert 0 < sum(computed_pairs) < 1500**2 / 4


def test_other_kinds_of_metric():
    mixed = pd.DataFrame({"age": [30, 31, 80, None], "job": list("aabb")})
    assert mixed.dist.clusters(0.1, "gower", min_periods=1).tolist() == [0, 0, 1, 1]
    x = np.array([[1.0, 0], [0, 0], [2, 0.01], [0, 1]])
    assert chunkdist.clusters(x, 0.99, "cosine_similarity").tolist() == [0, -1, 0, 1]
    assert chunkdist.clusters(x, 1, lambda u, v: abs(u - v).sum()).tolist() == [0, 0, 1, 0]
    assert chunkdist.count_within(x, 0, lambda u, v: (u - v).max()).tolist() == [1, 3, 0, 0]


@pytest.mark.parametrize("by", [None, "g"])
def test_summaries_to_disk(by, tmp_path):
    df = table(normal(90, 2)).assign(g=np.arange(90) % 2, label=np.arange(90) % 3)
    options = {"by": by, "columns": ["f0", "f1"]}
    for verb, argument in [("count_within", 0.4), ("clusters", 0.4), ("silhouette", "label")]:
        expected, out = getattr(df.dist, verb)(argument, **options), tmp_path / f"{verb}.parquet"
        stored = getattr(dd.from_pandas(df, 3).dist, verb)(argument, out=out, chunks=40, **options)
        assert_allclose(computed(stored)[expected.name], expected)
        assert pd.read_parquet(out).index.tolist() == df.index.tolist()
    with pytest.raises(FileExistsError):
        df.assign(label=df["g"] * df["label"]).dist.silhouette("label", out=out, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: chunkdist.silhouette(x, [1] * 5), "at least two labels"),
        (lambda x: chunkdist.silhouette(x, [1, 2]), "length 2, and there are 5 rows"),
        (lambda x: chunkdist.silhouette(x, range(5), "pearson"), "is a similarity"),
        (lambda x: chunkdist.clusters(x, 1, lambda u, v: (u - v).max()), "symmetric"),
        (lambda x: chunkdist.clusters(x, 1, chunkdist.Metric("m", np.subtract)), "symmetric"),
        (lambda x: chunkdist.clusters(x, 1, min_samples=0), "min_samples=0"),
        (lambda x: chunkdist.count_within(x, 1, weights=[1, 2]), "length 2"),
        (lambda x: chunkdist.count_within(x, 1, weights=list("abcde")), "holds text"),
        (lambda x: chunkdist.count_within(x, 1, weights=[1, 1, None, 1, 1]), "position 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(normal(5, 3))


def test_a_silhouette_whose_distances_overflow():
    x = np.float32([[0], [1], [1e20], [1.0001e20]])
    assert chunkdist.silhouette(x, [0, 0, 1, 1], "sqeuclidean").tolist() == [1, 1, 1, 1]
