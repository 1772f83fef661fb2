"""A scikit-learn transformer on chunkdist's exact neighbours."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from chunkdist.containers.streams import from_arrow
from chunkdist.containers.types import Data
from chunkdist.extras import require
from chunkdist.metrics import MetricLike, lookup
from chunkdist.rows.records import Records
from chunkdist.verbs.fit import fit
from chunkdist.verbs.graph import as_graph
from chunkdist.verbs.index import index
from chunkdist.verbs.paired import paired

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
        metric: MetricLike = "euclidean",
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.metric_params = metric_params

    def _validate(self, X: Data, reset: bool) -> np.ndarray | pd.DataFrame:
        if isinstance(X := from_arrow(X), pd.DataFrame):  # Its column types and names matter.
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X
        finite = "allow-nan" if self._nan_policy != "raise" else True
        return validate_data(self, X, reset=reset, ensure_all_finite=finite, accept_sparse="csr")

    @property
    def _nan_policy(self) -> str:
        """As in scikit-learn, missing values are refused unless the metric can skip them."""
        metric = lookup(self.metric)
        omits = metric.family.gaps == "omit" or getattr(metric, "nan_policy", None) == "omit"
        return (self.metric_params or {}).get("nan_policy", "omit" if omits else "raise")

    def _has_no_direction(self, X: np.ndarray | pd.DataFrame) -> np.ndarray:
        """Which rows are zero or constant, under a metric of angles."""
        if not self.metric_.family.is_an_angle:
            return np.zeros(X.shape[0], bool)
        if self._nan_policy == "raise":
            fit(X, "euclidean", nan_policy="raise")  # It names the first gap.
        is_undefined = np.isnan(np.asarray(paired(X, self.metric_, other=X)))
        if self._nan_policy == "propagate":  # Rows with gaps stay without neighbours.
            is_undefined &= ~np.isnan(np.asarray(paired(X, other=X)))
        return is_undefined

    def fit(self, X: Data, y: object = None) -> Self:
        """Keep the training rows, and learn the metric's statistics from them."""
        training = self._validate(X, reset=True)
        options = {"nan_policy": self._nan_policy}
        options |= self.metric_params or {}
        if options["nan_policy"] == "raise" and lookup(self.metric).family.is_an_angle:
            options["nan_policy"] = "propagate"  # "raise" would refuse a zero row too.
        self.metric_ = fit(training, self.metric, **options)  # type: ignore[arg-type]
        self._is_undefined = self._has_no_direction(training)
        searched = training[~self._is_undefined] if self._is_undefined.any() else training
        self._index = index(searched, self.metric_) if searched.shape[0] else None
        self.n_samples_fit_ = self._n_features_out = training.shape[0]
        return self

    def transform(self, X: Data) -> scipy.sparse.csr_matrix:
        """The distances from each row of `X` to its neighbours among the training rows."""
        check_is_fitted(self)
        queries = self._validate(X, reset=False)
        k = self.n_neighbors + 1 if self.radius is None else None
        is_undefined = self._has_no_direction(queries)
        if self._index and not is_undefined.any() and not self._is_undefined.any():
            return self._index.graph(queries, k=k, threshold=self.radius)
        if k is not None and k > self.n_samples_fit_:
            raise ValueError(f"n_neighbors must be below the {self.n_samples_fit_} training rows.")
        rows = np.flatnonzero(~is_undefined)
        columns = np.flatnonzero(~self._is_undefined)
        found, dtype = [Records.edges()], self.metric_.settings.dtype
        if self._index:
            most = k and min(k, len(columns))
            graph = self._index.graph(queries[~is_undefined], k=most, threshold=self.radius).tocoo()
            found = [Records.edges(rows[graph.row], columns[graph.col], graph.data)]
            dtype = graph.dtype
        # As in scikit-learn, a row with no direction is at distance 1 from every row.
        if self.radius is None or self.radius >= 1:
            found.append(_at_distance_one(rows, np.flatnonzero(self._is_undefined)[:k]))
            found.append(
                _at_distance_one(np.flatnonzero(is_undefined), np.arange(self.n_samples_fit_)[:k])
            )
        edges = Records.join(found).in_order()
        edges = edges if k is None else edges.take(edges.ranks < k)
        return as_graph(edges, (queries.shape[0], self.n_samples_fit_), dtype, with_self=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._nan_policy != "raise"
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _at_distance_one(rows: np.ndarray, columns: np.ndarray) -> Records:
    return Records.edges(
        np.repeat(rows, len(columns)),
        np.tile(columns, len(rows)),
        np.ones(len(rows) * len(columns)),
    )
