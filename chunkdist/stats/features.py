"""`FeatureStatistics`: all that a metric may learn from the data."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from chunkdist.stats.moments import Moments
from chunkdist.stats.whitening import Whitening


def distinct_rows_to_count(features: int) -> int:
    """The number of different rows with which no covariance is refused."""
    return features + 2


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """The moments of the features, and what is needed to judge them."""

    moments: Moments
    precision: np.ndarray
    """Each feature's relative rounding error, as it was given."""
    nominal: np.ndarray
    """Which features are only equal or unequal."""
    distinct_rows: int
    """How many of the complete rows differ, counted up to `distinct_rows_to_count`."""
    inlier_bound: Moments | None = None
    """For a robust fit, moments in which the rows behind `moments` lie within a distance of 1."""
    is_pooled: bool = False
    """Whether the spreads are those within groups, whose centres are not kept."""
    _whitenings: dict[object, Whitening] = field(default_factory=dict, init=False, repr=False)

    def whitening(self, shrinkage: float | Literal["oas"] = 0) -> Whitening:
        """The whitening, with the correlations R shrunk to (1 − shrinkage)·R + shrinkage·I."""
        if shrinkage not in self._whitenings:
            share = self._oas_shrinkage() if shrinkage == "oas" else shrinkage
            whitening = Whitening.from_moments(self.moments, self.precision, share)
            self._require_enough_rows(0 if share else whitening.rank)
            self._whitenings[shrinkage] = whitening
        return self._whitenings[shrinkage]

    def _oas_shrinkage(self) -> float:
        """Oracle approximating shrinkage (Chen et al., 2010), as scikit-learn estimates it."""
        features = int(self.moments.varies.sum())
        rows = float(self.moments.count[0])
        squares = float((self.moments.correlation**2).sum())
        excess = (rows + 1) * (squares - features)
        return min((squares + features**2) / excess, 1) if excess > 0 else 1

    def _require_enough_rows(self, rank: int) -> None:
        """Refuse rank + 1 points or fewer, which are all equally far apart once whitened."""
        moments, distinct = self.moments, self.distinct_rows
        rows, features = int(moments.count[0]), int(moments.varies.sum())
        # With more features than rows, a few near copies or averages of rows add nothing either.
        is_too_few = distinct <= rank + 1 or (distinct < features and distinct <= 2 * (rank + 1))
        # The 0/1 columns of a category have few different rows by nature.
        is_category = features <= distinct <= rows // 2 and moments.two_valued.all()
        if rows == 1:
            raise ValueError(
                "One complete row is too few for a covariance. To measure it against other rows, "
                "use the metric chunkdist.fit(rows, 'mahalanobis'). For outliers, give those rows "
                "as reference=."
            )
        if is_too_few and not is_category:
            repeats = f", of which {distinct} differ," if distinct < rows else ""
            raise ValueError(
                f"{rows} complete rows{repeats} are too few for a covariance of rank {rank}: every "
                "row would be equally far from the others. Use more rows than features + 1, or "
                "fewer features. For distances, you can also use 'seuclidean', or 'mahalanobis' "
                "with shrinkage='oas'. If the rows are the centres of classes, use the metric "
                "chunkdist.fit(members, 'mahalanobis', by=classes)."
            )
