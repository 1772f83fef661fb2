"""Rows that share too few features with others, or have no direction, never mislead a search."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, table, values
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import chunkdist
from chunkdist.sklearn import NeighborsTransformer

X = normal(16, 10)
# Histories that start ever later. The last have two values.
RAGGED = table(X).mask(np.arange(10) < np.arange(16)[:, None] * 0.5)
SHARED = RAGGED.notna().to_numpy(int) @ RAGGED.notna().to_numpy(int).T
CONTAINERS = [lambda df: df, lambda df: dd.from_pandas(df, npartitions=3)]
UNDEFINED = [
    ("cosine", 0, "zero"),
    ("cosine_similarity", 0, "zero"),
    ("correlation", 0.1, "constant"),
    ("spearman", 7, "constant"),
]


@pytest.mark.parametrize("wrap", CONTAINERS)
@pytest.mark.parametrize("name", ["cosine", "pearson", "correlation", "spearman_distance"])
def test_a_search_among_thin_rows_needs_min_periods(name, wrap):
    for data, other in [(RAGGED, None), (RAGGED, table(X)), (table(X), RAGGED)]:
        options = {"other": other, "nan_policy": "omit"}
        with pytest.raises(ValueError, match=r"only 2 of the 10 features.*min_periods="):
            wrap(data).dist.nearest(1, name, **options)
        with pytest.raises(ValueError, match="min_periods="):
            wrap(data).dist.within(0.5, name, **options)


def test_thin_means_under_three_fifths_of_the_features_that_have_values():
    x = np.c_[X, np.full((16, 20), np.nan)]
    x[0, :4] = x[1] = np.nan
    with pytest.warns(UserWarning, match="^1 row"):
        found = chunkdist.nearest(x, 1, "pearson", nan_policy="omit")
    assert found.distances[0, 0] == pytest.approx(table(x).T.corr().iloc[0, 1:].max())
    x[0, 4] = np.nan
    with pytest.raises(ValueError, match="only 5 of the 10"):
        chunkdist.graph(x, "cosine", k=1, nan_policy="omit")


@pytest.mark.parametrize("wrap", CONTAINERS)
def test_min_periods_keeps_thin_pairs_out_of_a_search(wrap):
    with pytest.warns(UserWarning, match="^5 row.*too few values"):
        got = computed(wrap(RAGGED).dist.nearest(1, "pearson", nan_policy="omit", min_periods=5))
    expected = RAGGED.T.corr(min_periods=5).mask(np.eye(16, dtype=bool))[:11]
    assert got["target"].tolist() == expected.idxmax(axis=1).tolist()
    assert_allclose(got["similarity"], expected.max(axis=1))
    assert_array_equal(got["count"], SHARED[got["i"], got["j"]])


@pytest.mark.parametrize("wrap", CONTAINERS)
def test_edges_count_the_features_that_a_pair_shares(wrap, tmp_path):
    for options in ({}, {"out": tmp_path / "w.parquet"}):
        edges = computed(
            wrap(RAGGED).dist.within(np.inf, nan_policy="omit", min_periods=1, **options)
        )
        assert len(edges) == 16 * 15 // 2
        assert_array_equal(edges["count"], SHARED[edges["i"], edges["j"]])
    assert "count" not in wrap(table(X)).dist.nearest(1).columns


def test_min_periods_beyond_the_features_is_refused():
    with pytest.raises(ValueError, match="min_periods=11 is more than the 10 features"):
        RAGGED.dist.pairwise(nan_policy="omit", min_periods=11)
    got = RAGGED.dist.pairwise(nan_policy="omit", min_periods=10)
    assert_array_equal(got.notna(), SHARED == 10)


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, (5, 4))])
@pytest.mark.parametrize(("name", "value", "kind"), UNDEFINED)
def test_undefined_rows_are_counted_with_those_that_have_gaps(name, value, kind, wrap):
    x = X.copy()
    x[[2, 11]], x[7, 3] = value, np.nan
    with pytest.warns(UserWarning, match=f"^3 row.*missing.*{kind}") as caught:
        indices = values(chunkdist.nearest(wrap(x), 2, name).indices)
    assert len(caught) == 1
    assert np.flatnonzero(indices[:, 0] < 0).tolist() == [2, 7, 11]
    assert not np.isin(indices, [2, 7, 11]).any()


@pytest.mark.parametrize("wrap", CONTAINERS)
@pytest.mark.parametrize(("name", "value", "kind"), UNDEFINED)
def test_raise_names_an_undefined_row(name, value, kind, wrap):
    df = table(X)
    df.iloc[[11, 14]] = value
    with pytest.raises(ValueError, match=f"'row 00011' of data is {kind}"):
        wrap(df).dist.pairwise(name, nan_policy="raise")
    with pytest.raises(ValueError, match=f"'row 00011' of other is {kind}"):
        table(X).dist.nearest(1, name, other=wrap(df), nan_policy="raise")


@pytest.mark.filterwarnings("error")
def test_a_constant_row_has_a_cosine():
    x = np.r_[np.full((1, 10), 3.0), X]
    found = chunkdist.nearest(x, 1, "cosine", nan_policy="raise")
    assert_allclose(found.distances[0], cdist(x[:1], X, "cosine").min())


@pytest.mark.filterwarnings("error")
def test_the_transformer_puts_zero_rows_at_distance_one():
    training, queries = X.copy(), normal(6, 10, 1)
    training[[1, 8]] = queries[2] = 0
    matrix = cosine_distances(queries, training)
    for k in (2, 12):
        graph = NeighborsTransformer(k, metric="cosine").fit(training).transform(queries)
        indices, distances = (each.reshape(6, k + 1) for each in (graph.indices, graph.data))
        assert_allclose(distances, np.sort(matrix)[:, : k + 1])
        assert_allclose(distances, np.take_along_axis(matrix, indices, axis=1))
    for radius in (0.9, 1):
        graph = NeighborsTransformer(radius=radius, metric="cosine").fit(training)
        assert_allclose(graph.transform(queries).toarray(), matrix * (matrix <= radius))


def test_a_pipeline_survives_zero_rows():
    x = np.abs(normal(60, 4))
    x[[0, 59]], y = 0, x[:, 0] > x[:, 1]
    ours = make_pipeline(
        NeighborsTransformer(metric="cosine"), KNeighborsClassifier(metric="precomputed")
    )
    got = ours.fit(x[:40], y[:40]).predict_proba(x[40:])
    theirs = KNeighborsClassifier(metric="cosine").fit(x[:40], y[:40])
    assert_allclose(got[:-1], theirs.predict_proba(x[40:-1]))
    assert got[-1].sum() == pytest.approx(1)
