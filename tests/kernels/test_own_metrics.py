"""A user's own term or function: its declarations, and what later changes do to it."""

import dataclasses
import sys
import types

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, table, values
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import chunkdist

X = normal(60, 3)
SCALE = [1.0]


def scaled_gap(u, v):
    return SCALE[0] * abs(u - v).sum()


def test_a_function_may_be_a_similarity():
    overlap = chunkdist.Metric("overlap", function=np.dot, similarity=True, symmetric=True)
    products = np.where(np.eye(60), -np.inf, X @ X.T)
    assert_array_equal(chunkdist.nearest(X, 1, overlap).indices[:, 0], products.argmax(axis=1))
    assert "similarity" in chunkdist.within(X, 3, overlap)


@pytest.mark.parametrize(
    ("verb", "own_pairs"),
    [
        (chunkdist.pairwise, 60),
        (chunkdist.condensed, 60),
        (lambda x, metric: chunkdist.nearest(x, 2, metric), 0),
        (lambda x, metric: chunkdist.within(x, 1, metric), 0),
    ],
)
def test_a_symmetric_function_is_called_once_for_each_pair(verb, own_pairs):
    calls = []

    def gap(u, v):
        calls.append(1)
        return abs(u - v).sum()

    found = verb(X, chunkdist.Metric("gap", function=gap, symmetric=True))
    assert_allclose(np.asarray(found), np.asarray(verb(X, "cityblock")))
    assert len(calls) == 60 * 59 // 2 + own_pairs


def test_a_metric_is_a_term_or_a_function():
    for given in ({}, {"term": max, "function": max}, {"function": max, "finish": np.sqrt}):
        with pytest.raises(TypeError, match="function="):
            chunkdist.Metric("m", **given)


@pytest.mark.parametrize("options", [{}, {"chunks": 7}, {"by": np.zeros(60)}])
@pytest.mark.parametrize(
    ("metric", "is_directed"),
    [
        (chunkdist.Metric("above", lambda u, v: np.maximum(u - v, 0)), True),
        (lambda u, v: np.maximum(u - v, 0).sum(), True),
        (chunkdist.Metric("gap", lambda u, v: abs(u - v), symmetric=False), True),
        (chunkdist.Metric("gap", lambda u, v: abs(u - v)), False),
    ],
)
def test_within_lists_each_direction_of_an_asymmetric_metric(metric, is_directed, options):
    is_close = (chunkdist.pairwise(X, metric) <= 1) & ~np.eye(60, dtype=bool)
    edges = computed(chunkdist.within(X, 1, metric, **options))
    expected = np.argwhere(is_close if is_directed else np.triu(is_close))
    assert sorted(edges[["i", "j"]].to_numpy().tolist()) == expected.tolist()


@pytest.mark.parametrize("wrap", [np.asarray, csr_array, lambda x: pd.DataFrame(x, copy=False)])
def test_a_lazy_result_is_of_the_data_at_the_call(wrap):
    x = X.copy()
    data = wrap(x)
    own = chunkdist.pairwise(data, "cityblock", chunks=20)
    theirs = chunkdist.nearest(da.from_array(X[:5]), 1, "cityblock", other=data)
    (data.data if isinstance(data, csr_array) else x)[...] += 10
    assert_allclose(values(own), cdist(X, X, "cityblock"))
    assert not theirs.distances.compute().any()


def test_a_lazy_result_is_of_the_functions_at_the_call(monkeypatch):
    factor, settings = 1, types.SimpleNamespace(factor=1)
    metrics = [
        scaled_gap,
        lambda u, v: factor * scaled_gap(u, v),
        lambda u, v: settings.factor * abs(u - v).sum(),
        chunkdist.Metric("m", lambda u, v: abs(u - v), finish=lambda total: total * factor),
    ]
    lazy = [chunkdist.pairwise(X[:9], metric, chunks=5) for metric in metrics]
    fitted = [chunkdist.fit(X, metric) for metric in metrics]
    factor = settings.factor = 2
    monkeypatch.setitem(globals(), "SCALE", [2.0])
    for found in [*lazy, *(chunkdist.pairwise(X[:9], metric) for metric in fitted)]:
        assert_allclose(values(found), cdist(X[:9], X[:9], "cityblock"))


@dataclasses.dataclass(slots=True)
class Slotted:
    tolerance: float = 0.001


class Plain:
    def __init__(self):
        self.tolerance, self.itself = 0.001, self


@pytest.mark.parametrize("holder", ["instance", "slots", "class", "module", "namespace"])
def test_a_changed_setting_is_another_job(tmp_path, monkeypatch, holder):
    settings = {
        "instance": Plain(),
        "slots": Slotted(),
        "class": type("Settings", (), {"tolerance": 0.001}),
        "module": types.ModuleType("settings"),
        "namespace": types.SimpleNamespace(),
    }[holder]
    monkeypatch.setitem(sys.modules, "settings", settings)
    settings.tolerance = 0.001

    def metric(u, v):  # No pair is so close, so only the setting itself shows the change.
        return max(abs(u - v).max(), settings.tolerance)

    for _ in range(2):
        chunkdist.nearest(X, 1, metric, out=tmp_path / "n.parquet")
    settings.tolerance = 0.002
    with pytest.raises(FileExistsError):
        chunkdist.nearest(X, 1, metric, out=tmp_path / "n.parquet")


def test_the_name_of_a_function_on_partitions_changes_nothing():
    def barrier_shuffle(part):
        return part * 2

    df = dd.from_pandas(table(X).reset_index(drop=True), npartitions=3)
    doubled = df.map_partitions(barrier_shuffle)
    assert_allclose(values(doubled.dist.paired("cityblock", other=doubled + 1)), 3)
