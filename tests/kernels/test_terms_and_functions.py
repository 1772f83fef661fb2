"""Metrics that users write: compiled terms, and functions of two rows."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, values
from scipy.spatial.distance import cdist

import chunkdist

X = normal(8, 3)


@pytest.mark.parametrize(
    ("sign", "term"),
    [
        ("&", lambda u, v: u & v),
        (r"\|", lambda u, v: (u > 0) | v),
        (r"\^", lambda u, v: u ^ v),
        (r"\^", lambda u, v: np.bitwise_xor(u - v, 1)),
        ("~", lambda u, v: ~u * v),
    ],
)
def test_bitwise_operators_are_refused_on_features(sign, term):
    with pytest.raises(TypeError, match=f"{sign} only on comparisons"):
        chunkdist.pairwise(np.array([[1, 2], [3, 4]]), chunkdist.Metric("bits", term))


def test_bitwise_operators_stay_for_comparisons():
    def term(u, v):
        return ((u > 0) ^ (v > 0)) | (~(u > 1) & (v < -1))

    got = chunkdist.pairwise(X, chunkdist.Metric("signs", term))
    assert_array_equal(got, term(X[:, None], X).sum(axis=2))


@pytest.mark.parametrize("value", [None, "1.5", 1j, [1.0, 2.0], np.zeros(0)], ids=repr)
def test_a_function_that_returns_no_number_is_refused(value):
    with pytest.raises(TypeError, match="one real number"):
        chunkdist.pairwise(X, lambda u, v: value)
    with pytest.raises(TypeError, match="one real number"):
        chunkdist.nearest(X, 1, lambda u, v: value)


@pytest.mark.parametrize("value", [1, True, np.True_, np.float32(1), np.array(1.0)], ids=repr)
def test_a_function_may_return_any_kind_of_number(value):
    assert chunkdist.condensed(X[:2], lambda u, v: value).tolist() == [1]


TERMS = [
    lambda u, v: np.log1p(np.abs(u - v)),
    lambda u, v: np.exp(-((u - v) ** 2)) + np.log(np.abs(u) + 1e-310),
    lambda u, v: np.where((u > v) & ~(v > 0), np.maximum(u, 0.3), np.sqrt(np.abs(v))) ** -1.7,
    lambda u, v: np.tanh(u) * np.sign(v) + np.clip(u, -1, 1) + 2.0**v + np.exp(700 * np.sin(v)) * 0,
    lambda u, v: np.logical_xor(u > 0, v > 0),
]


@pytest.mark.parametrize("reducer", [np.add, np.maximum])
@pytest.mark.parametrize("term", TERMS)
def test_a_compiled_term_equals_numpy(term, reducer):
    x = normal(45, 150)
    x[0, :3] = 0
    with np.errstate(all="ignore"):
        expected = reducer.reduce(term(x[:, None], x[None]) * 1.0, axis=2)
    metric = chunkdist.Metric("own", term, reducer=reducer)
    assert_allclose(values(chunkdist.pairwise(x, metric, chunks=20)), expected, rtol=1e-11)
    assert_allclose(
        chunkdist.paired(x, metric, other=x[::-1]), expected[:, ::-1].diagonal(), rtol=1e-11
    )


def test_a_term_sees_its_variables_as_they_are_at_the_call():
    settings, x = {"by": 2}, np.array([[0.0], [1]])
    metric = chunkdist.Metric("scaled", lambda u, v: settings["by"] * np.abs(u - v))
    before, fitted = chunkdist.pairwise(x, metric, chunks=1), chunkdist.fit(x, metric)
    settings["by"] = 3
    assert (before.compute()[0, 1], chunkdist.pairwise(x, metric)[0, 1]) == (2, 3)
    assert pickle.loads(pickle.dumps(fitted)).block(x, x)[0, 1] == 2


def test_an_own_metric_gets_weights_gaps_and_neighbours():
    soergel = chunkdist.Metric(
        "soergel",
        lambda u, v: (np.abs(u - v), np.maximum(u, v)),
        finish=np.divide,
        total="ratio",
        symmetric=True,
    )
    x = np.array([[1, 2, np.nan], [3, 2, 5], [1, 3, 1]])
    options = {"w": [2, 1, 1], "nan_policy": "omit"}
    assert_allclose(chunkdist.pairwise(x, soergel, **options)[0], [0, 4 / 8, 1 / 5])
    assert chunkdist.nearest(x, 1, soergel, **options).indices[0] == 2


@pytest.mark.parametrize(
    "term", [lambda u, v: max(u, v), lambda u, v: (u - v).sum(), lambda u, v: u[0]]
)
def test_a_term_that_is_not_elementwise_is_refused_at_the_call(term):
    with pytest.raises(TypeError, match="plain function"):
        chunkdist.pairwise(normal(4, 2), chunkdist.Metric("own", term), chunks=2)


@pytest.mark.parametrize("compile_it", [lambda f: f, numba.njit])
def test_a_function_of_two_rows(compile_it):
    def excess(u, v):
        return np.maximum(u - v, 0).sum() + len(u)

    x, metric = normal(9, 3), compile_it(excess)
    assert_array_equal(values(chunkdist.pairwise(x, metric, chunks=4)), cdist(x, x, excess))
    x[0, 1] = np.nan
    assert np.isnan(chunkdist.pairwise(x, metric)[0]).all()
    got = chunkdist.pairwise(x, metric, nan_policy="omit")
    assert got[0, 1] == excess(x[0, ::2], x[1, ::2])


def test_a_function_that_writes_to_its_arguments_harms_nothing():
    def careless(u, v):
        u -= v
        return np.abs(u).sum()

    x = normal(5, 2)
    assert_allclose(chunkdist.pairwise(x, careless), cdist(normal(5, 2), x, "cityblock"))
