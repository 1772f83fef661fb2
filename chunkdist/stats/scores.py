"""A fitted Gaussian's verdict on rows: their distances, p-values, and the features to blame."""

from dataclasses import dataclass

import numpy as np

from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.gaussian import Gaussian

Scores = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scorer:
    fit: Gaussian
    inlier_bound: Gaussian | None
    """For a robust fit to these very rows: those within a distance of 1 in it went into `fit`."""
    are_new: bool
    explains: bool

    @classmethod
    def of(
        cls, statistics: FeatureStatistics, precision: np.ndarray, are_new: bool, explains: bool
    ) -> "Scorer":
        """For rows that were given with this `precision`."""
        coarser = np.maximum(precision, statistics.precision)
        fit = Gaussian(statistics.moments, statistics.whitening(), coarser)
        bound = None
        if statistics.inlier_bound and not are_new:
            bound = Gaussian.of(statistics.inlier_bound, statistics.precision)
        return cls(fit, bound, are_new, explains)

    def __call__(self, values: np.ndarray) -> Scores:
        bound = self.inlier_bound
        distances = self.fit.distances(values, self.are_new)
        is_in_fit = bound.distances(values) <= 1 if bound else not self.are_new
        scores = {"distance": distances, "p_value": self.fit.p_values(distances, is_in_fit)}
        if self.explains:
            scores["feature"] = self.fit.most_surprising(values, distances)
        return scores


def unscored(rows: int, explains: bool) -> Scores:
    scores = {"distance": np.full(rows, np.nan), "p_value": np.full(rows, np.nan)}
    return scores | {"feature": np.full(rows, -1)} if explains else scores
