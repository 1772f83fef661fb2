"""`moments`, and the statistics that metrics learn."""

import pickle
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import NAMES, chunked, normal, plans, suited, table
from scipy.spatial.distance import pdist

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
