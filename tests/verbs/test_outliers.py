"""outliers, classical and robust."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from packaging.version import Version
from samples import chunked, computed, normal, plans, table
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.covariance import MinCovDet

import chunkdist
from chunkdist.space import robust

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def from_centre(x, reference):
    inverse = np.linalg.inv(np.cov(reference.T))
    return cdist(x, [reference.mean(axis=0)], "mahalanobis", VI=inverse)[:, 0]


@given(st.data(), st.booleans(), plans)
def test_scores_in_any_container(data, is_new, plan):
    x, good = normal(40, 3), normal(25, 3, 1)
    x[4, 1] = np.nan
    reference = data.draw(chunked(good)) if is_new else None
    got = computed(chunkdist.outliers(data.draw(chunked(x)), reference=reference, **plan))
    d = from_centre(x, good if is_new else np.delete(x, 4, axis=0))
    p = stats.beta.sf(39 * d**2 / 38**2, 3 / 2, 35 / 2)
    p = stats.f.sf(25 * 22 * d**2 / (3 * 624), 3, 22) if is_new else p
    assert_allclose(got["distance"], d, rtol=1e-10)
    assert_allclose(got["p_value"], p, rtol=1e-9)
    assert np.asarray(got["outlier"].fillna(False), bool).tolist() == (p < 0.025).tolist()


@pytest.mark.parametrize(("rows", "features"), [(8, 5), (60, 40)])
def test_clean_data_is_flagged_at_the_rate_alpha(rows, features):
    own, new = [], []
    for seed in range(400):
        x = normal(rows + 5, features, seed)
        own.append(chunkdist.outliers(x[:rows], alpha=0.1)["outlier"].mean())
        new.append(chunkdist.outliers(x[rows:], reference=x[:rows], alpha=0.1)["outlier"].mean())
    for rates in (own, new):
        assert abs(np.mean(rates) - 0.1) < 4 * stats.sem(rates)


@pytest.mark.parametrize("features", [1, 2, 7, 20, 151])
def test_p_values_of_many_rows_reach_far_into_the_tail(features):
    x, n = normal(40_000, features), 40_000
    x[:20] *= np.geomspace(1e-9, 9, 20)[:, None]
    got = chunkdist.outliers(x)
    scaled = n * got["distance"] ** 2 / (n - 1) ** 2
    expected = stats.beta.sf(scaled, features / 2, (n - features - 1) / 2)
    assert_allclose(got["p_value"], expected, rtol=1e-9, atol=1e-290)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_that_varies_where_the_reference_never_did(dtype):
    def rows(count, seed):
        x = (normal(count, 2, seed) + 50).astype(dtype)
        return np.c_[x, x[:, 0] + x[:, 1], np.full(count, 0.1, dtype)]

    new = rows(2000, 1)
    new[0, 2] += 0.01
    new[1, 3] = 0.11
    got = chunkdist.outliers(new, reference=rows(100, 0))
    assert np.flatnonzero(got["distance"] == np.inf).tolist() == [0, 1]
    assert got["p_value"][0] == 0


def test_constant_data():
    got = chunkdist.outliers(np.ones((5, 2)), robust=True)
    assert got.to_numpy().tolist() == [[0, 1, False]] * 5


def contaminated(rows, features, share=0.3):
    x = normal(rows, features) @ (np.eye(features) + 0.4)
    x[: int(rows * share)] = 0.7 * x[: int(rows * share)] + np.r_[25, np.zeros(features - 1)]
    return x


@pytest.mark.parametrize(("rows", "features"), [(1200, 2), (2500, 5)])
def test_robust_agrees_with_mincovdet(rows, features):
    x = contaminated(rows, features)
    theirs = np.sqrt(MinCovDet(random_state=0).fit(x).mahalanobis(x))
    if Version(sklearn.__version__) < Version("1.8"):  # It lacked the second consistency factor.
        theirs *= np.sqrt(stats.chi2.cdf(stats.chi2.ppf(0.975, features), features + 2) / 0.975)
    ours = chunkdist.outliers(x, robust=True)
    assert_allclose(ours["distance"], theirs, rtol=0.05, atol=0.05)
    assert ours["outlier"][: int(rows * 0.3)].all()
    assert chunkdist.outliers(x)["outlier"][: int(rows * 0.3)].mean() < 0.1


@pytest.mark.parametrize(("rows", "features"), [(8, 2), (12, 1), (28, 7), (40, 10), (100, 25)])
def test_robust_flags_about_alpha_of_few_clean_rows(rows, features):
    samples = [normal(rows, features, seed) for seed in range(min(100, 2500 // rows))]
    own = np.concatenate([chunkdist.outliers(x, robust=True)["p_value"] for x in samples])
    new = np.concatenate(
        [
            chunkdist.outliers(normal(100, features, 1000 + n), reference=x, robust=True)["p_value"]
            for n, x in enumerate(samples[:25])
        ]
    )
    for p_values in (own, new):
        assert 0.025 / 3 < (p_values < 0.025).mean() < 0.025 * 2.5
        assert (p_values < 0.002).mean() < 0.002 * 3


def test_robust_on_few_rows_still_finds_a_cluster_that_hides_from_the_classical_fit():
    x = contaminated(60, 5, share=0.2)
    assert chunkdist.outliers(x, robust=True)["outlier"][:12].all()
    assert chunkdist.outliers(x)["outlier"][:12].mean() < 0.5
    with pytest.raises(ValueError, match="at least 20 rows"):
        chunkdist.outliers(x[-19:], robust=True)


def test_robust_beyond_its_sample_does_not_depend_on_chunking(monkeypatch):
    monkeypatch.setattr(robust, "SAMPLE_ROWS", 2000)
    df = table(contaminated(30_000, 4))
    expected = df.dist.outliers(robust=True)
    lazy = dd.from_pandas(df, npartitions=7).dist.outliers(robust=True, memory="2MB")
    pd.testing.assert_frame_equal(lazy.compute(), expected, rtol=1e-9, check_index_type=False)
    assert expected["outlier"][:9000].all()
    assert 0.012 < expected["outlier"][9000:].mean() < 0.03


def test_fit_gives_other_verbs_the_robust_covariance():
    x = contaminated(3000, 3)
    got = chunkdist.pairwise(x[-5:], chunkdist.fit(x, "mahalanobis", robust=True))
    expected = cdist(x[-5:], x[-5:], "mahalanobis", VI=np.linalg.inv(np.cov(x[900:].T)))
    assert_allclose(got, expected, rtol=0.05)


def test_robust_with_dependent_columns_and_absurd_values():
    x = normal(500, 3)
    expected = chunkdist.outliers(x, robust=True)["distance"]
    got = chunkdist.outliers(np.c_[x, x.sum(axis=1), np.ones(500)], robust=True)["distance"]
    assert_allclose(got, expected, rtol=1e-6)
    x[0] = 1e200
    got = chunkdist.outliers(x, robust=True)["distance"]
    assert 1e199 < got[0] < 1e201
    assert_allclose(got[1:], expected[1:], rtol=0.1, atol=0.05)


def test_degenerate_data_is_refused():
    df = table(normal(100, 3))
    with pytest.raises(ValueError, match="'f1' is constant"):
        df.assign(f1=df["f1"].clip(lower=0.5)).dist.outliers(robust=True)
    df.iloc[:70] = 1.0
    with pytest.raises(ValueError, match="singular"):
        df.dist.outliers(robust=True)
    with pytest.raises(ValueError, match="too few"):
        df[-6:].dist.outliers(robust=True)
    with pytest.raises(ValueError, match="alpha=5"):
        df.dist.outliers(alpha=5)


def test_a_source_that_can_be_read_again_is_not_staged(tmp_path):
    dd.from_pandas(table(normal(4000, 3)), npartitions=4).to_parquet(tmp_path / "t")
    df = dd.read_parquet(tmp_path / "t")
    scores = df[df["f0"] > -1].dist.outliers(memory="40kB", scratch=tmp_path / "scratch")
    assert not list(tmp_path.glob("scratch/*"))
    assert scores.compute().index.tolist() == df[df["f0"] > -1].compute().index.tolist()


def test_one_streamed_partition_against_a_reference():
    x, good = normal(40, 3), normal(25, 3, 1)
    frames = [
        dd.from_pandas(pd.DataFrame(each).add_prefix("f"), npartitions=1) for each in (x, good)
    ]
    got = chunkdist.outliers(frames[0], reference=frames[1], memory="4kB").compute()
    assert_allclose(got["distance"], from_centre(x, good), rtol=1e-10)


def test_one_row_is_told_to_name_a_reference():
    with pytest.raises(ValueError, match=r"One complete row is too few.*reference="):
        chunkdist.outliers(np.array([[1.0, 2.0, 3.0]]))
