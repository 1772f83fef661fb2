"""Mahalanobis distance where the covariance is given, shrunk, ill-conditioned or out of reach."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import true_matrix
from samples import normal, table, values
from scipy.spatial.distance import cdist, pdist
from sklearn.covariance import oas

import chunkdist

X = normal(25, 4) @ (np.eye(4) + 0.6) * [1, 100, 0.01, 3]


def shrunk_inverse(x, share):
    covariance = np.cov(x.T)
    return np.linalg.inv((1 - share) * covariance + share * np.diag(covariance.diagonal()))


@pytest.mark.parametrize("shrinkage", [0, 0.3, 1, "oas"])
def test_shrinkage(shrinkage):
    wide = (normal(12, 30) + normal(12, 1, 1)) * np.geomspace(0.1, 10, 30)
    for x in [X, wide] if shrinkage else [X]:
        share = oas(x / x.std(axis=0))[1] if shrinkage == "oas" else shrinkage
        assert shrinkage != "oas" or 0 < share < 1
        expected = pdist(x, "mahalanobis", VI=shrunk_inverse(x, share))
        for data in (x, da.from_array(x, (5, 3))):
            got = chunkdist.condensed(data, "mahalanobis", shrinkage=shrinkage)
            assert_allclose(got, expected, rtol=1e-9)


def test_shrinkage_is_fitted_and_can_be_replaced():
    fitted, new = chunkdist.fit(X, "mahalanobis", shrinkage=0.3), X[:6] + 1
    for given, inverse in [
        ({}, shrunk_inverse(X, 0.3)),
        ({"shrinkage": 0.8}, shrunk_inverse(X, 0.8)),
        ({"VI": np.eye(4)}, np.eye(4)),
    ]:
        expected = pdist(new, "mahalanobis", VI=inverse)
        assert_allclose(chunkdist.condensed(new, fitted, **given), expected)


@pytest.mark.parametrize("shrinkage", [-0.1, 1.1, np.nan, True, "ledoit"])
def test_other_shrinkages_are_refused(shrinkage):
    with pytest.raises(ValueError, match="from 0 to 1, or 'oas'"):
        chunkdist.pairwise(X, "mahalanobis", shrinkage=shrinkage)


def test_a_given_inverse_covariance():
    root, x = normal(4, 4, 1), normal(3, 4)  # Too few rows to estimate one from.
    inverse, names = root @ root.T, table(x).columns
    expected = cdist(x, x, "mahalanobis", VI=inverse)
    labelled = pd.DataFrame(inverse, names, names).iloc[::-1, [1, 0, 3, 2]]
    for given in (inverse, inverse.tolist(), labelled):
        assert_allclose(table(x).dist.pairwise("mahalanobis", VI=given), expected)
    singular = chunkdist.condensed(x, "mahalanobis", VI=root[:, :2] @ root[:, :2].T)
    assert_allclose(singular, pdist(x @ root[:, :2]))
    with pytest.raises(ValueError, match="Leave out VI="):
        chunkdist.pairwise(x, "mahalanobis", VI=inverse, shrinkage=0.5)


def test_a_given_inverse_covariance_is_taken_as_it_is_at_the_call():
    inverse = np.diag([1.0, 2, 3, 4])
    expected = cdist(X, X, "mahalanobis", VI=inverse)
    lazy = chunkdist.pairwise(X, "mahalanobis", VI=inverse, chunks=9)
    fitted = chunkdist.fit(X, "mahalanobis", VI=inverse)
    inverse *= 4
    assert_allclose(lazy.compute(), expected)
    assert_allclose(fitted.block(X, X), expected)


@pytest.mark.parametrize(("features", "copies"), [(60, 1), (60, 100), (11, 1), (11, 30)])
def test_duplicate_rows_do_not_make_up_for_too_few(features, copies):
    x = normal(12, features)
    x = np.r_[x, x[np.arange(copies) % 12]]
    for data in (x, da.from_array(x, (5, features))):
        with pytest.raises(ValueError, match=r"12 differ.*too few.*shrinkage="):
            chunkdist.pairwise(data, "mahalanobis")
        with pytest.raises(ValueError, match="too few"):
            chunkdist.outliers(data)


def test_duplicates_among_enough_rows_count_in_the_covariance():
    x = normal(6, 4)[[0] * 20 + [1, 2, 3, 4, 5]]
    assert_allclose(chunkdist.condensed(x, "mahalanobis"), pdist(x, "mahalanobis"))


@pytest.mark.parametrize(
    ("clusters", "spread", "dtype"),
    [(8, 1e-4, "float64"), (8, 1e-11, "float64"), (8, 1e-4, "float32"), (2, 1e-4, "float64")],
)
def test_tight_clusters(clusters, spread, dtype):
    """Two clusters span one direction of three, so the covariance is then nearly singular."""
    centres = normal(clusters, 3, 1) + 40
    x = (normal(24, 3) * spread + centres[np.arange(24) % clusters]).astype(dtype)
    expected = true_matrix(x, "mahalanobis")
    rtol = (1e-4 if dtype == "float32" else 1e-10) + 1e-15 * np.linalg.cond(np.corrcoef(x.T))
    for data in (x, da.from_array(x, (7, 2))):
        assert_allclose(values(chunkdist.pairwise(data, "mahalanobis")), expected, rtol=rtol)
    found, indices = chunkdist.nearest(x, 2, "mahalanobis")
    assert_array_equal(indices, np.argsort(expected)[:, 1:3])
    assert_allclose(found, np.sort(expected)[:, 1:3], rtol=rtol)
