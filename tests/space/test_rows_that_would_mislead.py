"""Thin rows, rows off a fitted relation, features that every row lacks, and impossible places."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, normal, plans, table, values
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import chunkdist

SEA = normal(40, 4)
MAPS = np.insert(SEA, [0, 2, 2], np.nan, axis=1)


@pytest.mark.parametrize("metric", ["gower", "euclidean", "hamming", "canberra"])
def test_a_thin_row_of_the_corpus_needs_min_periods(metric):
    thin = SEA.copy()
    thin[0, 1:] = np.nan
    options = {"metric": metric, "nan_policy": "omit"}
    for search in (chunkdist.nearest, chunkdist.within, chunkdist.clusters, chunkdist.count_within):
        with pytest.raises(ValueError, match=r"only 1 of the 4 .* min_periods=3"):
            search(thin, 1, **options)
    assert chunkdist.nearest(thin, 1, other=SEA, **options).indices[0, 0] == 0
    with pytest.warns(UserWarning, match="1 row.* too few values"):
        assert 0 not in chunkdist.nearest(thin, 1, min_periods=3, **options).indices


def test_a_zero_row_has_no_jensenshannon():
    x = np.array([[1, 0], [0, 0], [0, 1]])
    with pytest.warns(UserWarning, match="1 row.* zero throughout"):
        assert chunkdist.nearest(x, 1, "jensenshannon").indices[:, 0].tolist() == [2, -1, 0]
    assert np.isnan(chunkdist.pairwise(x, "jensenshannon")[1]).all()


@pytest.mark.parametrize("wrap", [lambda df: df, lambda df: dd.from_pandas(df, npartitions=2)])
def test_a_row_that_breaks_a_relation_has_no_mahalanobis(wrap):
    corpus = table(SEA + 1000).eval("total = f0 + f1 - f2")
    queries = corpus[:3].assign(total=corpus["total"][:3] + np.array([0, 0.5, 0])).astype("float32")
    fitted = corpus.dist.fit("mahalanobis")
    for metric in ("mahalanobis", fitted):
        with pytest.warns(UserWarning, match="1 row.* exact linear relation"):
            edges = wrap(queries).dist.nearest(1, metric, other=corpus)
        assert values(edges[["i", "j"]]).tolist() == [[0, 0], [2, 2]]
        with pytest.raises(ValueError, match="'row 00001' of data is off"):
            wrap(queries).dist.nearest(1, metric, other=corpus, nan_policy="raise")
    matrix = values(wrap(queries).dist.pairwise(fitted, other=corpus))
    assert np.isnan(matrix).all(axis=1).tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="relation"):
        assert values(wrap(queries).dist.clusters(99, fitted)).tolist() == [0, -1, 0]
    scores = values(wrap(queries).dist.outliers(reference=corpus)["distance"])
    assert np.isinf(scores).tolist() == [False, True, False]


@given(chunked(MAPS), plans, st.sampled_from(["euclidean", "mahalanobis", "spearman"]))
def test_features_that_every_row_lacks_are_left_out(maps, options, metric):
    with pytest.warns(UserWarning, match="3 of the 7 features are missing in every row"):
        found = chunkdist.pairwise(maps, metric, **options)
    assert_allclose(values(found), chunkdist.pairwise(SEA, metric), atol=1e-12)


@pytest.mark.filterwarnings("ignore:3 of the 7")
@pytest.mark.parametrize("wrap", [np.asarray, csr_array, lambda x: da.from_array(x, (9, 2))])
@pytest.mark.parametrize(
    "verb",
    [
        lambda x, w: chunkdist.paired(x[:20], other=x[20:], w=w),
        lambda x, w: chunkdist.condensed(x, "cosine"),
        lambda x, w: chunkdist.pairwise(x.T, "pearson", between="columns"),
        lambda x, w: chunkdist.nearest(x[:5], 2, other=x, w=w).distances,
        lambda x, w: chunkdist.clusters(x, 1.2),
        lambda x, w: chunkdist.outliers(x, robust=True)["distance"],
        lambda x, w: chunkdist.outliers(x, by=np.arange(40) % 2)["distance"],
        lambda x, w: chunkdist.outliers(x[:3], reference=chunkdist.fit(x, "mahalanobis"))[
            "p_value"
        ],
        lambda x, w: chunkdist.index(x, "seuclidean").nearest(x[:5], 2).distances,
        lambda x, w: chunkdist.fit(x, "euclidean", w=w).block(x[:2], x),
    ],
)
def test_in_every_verb(verb, wrap):
    weights = np.arange(1.0, 8)
    assert_allclose(values(verb(wrap(MAPS), weights)), verb(SEA, weights[[1, 2, 5, 6]]), atol=1e-12)


@pytest.mark.filterwarnings("ignore:3 of the 7")
def test_results_keep_the_names_of_the_features():
    maps = xr.DataArray(MAPS, dims=["time", "cell"])
    mean = maps.dist.moments().mean
    assert_allclose(mean, np.insert(SEA.mean(axis=0), [0, 2, 2], np.nan))
    blamed = chunkdist.outliers(MAPS, explain=True)["feature"]
    assert_array_equal(
        blamed, np.take([1, 2, 5, 6], chunkdist.outliers(SEA, explain=True)["feature"])
    )


@pytest.mark.filterwarnings("ignore:3 of the 7")
def test_another_mask_is_refused():
    other = MAPS.copy()
    other[:, 1] = np.nan
    for verb in (chunkdist.pairwise, chunkdist.paired):
        with pytest.raises(ValueError, match=r"other has no complete row.* column 1"):
            verb(MAPS, other=other)


def test_long_rows_with_land():
    sea = normal(6, 9000)
    with pytest.warns(UserWarning, match="missing in every row"):
        lazy = chunkdist.pairwise(da.from_array(np.insert(sea, 8500, np.nan, 1), (3, 4000)))
    assert_allclose(lazy.compute(), cdist(sea, sea))


def test_impossible_places():
    with pytest.raises(ValueError, match="column 'lon', row 1, with -999"):
        pd.DataFrame({"lat": [10, 20], "lon": [5, -999]}).dist.pairwise("haversine")
    cities = pd.DataFrame({"lat": [51.5, 40.7, -33.9], "lon": [-0.1, 286, 151.2]})
    with pytest.warns(UserWarning, match="places in other look like radians"):
        cities.dist.nearest(1, "haversine", other=np.radians(cities))


def test_an_id_beside_an_embedding():
    df = pd.DataFrame({"id": [1000, 1001, 1002], "e": [[1, 0], [0, 1], [-1, 0]]})
    with pytest.raises(ValueError, match="'id' would be features beside the list column 'e'"):
        df.dist.clusters(0.95, "cosine_similarity", numeric_only=True)
    assert df.dist.clusters(0.95, "cosine_similarity", label="id").tolist() == [0, 1, 2]
    assert df.dist.pairwise(df.dist.fit("euclidean", columns=["id", "e"])).iloc[0, 1] == 3**0.5


def test_sparse_rows_are_sorted_by_place_too():
    x = np.random.default_rng(0).random((4000, 3)) + 0.1
    found = chunkdist.nearest(csr_array(x), 1, "chebyshev", memory="2MB")
    assert_array_equal(found.indices, chunkdist.nearest(x, 1, "chebyshev").indices)
