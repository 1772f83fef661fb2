"""moments, fit, and users' own metrics."""

import pickle
from fractions import Fraction

import dask.array as da
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import NAMES, chunked, normal, plans, suited, table, values
from scipy.spatial.distance import cdist, pdist

import chunkdist


@given(st.data(), st.sampled_from([0, 1e9, -1e14]), plans)
def test_moments_against_exact_fractions(data, offset, plan):
    x = normal(23, 3) + offset
    exact = np.array([[Fraction(value) for value in row] for row in x.tolist()])
    centred = exact - exact.sum(axis=0) / 23
    got = chunkdist.moments(data.draw(chunked(x)), **plan)
    assert got.count == 23
    assert_allclose(got.mean, (exact.sum(axis=0) / 23).astype(float), rtol=1e-14)
    assert_allclose(got.covariance, (centred.T @ centred / 22).astype(float), rtol=1e-12)
    assert_allclose(got.variance, (centred**2).sum(axis=0).astype(float) / 22, rtol=1e-12)


@given(st.data(), plans)
def test_moments_with_gaps_equal_pandas(data, plan):
    df = table(normal(40, 4)).mask(normal(40, 4, 1) > 1)
    got = chunkdist.moments(data.draw(chunked(df.to_numpy())), nan_policy="omit", **plan)
    for name, expected in [("count", df.count()), ("mean", df.mean()), ("covariance", df.cov())]:
        assert_allclose(getattr(got, name), expected)


def test_one_warning_counts_the_rows_left_out():
    x = normal(30, 3)
    x[[2, 9], 1] = np.nan
    with pytest.warns(UserWarning, match="^2 row") as caught:
        got = chunkdist.moments(da.from_array(x, 7))
    assert [each.filename for each in caught] == [__file__]
    assert_allclose(got.mean, np.delete(x, [2, 9], axis=0).mean(axis=0))


def test_moments_of_more_features_than_a_covariance_can_hold():
    x = normal(4, 20_000)
    got = chunkdist.moments(da.from_array(x, (2, 6000)), memory="50MB")
    assert_allclose(got.variance, x.var(axis=0, ddof=1))
    with pytest.raises(MemoryError, match="20,000 features"):
        _ = got.covariance


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_constant_and_dependent_columns_add_nothing(dtype, offset):
    x = (normal(200, 3) * [1, 30, 0.5] + offset).astype(dtype)
    padded = np.c_[np.full(200, 0.1, dtype), x, x[:, 0] + x[:, 1] + x[:, 2]]
    assert chunkdist.fit(padded, "mahalanobis").rank == 3
    assert_allclose(chunkdist.condensed(padded, "mahalanobis"), pdist(x, "mahalanobis"), rtol=1e-4)


def test_nearly_dependent_columns_still_count():
    x = normal(200, 2)
    assert chunkdist.fit(np.c_[x[:, 0], x[:, 0] + 1e-6 * x[:, 1]], "mahalanobis").rank == 2


def test_too_few_rows():
    with pytest.raises(ValueError, match="4 complete rows are too few"):
        chunkdist.pairwise(normal(4, 3), "mahalanobis")
    assert chunkdist.fit(normal(5, 3), "mahalanobis").rank == 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore:.*haversine takes")
def test_a_fitted_metric_pickles_aligns_and_has_a_kernel(name):
    df = table(suited(normal(30, 14), name))
    metric = pickle.loads(pickle.dumps(df.dist.fit(name)))
    expected = df.dist.pairwise(name).to_numpy()
    assert_allclose(metric.block(df[:5], df[5:]), expected[:5, 5:], atol=1e-13)
    assert_allclose(df.iloc[:5, ::-1].dist.pairwise(metric), expected[:5, :5], atol=1e-13)
    with pytest.raises(ValueError, match="f0"):
        df.drop(columns="f0").dist.pairwise(metric)


TERMS = [
    lambda u, v: np.log1p(np.abs(u - v)),
    lambda u, v: np.exp(-((u - v) ** 2)) + np.log(np.abs(u) + 1e-310),
    lambda u, v: np.where((u > v) & ~(v > 0), np.maximum(u, 0.3), np.sqrt(np.abs(v))) ** -1.7,
    lambda u, v: np.tanh(u) * np.sign(v) + np.clip(u, -1, 1) + 2.0**v + np.exp(700 * np.sin(v)) * 0,
    lambda u, v: np.logical_xor(u > 0, v > 0),
]


@pytest.mark.parametrize("reducer", [np.add, np.maximum])
@pytest.mark.parametrize("term", TERMS)
def test_a_compiled_term_equals_numpy(term, reducer):
    x = normal(45, 150)
    x[0, :3] = 0
    with np.errstate(all="ignore"):
        expected = reducer.reduce(term(x[:, None], x[None]) * 1.0, axis=2)
    metric = chunkdist.Metric("own", term, reducer=reducer)
    assert_allclose(values(chunkdist.pairwise(x, metric, chunks=20)), expected, rtol=1e-11)
    assert_allclose(
        chunkdist.paired(x, metric, other=x[::-1]), expected[:, ::-1].diagonal(), rtol=1e-11
    )


def test_a_term_sees_its_variables_as_they_are_at_the_call():
    settings, x = {"by": 2}, np.array([[0.0], [1]])
    metric = chunkdist.Metric("scaled", lambda u, v: settings["by"] * np.abs(u - v))
    before, fitted = chunkdist.pairwise(x, metric, chunks=1), chunkdist.fit(x, metric)
    settings["by"] = 3
    assert (before.compute()[0, 1], chunkdist.pairwise(x, metric)[0, 1]) == (2, 3)
    assert pickle.loads(pickle.dumps(fitted)).block(x, x)[0, 1] == 2


def test_an_own_metric_gets_weights_gaps_and_neighbours():
    soergel = chunkdist.Metric(
        "soergel",
        lambda u, v: (np.abs(u - v), np.maximum(u, v)),
        finish=np.divide,
        total="ratio",
        symmetric=True,
    )
    x = np.array([[1, 2, np.nan], [3, 2, 5], [1, 3, 1]])
    options = {"w": [2, 1, 1], "nan_policy": "omit"}
    assert_allclose(chunkdist.pairwise(x, soergel, **options)[0], [0, 4 / 8, 1 / 5])
    assert chunkdist.nearest(x, 1, soergel, **options).indices[0] == 2


@pytest.mark.parametrize(
    "term", [lambda u, v: max(u, v), lambda u, v: (u - v).sum(), lambda u, v: u[0]]
)
def test_a_term_that_is_not_elementwise_is_refused_at_the_call(term):
    with pytest.raises(TypeError, match="plain function"):
        chunkdist.pairwise(normal(4, 2), chunkdist.Metric("own", term), chunks=2)


@pytest.mark.parametrize("compile_it", [lambda f: f, numba.njit])
def test_a_function_of_two_rows(compile_it):
    def excess(u, v):
        return np.maximum(u - v, 0).sum() + len(u)

    x, metric = normal(9, 3), compile_it(excess)
    assert_array_equal(values(chunkdist.pairwise(x, metric, chunks=4)), cdist(x, x, excess))
    x[0, 1] = np.nan
    assert np.isnan(chunkdist.pairwise(x, metric)[0]).all()
    got = chunkdist.pairwise(x, metric, nan_policy="omit")
    assert got[0, 1] == excess(x[0, ::2], x[1, ::2])


def test_a_function_that_writes_to_its_arguments_harms_nothing():
    def careless(u, v):
        u -= v
        return np.abs(u).sum()

    x = normal(5, 2)
    assert_allclose(chunkdist.pairwise(x, careless), cdist(normal(5, 2), x, "cityblock"))
