"""A scikit-learn transformer on chunkdist's exact neighbours."""

from typing import Any, Self

import pandas as pd
import scipy.sparse

from chunkdist import verbs
from chunkdist.extras import require
from chunkdist.metrics import lookup

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn rows into a sparse graph of their distances to the nearest training rows.

    It stands in for ``KNeighborsTransformer`` and ``RadiusNeighborsTransformer``, ahead of an
    estimator with ``metric="precomputed"``. A metric's statistics are learnt in `fit` alone.

    Parameters
    ----------
    n_neighbors : int
        As in scikit-learn, one more is stored, since a training row is its own nearest.
    radius : float, optional
        Keep the training rows within this distance instead.
    metric : str, callable or Metric
        Any distance of chunkdist's.
    metric_params : dict, optional
        Keywords for `chunkdist.fit`, such as ``p``, ``w`` or ``robust``.

    Examples
    --------
    >>> from chunkdist.sklearn import NeighborsTransformer
    >>> NeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]]).transform([[4]]).toarray()
    array([[0., 3., 1.]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        radius: float | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.metric_params = metric_params

    def _validate(self, X: Any, reset: bool) -> Any:
        if isinstance(X, pd.DataFrame):  # Its column types and names matter to the metric.
            X = validate_data(self, X, reset=reset, skip_check_array=True)
            return X.copy() if reset else X
        finite = "allow-nan" if self._gaps["nan_policy"] != "raise" else True
        return validate_data(self, X, reset=reset, ensure_all_finite=finite, copy=reset)

    @property
    def _gaps(self) -> dict[str, Any]:
        """As in scikit-learn, missing values are refused unless the metric can skip them."""
        given = self.metric_params or {}
        default = "omit" if lookup(self.metric).gaps == "omit" else "raise"
        return {
            "nan_policy": given.get("nan_policy", default),
            "min_periods": given.get("min_periods"),
        }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the training rows, and learn the metric's statistics from them."""
        self._training = self._validate(X, reset=True)
        self.metric_ = verbs.fit(
            self._training, self.metric, **self._gaps | (self.metric_params or {})
        )
        self.n_samples_fit_ = self._n_features_out = len(self._training)
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """The distances from each row of `X` to its neighbours among the training rows."""
        check_is_fitted(self)
        options = self._gaps
        options |= (
            {"k": self.n_neighbors + 1} if self.radius is None else {"threshold": self.radius}
        )
        return verbs.graph(
            self._validate(X, reset=False), self.metric_, other=self._training, **options
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._gaps["nan_policy"] != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
