"""`gower` on columns of every type."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def test_gower_compares_values_and_not_their_types():
    df = pd.DataFrame({"a": pd.Categorical([1, None, 1, 2])})
    assert_array_equal(
        dd.from_pandas(df, npartitions=2).dist.pairwise("gower")[0], [0, np.nan, 0, 1]
    )
    assert pd.DataFrame({"a": [1, "1", 1.0]}).dist.pairwise("gower").iloc[0].tolist() == [0, 1, 0]


def test_gower_keeps_the_order_of_categories_in_every_container():
    df = pd.DataFrame({"o": pd.Categorical(["lo", "mid", "hi"], ["lo", "mid", "hi"], ordered=True)})
    arrow = pa.Table.from_pandas(df).to_pandas(types_mapper=pd.ArrowDtype)
    for data in (df, df.to_xarray(), arrow):
        assert_allclose(data.dist.condensed("gower"), [0.5, 1, 0.5])
    found = pd.DataFrame({"o": ["lo"]}).dist.nearest(3, "gower", other=df)
    assert found["distance"].tolist() == [0, 0.5, 1]


SIZES = ["small", "medium", "large"]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT], ids=repr)
def test_an_all_missing_column_matches_any_type(gap):
    corpus = pd.DataFrame(
        {
            "x": [0.0, 1, 4],
            "number": [1.5, 2, 3],
            "text": list("abc"),
            "day": pd.date_range("2021", periods=3),
            "size": pd.Categorical(SIZES, SIZES, ordered=True),
        }
    )
    query = pd.DataFrame({name: [1.0 if name == "x" else gap] for name in corpus})
    expected = [[1 / 4, 0, 3 / 4]]
    assert_allclose(query.dist.pairwise("gower", other=corpus), expected)
    assert_allclose(corpus.dist.pairwise("gower", other=query).T, expected)
    assert_allclose(corpus.dist.fit("gower").block(query, corpus), expected)
    assert query.dist.nearest(3, "gower", other=corpus)["j"].tolist() == [1, 0, 2]


def test_gower_refuses_text_against_numbers():
    numbers, text = pd.DataFrame({"code": [1, 2]}), pd.DataFrame({"code": ["1", "2"]})
    for data, other in [(numbers, text), (text, numbers)]:
        with pytest.raises(TypeError, match=r"'code'.*same type"):
            data.dist.pairwise("gower", other=other)
        with pytest.raises(TypeError, match=r"'code'.*same type"):
            data.dist.pairwise(other.dist.fit("gower"))


def test_gower_refuses_two_orders_of_the_same_categories():
    up, down = (
        pd.DataFrame({"size": pd.Categorical(SIZES, order, ordered=True)})
        for order in (SIZES, SIZES[::-1])
    )
    with pytest.raises(ValueError, match=r"'size'.*same order"):
        up.dist.nearest(1, "gower", other=down)
    with pytest.raises(ValueError, match=r"'size'.*same order"):
        up.dist.pairwise(down.dist.fit("gower"))
