"""Which types of column each metric takes, and as what."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import normal, partitioned, table, values
from scipy.spatial.distance import pdist

import chunkdist

X = normal(12, 3)


SIZES = ["small", "medium", "large"]


@pytest.mark.parametrize("wrap", [lambda df: df, lambda df: dd.from_pandas(df, 2), pa.table])
def test_spearman_ranks_ordered_categories(wrap):
    codes = pd.DataFrame({"a": [0, 2, 1, 1, -1, 0, 2], "b": [1, 2, 2, 0, 0, 0, 1]})
    df = codes.apply(lambda c: pd.Categorical.from_codes(c, SIZES, ordered=True)).assign(x=X[:7, 0])
    got = chunkdist.pairwise(wrap(df), "spearman", between="columns", nan_policy="omit")
    assert_allclose(values(got), codes.mask(codes < 0).assign(x=df["x"]).corr("spearman"))


def test_categories_have_no_rank_without_an_order_and_no_size_with_one():
    df = pd.DataFrame({"a": pd.Categorical(SIZES, SIZES, ordered=True), "x": [1, 2, 3]})
    with pytest.raises(TypeError, match="'a'"):
        df.dist.pairwise("pearson", between="columns")
    with pytest.raises(TypeError, match="'a'"):
        df.assign(a=df["a"].cat.as_unordered()).dist.pairwise("spearman", between="columns")


DF = table(X)


def test_a_name_that_stands_for_several_columns():
    grouped = DF.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), axis=1)
    repeated = DF.set_axis(list("aab"), axis=1)
    for df in (grouped, repeated, dd.from_pandas(repeated, npartitions=2)):
        assert_allclose(df.dist.condensed(columns=["a"]), pdist(X[:, :2]))
    with pytest.raises(ValueError, match="names 2 columns"):
        repeated.dist.pairwise(label="a")


def test_numbers_of_mixed_types():
    df = pd.DataFrame({"objects": [Decimal(1), 2, 3.5]})
    assert df.dist.condensed().tolist() == [1, 2.5, 1.5]
    assert pd.DataFrame({"k": pd.array([1, 2, 4])}).to_xarray().dist.condensed().tolist() == [
        1,
        3,
        2,
    ]
    lists = pd.DataFrame({"e": [np.zeros(1, "float32"), np.array([1e8 + 1]), np.array([1e8 + 2])]})
    assert lists.dist.condensed()[2] == 1
    with (
        dask.config.set({"dataframe.convert-string": False}),
        pytest.raises(TypeError, match="one type"),
    ):
        partitioned(lists, (1, 2)).dist.condensed()
