"""Statistics from `fit` or `other`: what a later call keeps, replaces and warns of."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import computed, normal, table
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import nan_euclidean_distances

import chunkdist

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, Y = normal(30, 3), normal(6, 3, 1)
CONTAINERS = [lambda df: df, lambda df: dd.from_pandas(df, npartitions=2)]


def test_new_variances_replace_all_that_was_learnt():
    fitted = table(X).assign(f1=5.0).dist.fit("seuclidean")
    got = table(Y).dist.condensed(fitted, V={"f2": 9, "f1": 4, "f0": 1})
    assert_allclose(got, pdist(Y, "seuclidean", V=[1, 4, 9]))
    old = pdist(Y[:, ::2], "seuclidean", V=X[:, ::2].var(axis=0, ddof=1))
    assert_allclose(table(Y).assign(f1=5.0).dist.condensed(fitted), old)


def test_fitted_parameters_hold_until_a_call_gives_others():
    fitted = chunkdist.fit(X, "minkowski", p=3, w=[1, 0, 2])
    for given in ({}, {"p": 1}, {"w": [1, 5, 1]}):
        expected = pdist(Y, "minkowski", **{"p": 3, "w": [1, 0, 2]} | given)
        assert_allclose(chunkdist.condensed(Y, fitted, **given), expected)


def test_a_fitted_nan_policy_holds_in_every_verb():
    x = X.copy()
    x[0, 1] = x[4, 2] = np.nan
    fitted, expected = chunkdist.fit(x, "euclidean", nan_policy="omit"), nan_euclidean_distances(x)
    assert_allclose(fitted.block(x, x), expected)
    assert_allclose(chunkdist.pairwise(x, fitted), expected)
    assert_allclose(chunkdist.condensed(x, fitted), expected[np.triu_indices(30, 1)])
    assert_allclose(chunkdist.paired(x, fitted, other=x[::-1]), expected[:, ::-1].diagonal())
    assert_allclose(chunkdist.nearest(x, 2, fitted).distances, np.sort(expected)[:, 1:3])
    assert_allclose(chunkdist.graph(x, fitted, threshold=99).toarray(), expected)
    assert chunkdist.within(x, 99, fitted)["count"].value_counts().to_dict() == {
        3: 28 * 27 // 2,
        2: 2 * 28,
        1: 1,
    }
    assert_allclose(chunkdist.pairwise(x, fitted, nan_policy="propagate"), cdist(x, x))


def test_fitted_min_periods_and_raise_hold_too():
    x = np.array([[1, np.nan, 2], [4, 5, np.nan], [1, 1, 1]])
    fitted = chunkdist.fit(x, "chebyshev", nan_policy="omit", min_periods=2)
    assert_allclose(chunkdist.condensed(x, fitted), [np.nan, 1, 4])
    assert_allclose(chunkdist.condensed(x, fitted, min_periods=1), [3, 1, 4])
    with pytest.raises(ValueError, match="missing"):
        chunkdist.condensed(x, chunkdist.fit(X, "chebyshev", nan_policy="raise"))


def test_block_goes_by_column_names():
    fitted = table(X).dist.fit("seuclidean")
    expected = cdist(X, Y, "seuclidean", V=X.var(axis=0, ddof=1))
    assert_allclose(fitted.block(table(X).iloc[:, ::-1], table(Y).iloc[:, [1, 2, 0]]), expected)
    assert_allclose(fitted.block(X, table(Y).iloc[:, ::-1]), expected)
    own = chunkdist.Metric("own", lambda u, v: (u - v) ** 2, finish=np.sqrt)
    assert_allclose(own.block(table(X), table(Y).iloc[:, ::-1]), cdist(X, Y))
    assert own.block(X[:0], Y).shape == (0, len(Y))
    assert np.isnan(own.block(X, Y * np.nan)).all()
    with pytest.raises(ValueError, match="'g'"):
        fitted.block(X, table(Y).rename(columns={"f1": "g"}))
    with pytest.raises(ValueError, match="2 features"):
        fitted.block(X[:, :2], Y[:, :2])


@pytest.mark.parametrize(
    ("name", "bad"),
    [("haversine", 91), ("jensenshannon", -1), ("hellinger", -1), ("aitchison", 0)],
)
def test_block_keeps_to_the_domain(name, bad):
    good = np.array([[1.0, 2], [3, 4]])
    fitted = chunkdist.fit(good, name)
    with pytest.raises(ValueError, match="X is out of range"):
        fitted.block([[bad, 1]], good)
    with pytest.raises(ValueError, match="Y is out of range"):
        fitted.block(good, [[bad, 1]])


@pytest.mark.parametrize("wrap", CONTAINERS)
def test_gower_counts_any_difference_in_a_feature_that_was_constant(wrap):
    corpus = pd.DataFrame({"age": [30, 30, 30], "x": [0.0, 1, 4]})
    queries = pd.DataFrame({"age": [90, 30], "x": [1.0, 1]})
    expected = np.add([[1], [0]], [1 / 4, 0, 3 / 4]) / 2
    edges = computed(wrap(queries).dist.nearest(3, "gower", other=wrap(corpus)))
    assert_allclose(edges["distance"], np.sort(expected).ravel())
    assert_allclose(wrap(queries).dist.pairwise(corpus.dist.fit("gower"), other=corpus), expected)


@pytest.mark.parametrize("wrap", CONTAINERS)
def test_gower_warns_of_many_values_beyond_its_range(wrap):
    corpus = pd.DataFrame({"age": [20.0, 30], "x": [0.0, 1]})
    queries = pd.DataFrame({"age": [90.0] + [25] * 19, "x": 0.0})
    edges = computed(wrap(queries).dist.nearest(1, "gower", other=corpus))
    assert_allclose(edges["distance"], [1 / 2] + [1 / 4] * 19)
    with pytest.warns(UserWarning, match="in 'age' lie outside the range"):
        wrap(queries[:4]).dist.nearest(1, "gower", other=corpus)
    with pytest.warns(UserWarning, match="in 'age' lie outside the range"):
        wrap(queries[:4]).dist.pairwise(corpus.dist.fit("gower"))


@pytest.mark.parametrize("wrap", CONTAINERS)
@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_a_feature_that_was_constant_adds_nothing_and_is_named(name, wrap):
    corpus, covariance = table(X).assign(f1=5.0), np.cov(X[:, ::2].T)
    given = (
        {"V": covariance.diagonal()} if name == "seuclidean" else {"VI": np.linalg.inv(covariance)}
    )
    expected = cdist(Y[:, ::2], X[:, ::2], name, **given)
    with pytest.warns(UserWarning, match="^'f1' was constant"):
        edges = computed(wrap(table(Y)).dist.nearest(1, name, other=corpus))
    assert_allclose(edges["distance"], expected.min(axis=1))
    fitted = corpus.dist.fit(name)
    with pytest.warns(UserWarning, match="^'f1' was constant"):
        assert_allclose(wrap(table(Y)).dist.pairwise(fitted, other=corpus), expected)
    assert_allclose(wrap(table(Y).assign(f1=5.0)).dist.pairwise(fitted, other=corpus), expected)
