"""Arrow tables, Polars and other Arrow streams behave as their pandas twins."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, table, values
from scipy.spatial.distance import cdist, pdist

import chunkdist
from chunkdist.sklearn import NeighborsTransformer

X, Y = normal(14, 3), normal(14, 3, 1)
DF, OTHER = table(X).reset_index(), table(Y).reset_index()


class Stream:
    """It has the interface and nothing else, and can be read only once."""

    def __init__(self, arrow):
        self.reader = arrow.to_reader(max_chunksize=4)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


@pytest.fixture(params=[lambda arrow: arrow, pl.from_arrow, Stream], ids=["arrow", "polars", "own"])
def twin(request):
    return lambda df: request.param(pa.Table.from_pandas(df, preserve_index=False))


def test_every_verb_gives_what_it_gives_for_pandas(twin):
    calls = [
        lambda data, other: chunkdist.pairwise(data, label="id"),
        lambda data, other: chunkdist.pairwise(data, "pearson", between="columns", label="id"),
        lambda data, other: chunkdist.paired(data, other=other, label="id").to_frame(),
        lambda data, other: chunkdist.nearest(data, 2, other=other, label="id"),
        lambda data, other: chunkdist.within(data, 1.5, other=other, label="id"),
        lambda data, other: chunkdist.outliers(data, reference=other, label="id"),
        lambda data, other: chunkdist.moments(data, numeric_only=True).covariance,
    ]
    for call in calls:
        got = call(twin(DF), twin(OTHER.iloc[:, ::-1]))
        pd.testing.assert_frame_equal(got, call(DF, OTHER))
        assert got.size and got.notna().all(axis=None)
    assert_allclose(chunkdist.condensed(twin(DF), columns=["f2", "f0"]), pdist(X[:, ::2]))
    assert_allclose(chunkdist.graph(twin(DF), threshold=99, label="id").toarray(), cdist(X, X))


def test_columns_match_by_name(twin):
    data, turned = table(X), table(Y).iloc[:, ::-1]
    assert_allclose(chunkdist.pairwise(twin(data), other=twin(turned)), cdist(X, Y))
    fitted = chunkdist.fit(twin(data), "seuclidean")
    expected = cdist(X, Y, "seuclidean", V=X.var(axis=0, ddof=1))
    assert_allclose(fitted.block(twin(data), twin(turned)), expected)
    weights = twin(pd.DataFrame({"f2": [3.0], "f0": [1.0], "f1": [2.0]}))
    assert_allclose(chunkdist.condensed(data, w=weights), pdist(X, w=[1, 2, 3]))
    graph = NeighborsTransformer(radius=99).fit(twin(data)).transform(twin(table(Y)))
    assert_allclose(graph.toarray(), cdist(Y, X))
    with pytest.raises(ValueError, match="only other has 'g'"):
        chunkdist.pairwise(twin(data), other=twin(turned.rename(columns={"f1": "g"})))


def test_longitude_may_come_first(twin):
    paris_and_london = pd.DataFrame({"lon": [2.3522, -0.1278], "lat": [48.8566, 51.5074]})
    assert_allclose(chunkdist.condensed(twin(paris_and_london), "haversine"), [343.6], atol=0.1)


def test_dates_and_text_are_not_numbers(twin):
    df = pd.DataFrame(
        {
            "x": [0.0, 1, 4],
            "day": [datetime.date(2021, 3, day) for day in (1, 3, 9)],
            "text": ["a", "a", None],
            "kind": pd.Categorical(["p", "q", "p"]),
        }
    )
    for name in ("day", "text", "kind"):
        with pytest.raises(TypeError, match=name):
            chunkdist.pairwise(twin(df[["x", name]]))
    expected = [(1 / 4 + 2 / 8 + 0 + 1) / 4, (1 + 1 + 0) / 3, (3 / 4 + 6 / 8 + 1) / 3]
    assert_allclose(chunkdist.condensed(twin(df), "gower"), expected)


def test_nulls_are_gaps(twin):
    df = pd.DataFrame({"n": pd.array([1, None, 4]), "flag": pd.array([True, False, None])})
    got = chunkdist.condensed(twin(df), "cityblock", nan_policy="omit")
    assert_array_equal(got, [2 * 1, 2 * 3, np.nan])


def test_a_column_of_lists_is_many_features(twin):
    got = chunkdist.condensed(twin(pd.DataFrame({"embedding": list(X.astype("float32"))})))
    assert got.dtype == np.float32
    assert_allclose(got, pdist(X), rtol=1e-4)


def test_lazy_and_stored_results(twin, tmp_path):
    assert_allclose(values(chunkdist.pairwise(twin(DF), label="id", chunks=5)), cdist(X, X))
    edges = chunkdist.nearest(twin(DF), 1, label="id", out=tmp_path / "n.parquet").compute()
    assert edges["target"].tolist() == DF["id"][np.argsort(cdist(X, X))[:, 1]].tolist()


def test_an_index_that_pandas_left_in_the_table_is_not_a_feature():
    got = chunkdist.pairwise(pa.Table.from_pandas(table(X)))
    assert got.index.tolist() == DF["id"].tolist()
    assert_allclose(got, cdist(X, X))


def test_a_polars_enum_is_ordered():
    df = pl.DataFrame({"size": pl.Series(["S", "L", "M"], dtype=pl.Enum(["S", "M", "L"]))})
    assert_allclose(chunkdist.condensed(df, "gower"), [1, 0.5, 0.5])
