"""Which keys are equal, which are within a window, and what is said of doubtful ones."""

import unicodedata
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import computed, cuts, normal, partitioned, table
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen

import chunkdist


def pairs(edges):
    return list(computed(edges)[["i", "j"]].itertuples(index=False, name=None))


def objects(*keys):
    return pd.Series(keys, dtype=object)


@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        (["Zürich", "Åre"], [unicodedata.normalize("NFD", name) for name in ("Zürich", "Åre")]),
        (np.float32([0.1, 123456792]), [0.1, 123456792]),
        (np.float16([0.1, 0.7]), pd.array([0.1, 0.7], "Float32")),
        (pd.Categorical(np.float32([0.1, 0.7])), [Decimal("0.10"), Decimal("0.7")]),
        (pd.cut([1, 15], [0, 10, 20]), pd.cut([1, 15], [0, 10, 20, np.inf])),
        (objects((1, "é"), (2, "b")), objects((1.0, "e\u0301"), (np.int8(2), "b"))),
        (objects(2**63 + 1, 2**70), objects(Decimal(2**63 + 1), 2.0**70)),
    ],
)
def test_keys_that_a_person_would_call_equal(own, theirs):
    queries, corpus = (pd.DataFrame({"key": keys, "x": 0.0}) for keys in (own, theirs))
    assert pairs(queries.dist.within(1, other=corpus, by="key")) == [(0, 0), (1, 1)]
    assert pairs(queries.dist.within(1, other=corpus, exclude="key")) == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    "two",
    [
        (2**127 + 2**70 + 1, 2**127 + 2**70 + 2),
        (10**400, 10**400 + 1),
        (Decimal("0.1000000000000000000001"), Decimal("0.1000000000000000000002")),
        (Decimal("0.1"), Decimal("0.1000000000000000000001")),
        ("a\0b", "a\0c"),
        ("x" * 10_000 + "a", "x" * 10_000 + "b"),
        (b"a", b"b"),
        (pd.Interval(0, 1, "left"), pd.Interval(0, 1, "right")),
    ],
    ids=range(8),
)
def test_keys_that_differ_stay_apart(two):
    df = pd.DataFrame({"key": objects(*two, *two), "x": [0, 1, 5, 7]})
    assert pairs(df.dist.within(99, by="key")) == [(0, 2), (1, 3)]
    assert {*pairs(df.dist.within(99, exclude="key"))} == {(0, 1), (0, 3), (1, 2), (2, 3)}


def test_text_against_bytes_is_refused():
    text, raw = (pd.DataFrame({"key": objects(key), "x": 0.0}) for key in ("a", b"a"))
    with pytest.raises(TypeError, match="text in one input and bytes"):
        text.dist.nearest(1, other=raw, by="key")


@pytest.mark.parametrize("features", [2, 20])
@settings(max_examples=12)
@given(
    data=st.data(),
    memory=st.sampled_from(["100kB", None]),
    is_self=st.booleans(),
    with_group=st.booleans(),
)
def test_windows_in_by(features, data, memory, is_self, with_group):
    rng, x = np.random.default_rng(0), normal(90, features)
    sex, age, day, ward = (rng.integers(0, high, 90) for high in (2, 30, 40, 3))
    keys = {"sex": sex, "age": age, "day": pd.to_datetime(day, unit="D"), "ward": ward}
    df = table(x).assign(**keys)
    by = {"age": 5, "day": "7D"} | ({"sex": 0} if with_group else {})
    allowed = (abs(age[:, None] - age) <= 5) & (abs(day[:, None] - day) <= 7)
    allowed &= (ward[:, None] != ward) & ((sex[:, None] == sex) | (not with_group))
    full = chosen(cdist(x, x), allowed, is_self)
    lazy = partitioned(df, data.draw(cuts(90)))
    options = {"memory": memory, "by": by, "exclude": "ward", "columns": list(table(x))}
    options |= {} if is_self else {"other": df}
    assert_nearest(lazy.dist.nearest(3, **options), full, 3)
    limit = features**0.5 * 1.3
    assert_within(lazy.dist.within(limit, **options), full, limit, is_self)


def test_windows_in_by_serve_clusters_and_an_index():
    rng, x = np.random.default_rng(0), normal(200, 2)
    age = rng.integers(0, 80, 200).astype(float)
    age[0] = np.nan
    df, close = table(x).assign(age=age), abs(age[:, None] - age) <= 4
    with pytest.warns(UserWarning, match="1 row.* missing key"):
        found = df.dist.clusters(0.5, by={"age": 4})
        corpus = df.dist.index(by={"age": 4})
        edges = corpus.nearest(x[1:], 2, by=age[1:])
    expected = connected_components((close & (cdist(x, x) <= 0.5))[1:, 1:])[1]
    assert found.tolist() == [-1, *expected]
    best = np.sort(chosen(cdist(x, x), close)[1:])[:, :2]
    np.testing.assert_allclose(edges.distances, best)


def test_verbs_of_whole_groups_refuse_windows():
    df = table(normal(30, 2)).assign(age=range(30))
    for call in (df.dist.outliers, lambda by: df.dist.silhouette([0, 1] * 15, by=by)):
        with pytest.raises(ValueError, match="takes no windows"):
            call(by={"age": 5})


def test_each_side_may_name_its_own_window():
    own, theirs = pd.DataFrame({"a": [0], "x": 0}), pd.DataFrame({"b": [1, 9], "x": 0})
    assert pairs(own.dist.within(1, other=theirs, exclude=({"a": 2}, {"b": 2}))) == [(0, 1)]
    with pytest.raises(ValueError, match="Give both the same"):
        own.dist.within(1, other=theirs, by=({"a": 2}, {"b": 3}))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.float32(np.arange(500) / 10), 0.1),
        (np.float32(np.arange(500) / 3), 1 / 3),
        (1.7e9 + np.arange(500) / 10, 0.1),
        (2**62 + np.arange(500), 1),
    ],
)
def test_the_edge_of_a_window_is_within_it(times, step, lazy):
    df = pd.DataFrame({"t": times, "x": np.arange(500)})
    df = dd.from_pandas(df, npartitions=3) if lazy else df
    assert (computed(df.dist.nearest(1, exclude={"t": step}))["distance"] == 2).all()
    assert pairs(df.dist.within(99, by={"t": step})) == [(n, n + 1) for n in range(499)]


@pytest.mark.parametrize("wrap", [lambda df: df, lambda df: dd.from_pandas(df, npartitions=2)])
def test_one_warning_names_keys_that_may_be_slips(wrap):
    queries = wrap(pd.DataFrame({"city": ["Oslo", "rome", None, "rome"], "x": 0.0}))
    corpus = wrap(pd.DataFrame({"city": ["Oslo", "Rome", "Rome ", "Bern"], "x": 0.0}))
    with pytest.warns(UserWarning) as warned:
        assert pairs(queries.dist.nearest(1, other=corpus, by="city")) == [(0, 0)]
    (message,) = (str(each.message) for each in warned)
    assert "1 row(s) with a missing key" in message
    assert "2 row(s) have a by= key that other lacks, such as 'rome'" in message
    assert "2 by= keys of other differ" in message and "'Rome '" in message


def test_a_large_k_in_small_groups():
    df = pd.DataFrame({"x": np.arange(20_000), "g": np.arange(20_000) // 5})
    assert len(df.dist.nearest(10**6, by="g")) == 80_000
    with pytest.raises(MemoryError, match="Lower k"):
        chunkdist.nearest(df[["x"]].to_numpy(), 10**8, by=df["g"].to_numpy())
