"""The numerical promises, against an extended-precision oracle."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import ORACLES, assert_true_values
from samples import NAMES, normal, suited
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.metrics import REGISTRY
from chunkdist.runtime import sizes

OMITTING = [name for name in NAMES if REGISTRY[name].family.gaps != "propagate"]
WEIGHTED = [name for name in NAMES if "w" in REGISTRY[name].family.parameters]


def hard_inputs(rows, features, dtype):
    base, info = normal(rows, features), np.finfo(dtype)
    fine = 300 * info.eps
    near = base.copy()
    near[1::2] = near[::2] * (1 + fine * normal(rows // 2, features, 1))
    near[2] = near[5]
    yield "ordinary", base
    yield "offset", base + 0.001 / info.eps**0.75
    yield "near pairs and duplicates", near
    yield "tight clusters", base * info.eps**0.5 + normal(rows, features, 2)[np.arange(rows) % 3]
    yield "huge", base * (float(info.max) / 1e3)
    yield "tiny", base * float(info.tiny) * 1e3
    yield "unlike columns", base * np.geomspace(1e-18, 1e18, features)
    yield "unlike rows", base * np.geomspace(1e-18, 1e18, rows)[:, None]
    yield "small counts", np.round(base).clip(0) * (np.arange(rows) != 3)[:, None]


def test_every_metric_has_an_oracle():
    assert set(NAMES) == set(ORACLES)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", [name for name in NAMES if name != "mahalanobis"])
def test_hard_inputs(name, dtype):
    for features in (3, 19):
        for case, x in hard_inputs(8, features, dtype):
            x = suited(x, name).astype(dtype)
            got = chunkdist.pairwise(x, name)
            assert got.dtype == dtype, case
            assert_true_values(got, x, name)
            rolled = chunkdist.paired(x, name, other=np.roll(x, -1, axis=0))
            if not REGISTRY[name].family.statistics:
                assert_allclose(rolled[:-1], got.diagonal(1), rtol=2e-4, atol=2e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_mahalanobis_on_hard_inputs(dtype):
    for case, x in hard_inputs(16, 3, dtype):
        if case not in ("tight clusters", "unlike rows"):  # Those are nearly singular.
            x = x.astype(dtype)
            assert_true_values(chunkdist.pairwise(x, "mahalanobis"), x, "mahalanobis")


@pytest.mark.parametrize("p", [1, 1.5, 2.5, 3, 3.2, 40, 1000.5, np.inf])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_minkowski_orders(p, dtype):
    w = np.array([0, 0.5, 1, 7, 1e-3])
    for _, x in hard_inputs(6, 5, dtype):
        x = x.astype(dtype)
        assert_true_values(chunkdist.pairwise(x, "minkowski", p=p, w=w), x, "minkowski", p=p, w=w)


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("name", WEIGHTED)
def test_weights(name, nan_policy):
    x = np.round(normal(9, 15) * 2) + 0.25 * (name not in ("hamming", "jaccard", "yule"))
    x[2, 1] = x[4, 3] = x[4, 0] = np.nan
    options = {"w": np.arange(15) % 4 * 0.7, "nan_policy": nan_policy}
    assert_true_values(chunkdist.pairwise(x, name, **options), x, name, **options)


@pytest.mark.parametrize("name", OMITTING)
def test_omitting_gaps(name):
    for case, x in hard_inputs(8, 14, "float64"):
        x = suited(x, name).copy()
        x[np.random.default_rng(0).random(x.shape) < 0.25] = np.nan
        x[6], x[0, 0] = np.nan, np.inf
        if case == "ordinary":
            x[1, 2], x[2:, 2] = 1e15, np.nan  # A value that every pair ignores.
        got = chunkdist.pairwise(x, name, nan_policy="omit")
        assert_true_values(got, x, name, nan_policy="omit")


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("name", [name for name in NAMES if not REGISTRY[name].family.whole_rows])
def test_rows_in_panels(name, nan_policy, monkeypatch):
    monkeypatch.setattr(sizes, "PANEL", 20)
    for case, x in hard_inputs(6, 150, "float64"):
        if case in ("offset", "near pairs and duplicates", "huge", "tiny", "small counts"):
            x[0, :70], x[4, 100] = np.nan, np.nan
            got = chunkdist.pairwise(x, name, nan_policy=nan_policy, memory="20kB")
            assert_true_values(got, x, name, nan_policy=nan_policy)


@pytest.mark.parametrize("name", ["euclidean", "cityblock", "cosine", "pearson", "spearman"])
def test_long_float32_rows_of_equal_magnitudes(name):
    x = (np.sign(normal(5, 70_000)) * 0.1 + 3).astype("float32")
    x[1, 100:] = x[0, 100:]
    scipy_name = {"pearson": "correlation", "spearman": "correlation"}.get(name, name)
    expected = cdist(x.astype(float), x.astype(float), scipy_name)
    expected = 1 - expected if REGISTRY[name].similarity else expected
    for data in (x, da.from_array(x, (2, 9000))):
        assert_allclose(chunkdist.pairwise(data, name), expected, rtol=1e-4, atol=1e-6)


@given(
    rows=st.integers(1, 60),
    columns=st.sampled_from([1, 2, 7, 33, 257, 530]),
    features=st.sampled_from([2, 13, 134, 135, 300]),
    name=st.sampled_from(["euclidean", "cosine", "cityblock"]),
    dtypes=st.sampled_from([("f8", "f8"), ("f4", "f4"), ("f8", "f4")]),
)
def test_near_pairs_are_found_anywhere_in_a_tile(rows, columns, features, name, dtypes):
    rng = np.random.default_rng(rows)
    y = rng.standard_normal((columns, features)).astype(dtypes[0])
    twins = rng.integers(0, columns, rows)
    x = y[twins] + (1e-5 * rng.standard_normal((rows, features))).astype(y.dtype)
    x[::3] = y[twins[::3]]
    got = chunkdist.pairwise(x, name, other=y, dtype=dtypes[1])
    expected = cdist(x.astype(float), y.astype(float), name)
    relative, absolute = (1e-10, 1e-13) if dtypes[1] == "f8" else (1e-4, 1e-6)
    assert_allclose(got, expected, rtol=relative, atol=absolute * (name == "cosine"))
    assert not got[np.arange(0, rows, 3), twins[::3]].any()


@pytest.mark.parametrize("features", [2, 150])
def test_jensenshannon_around_the_repair_threshold(features):
    spreads = np.geomspace(1e-4, 1, 10)[:, None]
    x = np.exp(normal(1, features) + spreads * normal(10, features, 1))
    assert_true_values(chunkdist.pairwise(x, "jensenshannon"), x, "jensenshannon")


@pytest.mark.parametrize("name", ["canberra", "braycurtis"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sums_of_the_largest_numbers(name, dtype):
    x = np.array([[0.9, -0.8, 0], [0.7, 0.9, 0.6], [1e-30, 0, 0.9], [0, 1e-20, 0]], dtype)
    x *= np.finfo(dtype).max
    for w in (None, np.array([0, 1, 0.5])):
        assert_true_values(chunkdist.pairwise(x, name, w=w), x, name, w=w)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("spread", [1e-1, 3e-2, 1e-2, 1e-3, 1e-5])
def test_clusters_around_the_repair_threshold(spread, dtype):
    x = (normal(900, 130) * spread + 7 * np.sign(normal(4, 130, 1))[np.arange(900) % 4]).astype(
        dtype
    )
    expected = cdist(x.astype(float), x.astype(float), "sqeuclidean")
    rtol = 1e-4 if dtype == "float32" else 1e-10
    assert_allclose(chunkdist.pairwise(x, "sqeuclidean"), expected, rtol=rtol)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("russellrao", "dot")])
def test_identical_rows_and_symmetry_across_tiles(name):
    x = suited(normal(800, 21) * 5 + 11, name)
    x[797] = x[2]
    got = np.asarray(chunkdist.pairwise(x, name, chunks=450))
    assert_array_equal(got, got.T)
    assert {*got.diagonal(), got[2, 797]} == {float(REGISTRY[name].similarity)}


def test_haversine_at_a_metre_a_pole_the_date_line_and_the_antipodes():
    places = [[48.85, 2.35], [48.850009, 2.35], [-48.85, -177.650001], [90, 10], [90, -70],
              [89.9999999, 5], [10, 179.9999999], [10, -179.9999999],
              [10, 180.0000003]]  # fmt: skip
    assert_true_values(chunkdist.pairwise(np.array(places), "haversine"), places, "haversine")


@pytest.mark.parametrize("name", ["canberra", "braycurtis", "cosine", "correlation", "gower"])
def test_the_largest_floats(name):
    x = np.array([[1.7, 1.5, -0.3], [1.2, 1.6, 0.9], [0.1, 1.1, 1.7]]) * 1e308
    assert_true_values(chunkdist.pairwise(x, name), x, name)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "int64", "uint64", "float16"])
def test_small_types_do_not_wrap(dtype):
    x = np.array([[0, 120], [100, 1]]).astype(dtype)
    got = chunkdist.pairwise(x, "sqeuclidean")
    assert got.dtype == np.float64
    assert got[0, 1] == ((x[0].astype(float) - x[1]) ** 2).sum()


def test_whole_numbers_give_whole_squares():
    x = np.random.default_rng(0).integers(0, 17, (500, 64))
    assert_array_equal(chunkdist.pairwise(x, "sqeuclidean"), cdist(x, x, "sqeuclidean"))
