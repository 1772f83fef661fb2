"""The linear map that turns Mahalanobis distance into Euclidean distance."""

from dataclasses import dataclass

import numpy as np

from chunkdist.loops.jit import jit, jit_sums
from chunkdist.loops.numerics import inverse, quietly
from chunkdist.loops.reduce import STEP_WORK, dot
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop
from chunkdist.stats.moments import Moments

EPSILON = float(np.finfo(float).eps)
MOST_NOISE = 1e-3  # However coarse a column's numbers, this share of its variance is not rounding.
OFF_PLANE = 8  # A residual this many times its rounding noise is real.


@dataclass(frozen=True, eq=False)
class Whitening:
    """A `matrix` whose rows are uncorrelated directions of unit variance."""

    matrix: np.ndarray
    residuals: np.ndarray
    """For each column that is linear in earlier ones, the combination of columns that stays at
    zero, in units of its rounding noise."""

    @property
    def rank(self) -> int:
        return len(self.matrix)

    @property
    def used(self) -> np.ndarray:
        """Which columns add something."""
        return np.count_nonzero(self.matrix, axis=0) > 0

    def __call__(self, differences: np.ndarray) -> np.ndarray:
        return dot(differences, self.matrix) if self.rank else np.zeros((len(differences), 1))

    @classmethod
    def from_moments(
        cls, moments: Moments, precision: np.ndarray, shrinkage: float = 0
    ) -> "Whitening":
        """Invert the Cholesky factor of the correlations, passing over dependent columns."""
        correlation, size = moments.correlation * (1 - shrinkage), len(precision)
        scale = inverse(np.where(moments.varies, moments.deviation, np.inf))
        noise = rounding_noise(precision * (not shrinkage), np.nan_to_num(moments.mean * scale))
        found, is_kept = np.zeros((size, size)), np.zeros(size, bool)
        for span in spans(size, max(1, STEP_WORK // size**2)):
            check_stop()
            add_columns(correlation, noise, moments.varies, span.start, span.stop, found, is_kept)
        return cls(found[is_kept] * scale, found[moments.varies & ~is_kept] * scale)

    @classmethod
    def from_inverse(cls, matrix: np.ndarray) -> "Whitening":
        """Factor an inverse covariance, which may be singular."""
        scale = np.sqrt(np.abs(matrix.diagonal()))
        scale[scale == 0] = 1
        balanced = matrix / scale / scale[:, None]
        values, vectors = np.linalg.eigh((balanced + balanced.T) / 2)
        if values[0] < -1e-6 * abs(values[-1]):
            raise ValueError(
                "VI is not positive semi-definite, so some squared distances would be negative. "
                "Pass the inverse of a covariance matrix, or leave VI out to have it estimated."
            )
        kept = values > EPSILON * values[-1]
        return cls((vectors[:, kept] * np.sqrt(values[kept])).T * scale, np.empty((0, len(scale))))


@dataclass(frozen=True, eq=False)
class Relations:
    """The exact linear relations of some rows, such as a total that is the sum of other columns."""

    whitening: Whitening
    moments: Moments
    precision: np.ndarray
    """Each feature's relative rounding error, in the rows that are to be tested."""

    @quietly
    def are_broken(self, values: np.ndarray) -> np.ndarray:
        """Which rows are further from keeping one than rounding could have put them."""
        residuals = self.whitening.residuals
        if not len(residuals) or not len(values):
            return np.zeros(len(values), bool)
        centred = (values - self.moments.origin) - self.moments.offset * self.moments.unit
        distances = np.hypot.reduce(self.whitening(centred), axis=1)
        # Of the rows that showed the relation, one alone may have had all of their noise.
        noise = np.maximum(OFF_PLANE * (1 + distances), np.sqrt(self.moments.count[0]))
        rounding = dot(np.abs(values) * self.precision, np.abs(residuals))
        return (np.abs(dot(centred, residuals)) > noise[:, None] + rounding).any(axis=1)


@jit
def rounding_noise(precision: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The share of each column's variance that rounding alone can give. Means are in deviations."""
    stored = np.minimum((precision * np.hypot(means, 1.0)) ** 2, MOST_NOISE)
    return stored + 32 * EPSILON * max(1, np.sqrt(len(means)) / 4)


@jit_sums
def add_columns(
    correlation: np.ndarray,
    noise: np.ndarray,
    varies: np.ndarray,
    start: int,
    stop: int,
    found: np.ndarray,
    is_kept: np.ndarray,
) -> None:
    """For each column, what is left of it beside the earlier ones that were kept.

    That is scaled to a variance of 1 and kept, unless it is only rounding noise.
    """
    for column in range(start, stop):
        if not varies[column]:
            continue
        residual, known, variance, rounding = found[column], correlation[column], 1.0, 0.0
        residual[column] = 1
        for earlier in range(column):
            direction, explained = found[earlier], 0.0
            for k in range((earlier + 1) * is_kept[earlier]):
                explained += direction[k] * known[k]
            for k in range((earlier + 1) * is_kept[earlier]):
                residual[k] -= explained * direction[k]
            variance -= explained * explained
        for k in range(column + 1):
            rounding += residual[k] ** 2 * noise[k]
        is_kept[column] = variance > rounding
        residual /= np.sqrt(max(variance, rounding))
