"""Sparse rows give what their dense twins give, at a cost that follows what they store."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import true_matrix
from samples import NAMES, computed, cuts, suited, values
from scipy import sparse
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen
from sklearn.neighbors import KNeighborsTransformer

import chunkdist
from chunkdist.engine.tiles import ListedTile
from chunkdist.kernels.sparse_forms import FORMS
from chunkdist.sklearn import NeighborsTransformer

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def scattered(rows, features, seed=0, share=0.2):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, features)) * (rng.random((rows, features)) < share)


def words(rows, features, seed=0):
    """Small counts, in columns of which a few are common and most are rare."""
    rng, x = np.random.default_rng(seed), np.zeros((rows, features))
    np.add.at(
        x, (rng.integers(0, rows, 4 * rows), (features * rng.random(4 * rows) ** 3).astype(int)), 1
    )
    return x


def lazy(x, chunks):
    return da.from_array(x, chunks).map_blocks(sparse.csr_matrix)


@st.composite
def containers(draw, x):
    kind = draw(st.sampled_from(["csr", "csc", "coo", "dask", "pandas"]))
    if kind == "dask":
        return lazy(x, (draw(cuts(len(x))), draw(cuts(x.shape[1]))))
    if kind == "pandas":
        return pd.DataFrame(x).astype(pd.SparseDtype(x.dtype, 0))
    return getattr(sparse, f"{kind}_array")(x)


def awkward(seed):
    """With an empty row, a constant one, copies, a near copy, far scales and a gap."""
    x = scattered(12, 40, seed)
    x[1], x[2], x[3], x[4] = 0, 3, x[0], x[0] * (1 + 1e-9)
    x[5], x[6], x[7], x[8] = x[5] * 1e120, x[6] * 1e-170, x[0] + 1e6, -x[0]
    x[9, 3] = np.nan
    return x


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("w", [None, np.arange(40) % 5 / 3])
def test_values_keep_their_digits(name, nan_policy, w):
    x = awkward(0)
    expected = true_matrix(x, name, w=w, nan_policy=nan_policy)
    got = chunkdist.pairwise(sparse.csr_array(x), name, w=w, nan_policy=nan_policy)
    norms = np.hypot.reduce(np.nan_to_num(x), axis=1)
    slack = (
        np.outer(norms, norms)
        if name == "dot"
        else "cos" in name or name in ("pearson", "correlation")
    )
    assert_array_equal(np.isnan(got), np.isnan(expected))
    with np.errstate(invalid="ignore"):  # Opposite rows are infinitely far to braycurtis.
        assert not (abs(got - expected) > 1e-10 * abs(expected) + 1e-13 * slack + 1e-300).any()
    assert got[0, 3] == got[0, 0]


@settings(max_examples=30)
@given(st.data(), st.sampled_from(NAMES), st.sampled_from([None, "60kB"]), st.booleans())
def test_every_metric_and_container(data, name, memory, by_columns):
    x = suited(scattered(30, 9, share=0.4), name)
    options = {"between": "columns"} if by_columns else {}
    got = chunkdist.pairwise(
        data.draw(containers(x.T if by_columns else x)), name, memory=memory, **options
    )
    assert_allclose(values(got), chunkdist.pairwise(x, name), rtol=1e-9, atol=1e-12)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(sorted(FORMS)), st.integers(0, 99), st.sampled_from([1, 4, 60]))
def test_the_index_loses_no_neighbor(data, name, seed, k):
    x = words(150, 300, seed)
    if data.draw(st.booleans()):
        x *= np.random.default_rng(seed).choice([-1, 1, 1], x.shape)
    x[::30] = x[0]
    sign = -1 if chunkdist.metrics.lookup(name).similarity else 1
    full = sign * chosen(chunkdist.pairwise(x, name), is_self=True)
    memory = data.draw(st.sampled_from([None, "500kB"]))
    distances, indices = chunkdist.nearest(sparse.csr_array(x), k, name, memory=memory)
    assert_allclose(sign * distances, np.sort(full)[:, :k], atol=1e-12)
    if "cos" not in name and name not in ("pearson", "correlation"):  # Their ties round apart.
        expected = np.argsort(full, kind="stable")[:, :k]
        assert_array_equal(indices, np.where(np.isnan(distances), -1, expected))
    limit = np.nanquantile(full, data.draw(st.sampled_from([0.01, 0.3]))) + 1e-9
    found = chunkdist.count_within(sparse.csr_array(x), sign * limit, name, memory=memory)
    assert_array_equal(found, (full <= limit).sum(axis=1))


def test_rows_that_share_nothing_tie_by_position():
    x = sparse.csr_array(np.r_[np.eye(50), -np.eye(50)[:1]] * np.arange(1, 52)[:, None])
    assert chunkdist.nearest(x, 50, "cosine").indices[0].tolist() == list(range(1, 51))
    assert chunkdist.nearest(x, 2, "cosine").indices[1].tolist() == [0, 2]


def test_few_pairs_are_computed(monkeypatch):
    listed, make = [], ListedTile.of
    monkeypatch.setattr(ListedTile, "of", lambda b, at: listed.append(len(at[0])) or make(b, at))
    x = words(3000, 2000) * np.random.default_rng(0).uniform(1, 2, (3000, 2000))
    x[::2] = x[0]
    chunkdist.nearest(sparse.csr_array(x), 2, "cosine")
    assert 5000 < sum(listed) < 8 * len(x)


@pytest.mark.parametrize("memory", [None, "400kB"])
def test_groups_to_disk_from_staged_rows(memory, tmp_path):
    x, keys, out = words(400, 50), np.arange(400) % 7, tmp_path / "n.parquet"
    full = chosen(cdist(x, x), np.equal.outer(keys, keys), is_self=True)
    assert_nearest(
        chunkdist.nearest(lazy(x, (90, 30)), 2, by=keys, memory=memory, out=out), full, 2
    )
    assert_nearest(chunkdist.nearest(sparse.coo_array(x), 2, by=keys, out=out), full, 2)
    assert_within(chunkdist.within(lazy(x, (90, 50)), 2, by=keys, memory=memory), full, 2, True)
    x[399, 49] += 1
    with pytest.raises(FileExistsError):
        chunkdist.nearest(sparse.csr_array(x), 2, by=keys, out=out)


def test_blocks_of_which_only_some_are_staged():
    x = np.c_[scattered(300, 30, share=0.9), scattered(300, 30, share=0.01)]
    got = chunkdist.paired(
        lazy(x, (100, 30)), other=sparse.csr_array(2 * x), memory="150kB", chunks=70
    )
    assert_allclose(values(got), np.linalg.norm(x, axis=1))


def test_the_other_verbs_and_either_side():
    x, y = scattered(40, 6, share=0.6), scattered(40, 6, 1, share=0.6)
    own, theirs, labels = sparse.csr_array(x), sparse.csr_matrix(y), np.arange(40) % 3
    for a, b in [(own, y[:5]), (own[:5], y), (x[:5], theirs), (own, theirs[[0]])]:
        dense = [each.toarray() if sparse.issparse(each) else each for each in (a, b)]
        assert_allclose(chunkdist.pairwise(a, other=b), cdist(*dense))
    assert_allclose(chunkdist.paired(own, other=theirs), cdist(x, y).diagonal())
    assert_allclose(chunkdist.condensed(own, "cityblock"), chunkdist.condensed(x, "cityblock"))
    assert_allclose(chunkdist.silhouette(own, labels), chunkdist.silhouette(x, labels))
    assert_array_equal(chunkdist.clusters(own, 1.2), chunkdist.clusters(x, 1.2))
    assert_allclose(chunkdist.outliers(own)["distance"], chunkdist.outliers(x)["distance"])
    assert_allclose(chunkdist.moments(own).covariance, np.cov(x.T))
    assert_allclose(chunkdist.fit(own, "euclidean").block(own, theirs), cdist(x, y))
    index = pickle.loads(pickle.dumps(chunkdist.index(theirs)))
    for queries in (own, x, np.r_[x, x]):
        assert_array_equal(
            index.nearest(queries, 3).indices[:40], cdist(x, y).argsort(kind="stable")[:, :3]
        )


def test_scikit_learn_s_transformer():
    x = sparse.csr_matrix(np.abs(scattered(40, 12, share=0.5)))
    expected = KNeighborsTransformer(n_neighbors=3, metric="cosine").fit_transform(x)
    got = NeighborsTransformer(3, metric="cosine").fit_transform(x)
    assert_allclose(got.toarray(), expected.toarray(), atol=1e-12)


def test_entries_mean_what_they_mean_to_scipy_and_stay_as_they_are():
    x = sparse.csr_array(([2, 5, 1, 0, 7], [3, 0, 3, 1, 2], [0, 3, 4, 5]), shape=(3, 4))
    before = pickle.dumps((x.data, x.indices, x.indptr))
    assert_allclose(chunkdist.pairwise(x, "jaccard"), cdist(*[x.toarray() != 0] * 2, "jaccard"))
    assert_allclose(chunkdist.pairwise(x), cdist(x.toarray(), x.toarray()))
    assert_allclose(chunkdist.pairwise(x, "canberra"), cdist(*[x.toarray()] * 2, "canberra"))
    assert pickle.dumps((x.data, x.indices, x.indptr)) == before


def test_gaps_are_named_counted_and_omitted():
    x = np.array([[1, 0, 2, 0], [np.nan, 0, 3, 1], [0, 0, 0, 5.0]])
    with pytest.raises(ValueError, match="row 1, column 0"):
        chunkdist.pairwise(sparse.csr_array(x), nan_policy="raise")
    got = computed(chunkdist.within(sparse.csr_array(x), 99, nan_policy="omit"))
    pd.testing.assert_frame_equal(got, chunkdist.within(x, 99, nan_policy="omit"))


def test_pandas_columns_that_leave_out_gaps_or_are_dense():
    df = pd.DataFrame({"a": [0, 1.0, 0], "b": [np.nan, 2, 0], "c": [True, False, False]})
    types = {"a": pd.SparseDtype(float, 0), "b": pd.SparseDtype(float), "c": pd.SparseDtype(bool)}
    got = df.astype(types).dist.pairwise(other=df.astype(types).iloc[:, ::-1], nan_policy="omit")
    assert_allclose(got, df.dist.pairwise(nan_policy="omit"))


@pytest.mark.parametrize("name", ["pearson", "tanimoto", "canberra", "hamming"])
def test_nothing_is_sized_by_a_billion_features(name, tmp_path):
    small = sparse.csr_array(words(60, 64) + np.eye(60, 64))
    x = sparse.csr_array((small.data, small.indices.astype(int) * 2**24, small.indptr), (60, 2**30))
    chunkdist.nearest(x, 2, name)
    tracemalloc.start()
    found = chunkdist.nearest(x, 2, name, out=tmp_path / "n.parquet").compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    twin = "cosine_similarity" if name == "pearson" else name  # The means are all but zero.
    expected = chunkdist.nearest(small.toarray(), 2, twin).distances.ravel()
    assert_allclose(found.iloc[:, 2], expected * (2**-24 if name == "hamming" else 1), rtol=1e-6)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis", "spearman"])
def test_what_would_be_dense_is_refused_by_its_size(name):
    x = sparse.csr_array(([1.0], [5], [0, 1, 1]), (2, 2**40))
    with pytest.raises(MemoryError, match="1,099,511,627,776"):
        chunkdist.pairwise(x, name)
