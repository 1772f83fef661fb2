"""The options that verbs share, and slips in giving them."""

import sys

import numpy as np
import pytest
from samples import normal, table

import chunkdist

X = normal(12, 3)


@pytest.mark.parametrize("value", ["no", "False", 2, []], ids=repr)
def test_flags_take_only_true_or_false(value):
    for option in ("numeric_only", "progress", "overwrite"):
        with pytest.raises(TypeError, match=f"{option}=.*True or False"):
            chunkdist.pairwise(X, **{option: value})
    with pytest.raises(TypeError, match=r"robust=.*True or False"):
        chunkdist.outliers(X, robust=value)


DF = table(X)


def test_options_that_only_the_searched_table_can_use():
    corpus = DF.reset_index().assign(note="text")
    found = chunkdist.nearest(X[4:5], 1, other=corpus, label="id", columns=list(DF))
    assert found.indices.tolist() == [[4]]
    with pytest.raises(ValueError, match="'name'"):
        DF.dist.nearest(1, other=corpus, label="name")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"chunkdist\[s3\]"):
        DF.dist.pairwise(
            out="s3://bucket/d.zarr", storage_options={"endpoint_url": "http://127.0.0.1:1"}
        )


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: chunkdist.nearest(x, 1, y=x), "Did you mean other="),
        (lambda x: chunkdist.pairwise(x, axis=1), "Did you mean between="),
        (lambda x: chunkdist.nearest(x, "cosine"), "and then the metric"),
        (lambda x: chunkdist.clusters(x, "gower", 0.1), "and then the metric"),
        (lambda x: chunkdist.pairwise(x, other="y.parquet"), "Read the file first"),
        (lambda x: chunkdist.index(x).nearest(x, 1, other_label="a"), "as label="),
    ],
)
def test_a_newcomers_slip_gets_its_remedy(call, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        call(np.eye(3))
