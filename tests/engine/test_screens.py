"""No screen drops a true neighbour, on data made to defeat its bounds."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, values
from scipy.spatial.distance import cdist
from searches import assert_nearest, chosen, reach_the_screens

import chunkdist
from chunkdist.engine import screens
from chunkdist.engine.screens import directions, products, tree
from chunkdist.loops.screen import byte_products, code_types

few = settings(max_examples=max(1, settings().max_examples // 4))
seeds = st.integers(0, 2**32 - 1)


@contextmanager
def screened(is_flat=False):
    """Let small inputs reach the screens. It gives the names of those that then run."""
    ran, sweep = set(), products._sweep

    def noted_sweep(level, *rest):
        ran.add(level.dtype.name if level.directions is None else "directions")
        return sweep(level, *rest)

    def note(patch, holder, name, word):
        function = getattr(holder, name)
        patch.setattr(holder, name, lambda *a: ran.add(word) or function(*a))

    with pytest.MonkeyPatch.context() as patch:
        reach_the_screens(patch, is_flat)
        patch.setattr(directions, "LEAST_TERMS", 0)
        patch.setattr(products, "_sweep", noted_sweep)
        note(patch, screens.TreeScreen, "tiles", "tree")
        note(patch, screens.FlatScreen, "tiles", "flat")
        note(patch, tree, "search", "one by one")
        yield ran


def far_groups(x, random):
    centres = random.standard_normal((3, x.shape[1]))
    return x * 10 ** random.uniform(-9, -1) + centres[random.integers(3, size=len(x))]


def one_loud_feature(x, random):
    x[:, 0] = np.round(x[:, 0]) * 10 ** random.uniform(2, 9)
    return x


def unlike_norms(x, random):
    return x * 10 ** random.uniform(-8, 8, (len(x), 1))


def an_offset(x, random):
    return x + 10 ** random.uniform(3, 12)


def ties(x, random):
    return np.round(x * 0.7) + 0.5


def duplicates(x, random):
    return x[np.minimum(random.geometric(0.1, len(x)), len(x) - 1)]


def a_thin_shell(x, random):
    """All are as far from the first rows as each other, but for less than any code can hold."""
    x *= (1 + 1e-8 * random.random((len(x), 1))) / np.linalg.norm(x, axis=1, keepdims=True)
    x[:8] *= 1e-9
    return x + 0.1


def roundings_that_add_up(x, random):
    """One feature sets the codes' step, and each of the others is almost half a step off."""
    steps = byte_products().largest if byte_products() else 127
    x = np.round(x * 0.6) + random.choice([-0.499, 0.499], (len(x), 1))
    x[: 2 * len(x) // 3 : 2] = 0.001 * random.standard_normal(x[: 2 * len(x) // 3 : 2].shape)
    x[:, 0] = steps * random.choice([-1, 0, 1], len(x))
    return x


def rare_directions(x, random):
    """Few rows use the later features, which a sample would take for constant."""
    x[:, 2:] *= (random.random((len(x), 1)) < 0.03) * 10 ** random.uniform(-3, 3)
    return x


def equal_magnitudes(x, random):
    """Rows lie along one line, so that the products of their codes are the greatest possible."""
    return np.sign(x[0]) * random.standard_normal((len(x), 1)) + 1e-3 * x


TRAPS = [
    far_groups, one_loud_feature, unlike_norms, an_offset, ties, duplicates, a_thin_shell,
    roundings_that_add_up, rare_directions,
]  # fmt: skip


def trap_of(trap, rows, features, seed):
    return trap(normal(rows, features, seed), np.random.default_rng([seed, 1]))


def assert_nothing_lost(data, x, name, matrix, slack=0.0, sign=1, **options):
    """`matrix` holds scores, least for the closest. Rounding may move one by `slack`, or 1e-10."""
    slack = slack + (2e-7 if x.dtype == np.float32 else 1e-10) * np.abs(matrix)
    low, high = matrix - slack, matrix + slack
    queries = data.draw(st.sampled_from([None, 8, len(x) // 2]), label="queries")
    options |= data.draw(st.sampled_from([{}, {}, {}, {"chunks": len(x) // 2}]), label="plan")
    if queries:
        x, options["other"] = x[:queries], x[queries:]
        matrix, low, high = (each[:queries, queries:] for each in (matrix, low, high))
    is_pair = np.ones(matrix.shape, bool) if queries else ~np.eye(len(x), dtype=bool)

    k = data.draw(st.sampled_from([1, 3, 12]), label="k")
    found, indices = map(values, chunkdist.nearest(x, k, name, **options))
    is_found, rows = np.zeros(matrix.shape, bool), np.arange(len(x))[:, None]
    is_found[rows, indices] = True
    assert (indices >= 0).all()
    assert ((is_found & is_pair).sum(axis=1) == k).all()
    assert ((low[rows, indices] <= sign * found) & (sign * found <= high[rows, indices])).all()
    assert not (is_pair & ~is_found & (high < sign * found[:, -1:])).any()

    # The threshold lies just beyond a pair, so that a bound has no room to be too tight.
    is_pair = is_pair if queries else np.triu(is_pair)
    share = data.draw(st.sampled_from([0.002, 0.02, 0.3]), label="share")
    threshold = np.quantile(high[is_pair], share, method="lower")
    edges = values(chunkdist.within(x, sign * threshold, name, **options)[["i", "j"]])
    is_found[:] = False
    is_found[*edges.T] = True
    assert is_found.sum() == len(edges)
    assert not (is_pair & ~is_found & (high <= threshold)).any()
    assert not (is_found & ~(is_pair & (low <= threshold))).any()


@pytest.mark.parametrize("trap", TRAPS)
@few
@given(st.data(), seeds, st.sampled_from([4, 17, 70]), st.sampled_from([0, 0, -900, -70, 60, 900]))
def test_products_of_codes_at_any_scale(trap, data, seed, features, exponent):
    x, scale = trap_of(trap, 200, features, seed), 2.0**exponent
    with screened() as ran:
        assert_nothing_lost(data, x * scale, "euclidean", cdist(x, x) * scale)
    assert ran & {"int8", "float32"}


@pytest.mark.parametrize("trap", [*TRAPS, equal_magnitudes])
@few
@given(st.data(), seeds, st.sampled_from([5, 70, 1100]), st.sampled_from(["euclidean", "dot"]))
def test_the_codes_that_come_after_bytes(trap, data, seed, features, name):
    x = trap_of(trap, 120, features, seed)
    norms = np.linalg.norm(x, axis=1)
    with screened() as ran, pytest.MonkeyPatch.context() as patch:
        patch.setattr(screens.Job, "bytes_pay", False)
        if name == "dot":
            assert_nothing_lost(data, x, name, -(x @ x.T), 1e-13 * np.outer(norms, norms), -1)
        else:
            assert_nothing_lost(data, x, name, cdist(x, x))
    assert code_types()[-2].name in ran


@pytest.mark.parametrize("trap", TRAPS)
@few
@given(st.data(), seeds, st.sampled_from([4, 70]), st.sampled_from([0, 0, -900, -70, 60, 900]))
def test_groups_of_queries_at_any_scale(trap, data, seed, features, exponent):
    x, scale = trap_of(trap, 200, features, seed), 2.0**exponent
    name = data.draw(st.sampled_from(["euclidean", *["cityblock", "chebyshev"] * (features < 20)]))
    with screened(is_flat=True) as ran:
        assert_nothing_lost(data, x * scale, name, cdist(x, x, name) * scale)
    assert "flat" in ran


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize(
    ("spread", "is_served"), [(1, True), (1e-9, False), (1e15, False), (1e200, False)]
)
def test_queries_that_single_precision_cannot_serve_walk_alone(is_flat, spread, is_served):
    x = normal(400, 3)
    x[:100] = 3 + spread * x[:100]
    matrix = np.hypot.reduce(x[:, None] - x, axis=2)
    with screened(is_flat) as ran:
        edges = chunkdist.nearest(pd.DataFrame(x), 5)
    assert_nearest(edges, chosen(matrix, is_self=True), 5)
    assert ("one by one" not in ran) == is_served


@pytest.mark.parametrize("is_flat", [False, True])
def test_more_ties_than_a_group_has_room_for(is_flat):
    angles = np.random.default_rng(0).random(3000) * 2 * np.pi
    ring, middle = np.c_[np.cos(angles), np.sin(angles)], np.zeros((200, 2))
    middle[:, 0] = np.arange(200) * 1e-12
    with screened(is_flat) as ran:
        found, _ = chunkdist.nearest(middle, 2, other=ring)
    assert_allclose(found, np.sort(cdist(middle, ring))[:, :2], rtol=1e-15)
    assert "one by one" in ran


@given(st.data(), st.sampled_from(TRAPS), seeds, st.sampled_from([3, 20]), st.booleans())
def test_weights_and_single_precision(data, trap, seed, features, is_single):
    x = trap_of(trap, 150, features, seed).astype("float32" if is_single else "float64")
    w = np.random.default_rng(seed).permutation(np.r_[0, np.geomspace(1e-6, 1e6, features - 1)])
    matrix = cdist(x.astype(float), x.astype(float), "sqeuclidean", w=w)
    with screened(data.draw(st.booleans())) as ran:
        assert_nothing_lost(data, x, "sqeuclidean", matrix, w=w)
    assert ran


@pytest.mark.parametrize("name", ["cosine", "correlation", "cosine_similarity"])
@few
@given(st.data(), st.sampled_from(TRAPS), seeds, st.sampled_from([3, 40]))
def test_angles(name, data, trap, seed, features):
    x = trap_of(trap, 150, features, seed)
    x[np.ptp(x, axis=1) == 0, 0] += 1
    rows = x - x[:, :1] if name == "correlation" else x  # Exact, so an offset costs no digits.
    is_similarity = name == "cosine_similarity"
    matrix = cdist(rows, rows, name.removesuffix("_similarity")) - is_similarity
    with screened(data.draw(st.booleans())) as ran:
        assert_nothing_lost(data, x, name, matrix, 1e-13, -1 if is_similarity else 1)
    assert ran


@given(st.data(), st.sampled_from(TRAPS), seeds, st.sampled_from([3, 14]))
def test_whitening(data, trap, seed, features):
    x = trap_of(trap, 120, features, seed)
    root = np.linalg.qr(normal(features, features, seed + 1))[0] * np.geomspace(1, 30, features)
    matrix = np.linalg.norm((x[:, None] - x) @ root, axis=2)
    with screened(data.draw(st.booleans())) as ran:
        assert_nothing_lost(data, x, "mahalanobis", matrix, VI=root @ root.T)
    assert ran


@given(
    st.data(),
    st.sampled_from([unlike_norms] * 3 + TRAPS),
    seeds,
    st.sampled_from([2, 33]),
    st.sampled_from([0, -300, 300]),
    st.booleans(),
)
def test_dot_products(data, trap, seed, features, exponent, are_opposed):
    x, scale = trap_of(trap, 150, features, seed), 2.0**exponent
    if are_opposed:  # Then even a query's best product is negative.
        x = np.abs(x) * np.where(np.arange(150) < 8, -1, 1)[:, None]
    norms = np.linalg.norm(x, axis=1) * scale
    with screened() as ran:
        matrix, slack = -(x @ x.T) * scale**2, 1e-13 * np.outer(norms, norms)
        assert_nothing_lost(data, x * scale, "dot", matrix, slack, -1)
    assert ran & {"int8", "float32"}


@pytest.mark.parametrize(("spread", "level"), [(1e-2, code_types()[-2].name), (1e-7, "float64")])
@few
@given(st.data(), seeds, st.booleans())
def test_stepping_down_to_finer_codes(spread, level, data, seed, comes_late):
    x = normal(600, 24, seed) * spread + normal(2, 24, seed + 1)[np.arange(600) % 2]
    if comes_late:  # Coarse codes then do for the first columns.
        x[8:200] = normal(192, 24, seed + 2)
    with screened() as ran:
        assert_nothing_lost(data, x, "euclidean", cdist(x, x))
        indices = chunkdist.nearest(x, 2).indices
    assert_array_equal(indices, np.argsort(cdist(x, x))[:, 1:3])
    assert level in ran


@few
@given(seeds, st.sampled_from([0, -400, 400]), st.booleans(), st.booleans())
def test_principal_directions(seed, exponent, is_weighted, has_a_crowd):
    """Pairs on either side of the threshold, along the leading directions and across them."""
    random, scale = np.random.default_rng(seed), 2.0**exponent
    basis = np.linalg.qr(random.standard_normal((160, 160)))[0]
    x = random.standard_normal((1000, 12)) @ basis[:12] + 1e-4 * random.standard_normal((1000, 160))
    if has_a_crowd:  # These look alike in every leading direction.
        x[-12:] = x[-1] + basis[-12:] * 0.1 / 2**0.5 * random.uniform(0.9, 1.1, (12, 1))
    gaps = np.r_[random.standard_normal((60, 12)) @ basis[:12], basis[12:32]]
    lengths = 0.1 * (1 + 1e-8 * np.resize([-1, 1], (80, 1)))
    x[500:580] = x[:80] + gaps * lengths / np.linalg.norm(gaps, axis=1, keepdims=True)
    w = random.uniform(0.01, 100, 160) if is_weighted else None
    x = x if w is None else x / np.sqrt(w)
    matrix = cdist(x, x, w=w)
    expected = np.argwhere(np.triu(matrix <= 0.1, 1))
    assert len(expected) >= 40
    with screened() as ran, pytest.MonkeyPatch.context() as patch:
        patch.setattr(directions, "PROJECTION_COST", 0)
        edges = chunkdist.within(x * scale, 0.1 * scale, w=w).sort_values(["i", "j"])
    assert "directions" in ran
    assert_array_equal(edges[["i", "j"]], expected)
    assert_allclose(edges["distance"] / scale, matrix[*expected.T], rtol=1e-10)


@pytest.mark.parametrize("trap", TRAPS)
@few
@given(
    st.data(),
    seeds,
    st.integers(1, 3),
    st.sampled_from([1, 2, 3.5, np.inf]),
    st.sampled_from([0, 0, -900, 900]),
)
def test_the_tree_at_any_scale(trap, data, seed, features, p, exponent):
    x, scale = trap_of(trap, 200, features, seed), 2.0**exponent
    with screened() as ran:
        matrix = cdist(x, x, "minkowski", p=p) * scale
        assert_nothing_lost(data, x * scale, "minkowski", matrix, p=p)
    assert "tree" in ran


@given(seeds, st.sampled_from([2, 20]), st.integers(1, 9), st.sampled_from([ties, duplicates]))
def test_exact_ties_go_by_position_and_reach_the_threshold(seed, features, k, trap):
    x = np.round(2 * trap_of(trap, 150, features, seed))
    matrix = cdist(x, x) + np.diag(np.full(150, np.inf))
    threshold = np.quantile(matrix, k / 100, method="lower")
    with screened(is_flat=seed % 2) as ran:
        indices, edges = chunkdist.nearest(x, k).indices, chunkdist.within(x, threshold)
    assert ran
    assert_array_equal(indices, np.argsort(matrix, kind="stable")[:, :k])
    expected = np.argwhere(np.triu(matrix <= threshold))
    assert_array_equal(edges.sort_values(["i", "j"])[["i", "j"]], expected)


@given(st.data(), seeds, st.sampled_from([1e-7, 1e-3, 1, 40]))
def test_the_poles_and_the_date_line(data, seed, degrees):
    random = np.random.default_rng(seed)
    near, anywhere = degrees * random.random((2, 60)), random.uniform(-360, 360, 60)
    side = random.choice([-1, 1], 60)
    near[:, :4] = 0
    x = random.permutation(
        np.r_[np.c_[side * (90 - near[0]), anywhere], np.c_[near[0], side * (180 - near[1])]]
    )
    latitude, longitude = np.radians(x).T
    points = np.c_[np.cos(longitude), np.sin(longitude)] * np.cos(latitude)[:, None]
    points = np.c_[points, np.sin(latitude)]
    matrix = 2 * 6371.0088 * np.arctan2(cdist(points, points), cdist(points, -points))
    with screened() as ran:
        assert_nothing_lost(data, x, "haversine", matrix, 2e-11)
    assert "tree" in ran
