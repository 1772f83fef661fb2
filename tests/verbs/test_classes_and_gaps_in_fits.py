"""``fit(by=)``, and ``outliers`` on rows with gaps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import chunked, computed, normal, table
from scipy import stats
from scipy.spatial.distance import pdist

import chunkdist

CLASSES = np.r_[np.arange(59) % 4, 9]
MIXED = normal(60, 3) @ (np.eye(3) + 0.5) * [1, 1e-3, 50]


@given(st.data(), st.sampled_from(["mahalanobis", "seuclidean"]))
@settings(max_examples=10)
def test_pooled_spread_of_classes_far_apart(data, metric):
    x = np.round(MIXED * 2**20) / 2**20
    inside = x - table(x).groupby(CLASSES).transform("mean").to_numpy()
    covariance = inside.T @ inside / (60 - 5)
    given = (
        {"V": covariance.diagonal()}
        if metric == "seuclidean"
        else {"VI": np.linalg.inv(covariance)}
    )
    model = chunkdist.fit(data.draw(chunked(x + 1e7 * CLASSES[:, None])), metric, by=CLASSES)
    assert_allclose(chunkdist.condensed(x, model), pdist(x, metric, **given), rtol=1e-9)


def test_pooling_leaves_out_rows_with_gaps_or_no_class():
    x, classes = MIXED.copy(), CLASSES.astype(float)
    x[0, 1] = classes[1] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        model = chunkdist.fit(x, "mahalanobis", by=classes)
    expected = chunkdist.fit(x[2:], "mahalanobis", by=classes[2:])
    assert_allclose(chunkdist.condensed(MIXED, model), chunkdist.condensed(MIXED, expected))


def test_what_cannot_be_pooled():
    with pytest.raises(ValueError, match="Feature 3 varies within no class"):
        chunkdist.fit(np.c_[MIXED, CLASSES / 3], "seuclidean", by=CLASSES)
    with pytest.raises(ValueError, match="'mahalanobis' or 'seuclidean'"):
        chunkdist.fit(MIXED, "gower", by=CLASSES)
    with pytest.raises(ValueError, match="no one centre"):
        chunkdist.outliers(MIXED, reference=chunkdist.fit(MIXED, "mahalanobis", by=CLASSES))


def assert_marginal(found, rows, good):
    n, expected = len(good), []
    for row in rows:
        has = ~np.isnan(row)
        own = good[:, has] - good[:, has].mean(axis=0)
        scale = np.where(own.std(axis=0) > 0, own.std(axis=0), 1)
        weights = np.linalg.lstsq((own / scale).T, (row - good.mean(axis=0))[has] / scale, 1e-10)[0]
        squared, r = (n - 1) * weights @ weights, np.linalg.matrix_rank(own / scale, 1e-8)
        expected.append(
            [
                squared**0.5,
                stats.f.sf(n * (n - r) * squared / (r * (n * n - 1)), r, n - r),
                has.sum(),
            ]
        )
    assert_allclose(
        np.transpose([computed(found)[c] for c in ("distance", "p_value", "count")]), expected, 1e-8
    )


@pytest.mark.parametrize("fourth", ["free", "constant", "total"])
@pytest.mark.parametrize("explain", [False, True])
def test_a_row_is_scored_on_the_features_that_it_has(fourth, explain):
    column = {"free": normal(60, 1, 5), "constant": np.ones(60), "total": MIXED[:, 0] + MIXED[:, 2]}
    x = np.c_[MIXED, column[fourth]]
    good, new = x[:45], x[45:].copy()
    new[(np.arange(15)[:, None] >> np.arange(4)) % 2 == 1] = np.nan
    new = new[[*range(7), *range(8, 15)]]
    found = chunkdist.outliers(new, reference=good, nan_policy="omit", explain=explain)
    assert_marginal(found, new, good)
    assert not explain or np.isfinite(new[range(14), found["feature"]]).all()


def test_rows_with_gaps_among_those_that_are_fitted_by_group():
    x, shops = MIXED.copy(), np.arange(60) % 2
    x[0, 0] = x[2] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        found = chunkdist.outliers(x, by=shops, nan_policy="omit")
    assert_marginal(found[:1], x[:1], x[4::2])
    assert found["count"][2] == 0 and found.iloc[2, :2].isna().all()
    assert_allclose(found["p_value"][4::2], chunkdist.outliers(x[4::2])["p_value"])


def test_a_dead_sensor():
    with pytest.warns(UserWarning, match="missing in every row"):
        found = chunkdist.outliers(np.c_[MIXED, [np.nan] * 60], nan_policy="omit")
    assert_allclose(found["p_value"], chunkdist.outliers(MIXED)["p_value"])
    assert (found["count"] == 3).all()
