import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import normal
from scipy.stats import kendalltau

import chunkdist


@pytest.mark.parametrize("features", [5, 64, 1024, 17_000])
def test_values_and_p_values_with_ties_and_gaps(features):
    x = normal(4, features) + 0.02 * normal(1, features, 1)
    x[1:3] = np.round(x[1:3] * 2)
    x[2:, 2::7] = np.nan
    options = {"nan_policy": "omit", "p_values": True, "absolute": True, "min_periods": 3}
    edges = chunkdist.within(x, 0, "kendall", **options)
    pairs = zip(x[edges["i"]], x[edges["j"]])
    expected = [kendalltau(*pair, nan_policy="omit", method="asymptotic") for pair in pairs]
    assert len(edges) == 6
    assert_allclose(
        edges[["similarity", "p_value"]], [tuple(each) for each in expected], 1e-9, 1e-15
    )


def test_a_near_pair_keeps_its_digits():
    x = np.tile(np.arange(100_000.0), (3, 1))
    x[1, :2], x[2, 1] = [1, 0], 0
    pairs = 100_000 * 99_999 / 2
    found = chunkdist.pairwise(x[:1], "kendall_distance", other=x)
    assert_allclose(found[0], [0, 2 / pairs, -np.expm1(np.log1p(-1 / pairs) / 2)], rtol=1e-12)
