"""How far rows lie from the centre of a distribution, and how surprising that is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from chunkdist.loops.numerics import incomplete_rows, quietly, ratio
from chunkdist.loops.reduce import dot
from chunkdist.stats.completing import complete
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
        distances = self._lengths(centred)
        if new:
            distances[self._leaves_plane(values, centred)] = np.inf
        distances[incomplete_rows(values)] = np.nan
        return distances

    @quietly
    def distances_with_gaps(self, values: np.ndarray) -> np.ndarray:
        """New rows' distances in the features that they have, for a fit without relations."""
        centred = self.deviations(np.where(np.isfinite(values), values, np.nan))
        has_moved, (scale, inverse) = self._moved(centred).any(axis=1), self._balanced_inverse
        complete(centred := np.ascontiguousarray(centred * scale), inverse)
        return np.where(has_moved, np.inf, self._lengths(centred / scale))

    @cached_property
    def _balanced_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """A scale for each feature, and the inverse covariance after it, with a unit diagonal."""
        matrix = self.whitening.matrix
        scale = np.where(self.whitening.used, np.hypot.reduce(matrix, axis=0, initial=0), 1)
        inverse = np.einsum("ij,ik->jk", matrix / scale, matrix / scale)
        np.fill_diagonal(inverse, 1)
        return scale, inverse

    def _lengths(self, centred: np.ndarray) -> np.ndarray:
        whitened = self.whitening(centred)
        lengths = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        if (huge := lengths == np.inf).any():
            lengths[huge] = np.hypot.reduce(whitened[huge], axis=1)
        return lengths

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
    omits: bool = False
    """Whether a row with gaps is scored on the features that it has."""

    @classmethod
    def of(
        cls,
        statistics: FeatureStatistics,
        precision: np.ndarray,
        are_new: bool,
        explains: bool,
        omits: bool,
    ) -> "Scorer":
        """The scorer for rows that were given with this `precision`."""
        coarser = np.maximum(precision, statistics.precision)
        fit = Gaussian(statistics.moments, statistics.whitening(), coarser)
        bound = None
        if statistics.inlier_bound and not are_new:
            bound = Gaussian.of(statistics.inlier_bound, statistics.precision)
        return cls(fit, bound, are_new, explains, omits)

    def __call__(self, values: np.ndarray) -> Scores:
        if not self.omits:
            return self._of_whole_rows(values)
        is_present = np.isfinite(values)
        scores = unscored(len(values), self.explains, self.omits)
        scores["count"] = counts = np.count_nonzero(is_present, axis=1)
        whole = np.flatnonzero(counts == values.shape[1])
        _put(scores, whole, self._of_whole_rows(values[whole]))
        partial = np.flatnonzero((counts > 0) & (counts < values.shape[1]))
        # A relation lets other features stand in for a gap, and blame goes by other predictions.
        by_pattern = self.explains or len(self.fit.whitening.residuals)
        score = self._by_pattern if by_pattern else self._by_completing
        _put(scores, partial, score(values[partial], is_present[partial]))
        return scores

    def _by_completing(self, values: np.ndarray, is_present: np.ndarray) -> Scores:
        """Scores of rows with gaps, which were in no fit."""
        fit = self.fit
        distances = fit.distances_with_gaps(values)
        ranks = np.count_nonzero(is_present & fit.whitening.used, axis=1)
        found = np.empty(len(values))
        for rank in np.unique(ranks).tolist():
            at = ranks == rank
            found[at] = p_values(distances[at], fit.moments.count[0], rank, is_in_fit=False)
        return {"distance": distances, "p_value": found}

    def _by_pattern(self, values: np.ndarray, is_present: np.ndarray) -> Scores:
        """The same, from a fit for each set of features that some rows have."""
        scores = unscored(len(values), self.explains, omits=False)
        patterns = pd.Series([row.tobytes() for row in is_present], dtype=object)
        for at in patterns.groupby(patterns).indices.values():
            features = np.flatnonzero(is_present[at[0]])
            fit = Gaussian.of(self.fit.moments.only(features), self.fit.precision[features])
            own = Scorer(fit, None, are_new=True, explains=self.explains)(values[at][:, features])
            if self.explains:
                own["feature"] = np.append(features, -1)[own["feature"]]
            _put(scores, at, own)
        return scores

    def _of_whole_rows(self, values: np.ndarray) -> Scores:
        bound = self.inlier_bound
        distances = self.fit.distances(values, self.are_new)
        is_in_fit = bound.distances(values) <= 1 if bound else not self.are_new
        scores = {"distance": distances, "p_value": self.fit.p_values(distances, is_in_fit)}
        if self.explains:
            scores["feature"] = self.fit.most_surprising(values, distances)
        return scores


def _put(scores: Scores, at: np.ndarray, some: Scores) -> None:
    for name, values in some.items():
        scores[name][at] = values


def unscored(rows: int, explains: bool, omits: bool) -> Scores:
    scores = {"distance": np.full(rows, np.nan), "p_value": np.full(rows, np.nan)}
    scores |= {"count": np.zeros(rows, np.int64)} if omits else {}
    return scores | {"feature": np.full(rows, -1)} if explains else scores
