"""Outliers by group, from a model that was kept, and with the feature to blame."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from samples import computed, normal, table
from scipy import stats
from scipy.spatial.distance import cdist

import chunkdist

MACHINES = np.random.default_rng(0).choice(list("aaaaabbcd"), 900)
READINGS = table(normal(900, 3) * np.where(MACHINES == "a", 100, 1)[:, None]).assign(m=MACHINES)


def by_hand(rows, good):
    return cdist(rows, [good.mean()], "mahalanobis", VI=np.linalg.inv(good.cov()))[:, 0]


@pytest.mark.parametrize("memory", [None, "60kB"])
@pytest.mark.parametrize("how", ["pandas", "dask", "stored"])
def test_each_group_has_its_own_covariance(memory, how, tmp_path):
    data = dd.from_pandas(READINGS, 4) if how == "dask" else READINGS
    out = tmp_path / "o.parquet" if how == "stored" else None
    got = computed(data.dist.outliers(by="m", memory=memory, out=out, explain=True))
    assert got.index.tolist() == READINGS.index.tolist()
    for _, group in READINGS.groupby("m"):
        own, n = got.loc[group.index], len(group := group.drop(columns="m"))
        assert_allclose(own["distance"], distances := by_hand(group, group))
        tail = stats.beta.sf(distances**2 * n / (n - 1) ** 2, 1.5, (n - 4) / 2)
        assert_allclose(own["p_value"], tail)
        assert own["feature"].tolist() == group.dist.outliers(explain=True)["feature"].tolist()


@pytest.mark.parametrize("memory", [None, "60kB"])
def test_robust_groups_are_as_if_alone(memory):
    got = READINGS.dist.outliers(by="m", robust=True, memory=memory)
    for _, group in READINGS.groupby("m"):
        alone = group.drop(columns="m").dist.outliers(robust=True)
        assert_allclose(got.loc[group.index, "p_value"], alone["p_value"], rtol=1e-7)


def test_small_unknown_and_missing_groups_give_nan_and_one_warning():
    good = pd.concat([READINGS, table(normal(4, 3)).assign(m="small")])
    new = table(normal(5, 3, 1)).assign(m=["b", "small", "unknown", None, "a"])
    with pytest.warns(UserWarning, match="3 row") as caught:
        got = new.dist.outliers(by="m", reference=good)
    assert len(caught) == 1
    assert got["outlier"].isna().tolist() == [False, True, True, True, False]
    b = READINGS[MACHINES == "b"].drop(columns="m")
    assert_allclose(got["distance"].iloc[0], by_hand(new.iloc[:1, :3], b))


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kept_model_scores_as_its_rows_would(robust, dtype):
    good, new = table(normal(200, 3).astype(dtype)), table(normal(9, 3, 1).astype("float32"))
    model = pickle.loads(pickle.dumps(good.dist.fit("mahalanobis", robust=robust)))
    expected = new.dist.outliers(reference=good, robust=robust)
    pd.testing.assert_frame_equal(new.iloc[:, ::-1].dist.outliers(reference=model), expected)
    assert (new[:1] * np.nan).dist.outliers(reference=model)["distance"].isna().all()


def test_models_that_cannot_give_p_values_are_refused():
    good = table(normal(50, 3))
    for model in (good.dist.fit("seuclidean"), good.dist.fit("mahalanobis", shrinkage=0.5)):
        with pytest.raises(ValueError, match="a model has to be"):
            good.dist.outliers(reference=model)
    with pytest.raises(ValueError, match="robust= and by= do not apply"):
        good.dist.outliers(reference=good.dist.fit("mahalanobis"), robust=True)


def test_the_feature_to_blame_is_the_one_that_regression_misses_most():
    x = normal(300, 4) @ (np.eye(4) + 0.6) * [1, 10, 100, 1000]
    misses = []
    for n in range(4):
        others = np.c_[np.delete(x, n, axis=1), np.ones(300)]
        residuals = x[:, n] - others @ np.linalg.lstsq(others, x[:, n])[0]
        misses.append(abs(residuals) / residuals.std())
    assert chunkdist.outliers(x, explain=True)["feature"].tolist() == [*np.argmax(misses, axis=0)]
    named = xr.DataArray(x, {"band": list("abcd")}, ("site", "band")).chunk(site=100)
    blamed = named.dist.outliers(explain=True)["feature"].values.tolist()
    assert blamed == ["abcd"[n] for n in np.argmax(misses, axis=0)]


def test_a_broken_rule_is_blamed_and_a_gap_blames_nothing():
    good = table(normal(50, 2)).assign(fixed=1.0, total=lambda df: df["f0"] + df["f1"])
    new = good[:3].copy()
    new.iloc[0, 2], new.iloc[1, 3], new.iloc[2, 0] = 2, 99, np.nan
    blamed = new.dist.outliers(reference=good, explain=True)["feature"]
    assert blamed.fillna("none").tolist() == ["fixed", "total", "none"]
