"""How far rows lie from the centre of a distribution, and how surprising that is."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from chunkdist.loops.numerics import incomplete_rows, quietly, ratio
from chunkdist.loops.reduce import dot
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.moments import Moments
from chunkdist.stats.whitening import Relations, Whitening


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A distribution that was fitted to some rows."""

    moments: Moments
    whitening: Whitening
    precision: np.ndarray

    @classmethod
    def of(cls, moments: Moments, precision: np.ndarray) -> "Gaussian":
        return cls(moments, Whitening.from_moments(moments, precision), precision)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.moments.origin
        centred -= self.moments.offset * self.moments.unit
        return centred

    @quietly
    def distances(self, values: np.ndarray, new: bool = False) -> np.ndarray:
        """The rows' distances: NaN with gaps, inf if `new` and varying where the fit never did."""
        centred = self.deviations(values)
        whitened = self.whitening(centred)
        distances = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        if (huge := distances == np.inf).any():
            distances[huge] = np.hypot.reduce(whitened[huge], axis=1)
        if new:
            distances[self._leaves_plane(values, centred)] = np.inf
        distances[incomplete_rows(values)] = np.nan
        return distances

    def _moved(self, centred: np.ndarray) -> np.ndarray:
        """Which values differ from a feature that was constant."""
        return (
            np.abs(centred) > self.precision * np.abs(self.moments.origin)
        ) & ~self.moments.varies

    def _residuals(self, centred: np.ndarray) -> np.ndarray:
        return np.abs(np.einsum("ij,kj->ik", centred, self.whitening.residuals))

    def _leaves_plane(self, values: np.ndarray, centred: np.ndarray) -> np.ndarray:
        leaves = Relations(self.whitening, self.moments, self.precision).are_broken(values)
        return leaves if self.moments.varies.all() else leaves | self._moved(centred).any(axis=1)

    @quietly
    def most_surprising(self, values: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """The feature furthest, in its own deviations, from what the others predict; or −1."""
        centred, matrix = self.deviations(values), self.whitening.matrix
        features = np.full(len(values), -1)
        if self.whitening.rank:
            lengths = np.hypot.reduce(matrix, axis=0)
            surprises = dot(self.whitening(centred), ratio(matrix, lengths).T)
            features = np.abs(surprises).argmax(axis=1)
        # Such a row breaks a rule that held exactly, which is worse than any deviation.
        off = np.flatnonzero(distances == np.inf)
        if len(self.whitening.residuals):
            dependent = np.flatnonzero(self.moments.varies & ~self.whitening.used)
            features[off] = dependent[self._residuals(centred[off]).argmax(axis=1)]
        moved = self._moved(centred[off])
        features[off] = np.where(moved.any(axis=1), moved.argmax(axis=1), features[off])
        return np.where(np.isnan(distances), -1, features)

    def p_values(self, distances: np.ndarray, is_in_fit: np.ndarray | bool) -> np.ndarray:
        return p_values(distances, self.moments.count[0], self.whitening.rank, is_in_fit)


@quietly
def p_values(
    distances: np.ndarray, rows: np.ndarray | float, r: int, is_in_fit: np.ndarray | bool
) -> np.ndarray:
    """The chance of a Gaussian row lying at least so far from a fit of rank r to so many rows."""
    if not r:
        return np.where(np.isnan(distances), np.nan, distances == 0)
    p = np.empty(len(distances))
    inside = np.broadcast_to(is_in_fit, len(distances))

    def rows_at(at: np.ndarray) -> np.ndarray | float:
        return rows[at] if isinstance(rows, np.ndarray) else rows

    n = rows_at(~inside)
    p[~inside] = special.fdtrc(
        r, n - r, distances[~inside] ** 2 * (n * (n - r) / (r * (n * n - 1)))
    )
    n = rows_at(inside)
    x = np.minimum(distances[inside] ** 2 * (n / (n - 1) ** 2), 1)
    b = np.broadcast_to((n - r - 1) / 2, len(x))
    own = 1 - special.betainc(r / 2, b, x)  # Seven times as fast, and as good outside the tail.
    tail = own < 0.01
    own[tail] = special.betaincc(r / 2, b[tail], x[tail])
    p[inside] = own
    return p


Scores = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scorer:
    """A function from rows to their distances, p-values and the features to blame."""

    fit: Gaussian
    inlier_bound: Gaussian | None
    """For a robust fit to these very rows: those within a distance of 1 in it went into `fit`."""
    are_new: bool
    explains: bool

    @classmethod
    def of(
        cls, statistics: FeatureStatistics, precision: np.ndarray, are_new: bool, explains: bool
    ) -> "Scorer":
        """The scorer for rows that were given with this `precision`."""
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
