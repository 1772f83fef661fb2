"""Labels keep their values, whatever their type and however they are partitioned."""

import datetime

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import normal, partitioned, table, values
from scipy.spatial.distance import cdist

X = normal(12, 3)


DF = table(X)


def test_row_numbers_of_files_that_dask_joins(tmp_path):
    for number in range(3):
        table(normal(20, 8, number)).to_parquet(tmp_path / f"{number}.parquet", index=False)
    got = dd.read_parquet(tmp_path)[["f0", "f1"]].fillna(0).dist.pairwise()
    assert got["row"].values.tolist() == list(range(60))


@pytest.mark.parametrize(
    "labels",
    [[datetime.date(2020, 1, n + 1) for n in range(12)], [bytes([200 + n]) for n in range(12)]],
)
def test_labels_held_as_objects_keep_their_values(labels, tmp_path):
    df = DF.set_axis(pd.Index(labels, object))
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = partitioned(df, (5, 7))
    assert lazy.dist.nearest(1, memory="1kiB").compute()["source"].tolist() == labels
    expected = df.dist.within(1)["target"].tolist()
    assert sorted(expected) == sorted(
        labels[j] for j in np.nonzero(np.triu(cdist(X, X) <= 1, 1))[1]
    )
    df.dist.within(1, out=tmp_path / "w.parquet", chunks=1)
    assert pd.read_parquet(tmp_path / "w.parquet")["target"].tolist() == expected


def test_paired_takes_equal_labels_of_other_types():
    df = pd.DataFrame(X)
    assert_array_equal(df.dist.paired(other=df.set_axis(df.index.astype("Int64"))), np.zeros(12))
    named = df.assign(name=[None, *"abcdefghijk"])
    got = named.dist.paired(other=dd.from_pandas(named), label="name")
    assert_array_equal(values(got), np.zeros(12))


@pytest.mark.parametrize(
    "labels", [["a", "b", 1, 2], [None, None, "a", "b"], [(1, 2), 3, "a", 4.5]]
)
def test_lazy_edges_take_labels_whose_types_differ_between_partitions(labels):
    df = pd.DataFrame({"x": [0.0, 1, 5, 7], "id": pd.Series(labels, dtype=object)})
    with dask.config.set({"dataframe.convert-string": False}):
        edges = dd.from_pandas(df, 2).dist.nearest(1, label="id", chunks=2).compute()
    assert edges["target"].tolist()[2:] == [labels[3], labels[2]]
