"""Series of lists, list columns that differ in name, and what cannot be read at all."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import normal
from scipy.spatial.distance import cdist

import chunkdist

X, Y = normal(5, 3), normal(4, 3, 1)
OWN, THEIRS = pd.Series(X.tolist(), name="e"), pd.Series(list(Y), name="vector")


def test_a_series_of_lists_is_a_table():
    assert_allclose(OWN.dist.pairwise(other=THEIRS), cdist(X, Y))
    assert_allclose(OWN.rename(None).dist.pairwise(other=THEIRS.rename(None)), cdist(X, Y))
    chunked = dd.from_pandas(OWN.astype(pd.ArrowDtype(pa.list_(pa.float64()))), npartitions=2)
    assert_allclose(chunked.dist.pairwise(other=chunked.rename("f")), cdist(X, X))


def test_a_row_of_several_lists_is_one_sample():
    frame = pd.DataFrame({"e": OWN, "f": OWN})
    assert_allclose(frame.dist.pairwise(other=frame.iloc[1]), 2**0.5 * cdist(X, X[1:2]))


def test_sole_list_columns_need_not_be_named_alike():
    own, theirs = OWN.to_frame().assign(n=7), THEIRS.to_frame().assign(n=8)
    assert_allclose(own.dist.pairwise(other=theirs, columns="e"), cdist(X, Y))
    for queries in (theirs, THEIRS):
        found = chunkdist.index(own, columns="e").nearest(queries, 1)
        assert_allclose(found["distance"], cdist(Y, X).min(axis=1))
    assert_allclose(chunkdist.fit(OWN, "euclidean").block(THEIRS, OWN), cdist(Y, X))
    with pytest.raises(ValueError, match="'e', which is not a column"):
        own.dist.pairwise(other=theirs.assign(second=THEIRS), columns="e")
    with pytest.raises(ValueError, match=r"only data has 'e\[2\]'"):
        OWN.dist.pairwise(other=THEIRS.str[:2])


def test_a_row_keeps_its_own_dist():
    row = pd.Series({"dist": None, "name": "a"}, dtype=object)
    assert row.dist is None
    row.dist = 5
    assert row["dist"] == 5


def stranger(module, name, **members):
    return type(name, (), {"__module__": module, **members})()


@pytest.mark.parametrize(
    ("data", "remedy"),
    [
        ("t.parquet", "read_parquet"),
        (Path("t.parquet"), "read_parquet"),
        (stranger("anndata._core.anndata", "AnnData"), r"adata\.X"),
        (stranger("datasets.arrow_dataset", "Dataset"), "with_format"),
        (stranger("torch", "Tensor", dtype="torch.bfloat16"), r"float\(\)"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_call_that_converts_it(data, remedy):
    with pytest.raises(TypeError, match=remedy):
        chunkdist.nearest(data, 1, columns=["x"])


def test_a_row_of_the_corpus_is_one_query():
    df = pd.DataFrame({"x": [0, 1, 9], "y": [0.0, 1, 9], "kind": list("aab")}, index=list("pqr"))
    for row in (df.iloc[2], df.iloc[2, :2]):
        assert chunkdist.classify(row, "kind", 1, other=df)["class"].to_dict() == {"r": "b"}


def test_linkage_says_that_it_takes_no_condensed_distances():
    with pytest.raises(ValueError, match="takes rows, and not their distances"):
        chunkdist.linkage(np.ones(6))


def test_a_forgotten_corpus_is_named():
    df = pd.DataFrame({"x": [0.0, 1.0]})
    with pytest.raises(ValueError, match="pass that as other="):
        df.dist.classify("kind", 1)
    with pytest.raises(ValueError, match="Give the rows to search as other="):
        df[:1].dist.nearest(1)


def test_gaps_in_every_column_are_told_of_as_columns():
    df = pd.DataFrame({"a": [np.nan, 1, 2], "b": [0, np.nan, 5]}, index=list("pqr"))
    with pytest.raises(ValueError, match=r"no complete column.* row 'p'.*nan_policy='omit'"):
        df.dist.pairwise("pearson", between="columns")
