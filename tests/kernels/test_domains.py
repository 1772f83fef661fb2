"""The values and weights that built-in metrics take, at their edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import normal, table
from scipy.spatial.distance import cdist, pdist

import chunkdist

X = normal(12, 3)


def test_a_weight_that_is_negative_by_rounding_is_zero():
    w = np.cos(np.radians(np.array([-90, 0, 60, 90], "float32")))
    assert (w[[0, 3]] < 0).all()
    x = normal(5, 4) * [1e9, 1, 1, 1e9]
    assert_allclose(chunkdist.condensed(x, w=w), pdist(x[:, 1:3], w=w[1:3]))
    for negative in ([-1e-4, 1, 1, 1], [-1, 1e9, 1, 1]):
        with pytest.raises(ValueError, match="negative"):
            chunkdist.condensed(x, w=negative)


def test_tanimoto_is_one_minus_jaccard_and_not_rogers_and_tanimoto():
    bits = normal(9, 30) > 0.5
    assert_allclose(chunkdist.pairwise(bits, "tanimoto"), 1 - cdist(bits, bits, "jaccard"))
    with pytest.raises(ValueError, match="Did you mean 'tanimoto'"):
        chunkdist.pairwise(bits, "tanimotto")


@pytest.mark.parametrize(("name", "value"), [("hellinger", -1), ("aitchison", 0)])
def test_compositions_refuse_values_that_are_no_shares(name, value):
    df = table(np.abs(X))
    df.iloc[5, 1] = value
    with pytest.raises(ValueError, match="column 'f1', row 'row 00005'"):
        df.dist.pairwise(name)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis", "gower"])
def test_a_spread_too_small_to_divide_by(name):
    with pytest.raises(ValueError, match="Rescale"):
        chunkdist.condensed(X * 1e-310, name)
