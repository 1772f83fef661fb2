"""The scikit-learn transformer."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import squareform
from sklearn.utils.estimator_checks import parametrize_with_checks

from chunkdist.sklearn import NeighborsTransformer


def test_the_transformer_sees_column_types():
    df = pd.DataFrame({"kind": pd.Categorical([1, 2, 9, 1]), "text": list("abaa")})
    graph = NeighborsTransformer(n_neighbors=3, metric="gower").fit_transform(df)
    assert_allclose(graph.toarray(), squareform([1, 0.5, 0, 1, 1, 0.5]))
    with pytest.raises(TypeError, match="text"):
        NeighborsTransformer().fit(df)


@parametrize_with_checks([NeighborsTransformer(), NeighborsTransformer(radius=1.0)])
def test_estimator_checks(estimator, check):
    check(estimator)
