"""The linear map that turns Mahalanobis distance into Euclidean distance."""

from dataclasses import dataclass

import numpy as np

from chunkdist.kernels.numerics import inverse
from chunkdist.kernels.reduce import dot
from chunkdist.runtime.progress import check_stop
from chunkdist.stats.moments import Moments

EPSILON = float(np.finfo(float).eps)
MOST_NOISE = 1e-3  # However coarse a column's numbers, this share of its variance is not rounding.


@dataclass(frozen=True, eq=False)
class Whitening:
    """Each row of `matrix` is a direction of unit variance, uncorrelated with the others."""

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
        # The variance, as a share of a column's own, that rounding alone can give it.
        stored = (precision * np.hypot(moments.mean * scale, 1)) ** 2
        noise = np.minimum(stored, MOST_NOISE) * (not shrinkage) + 32 * EPSILON * max(
            1, np.sqrt(size) / 4
        )
        directions, rank, residuals = np.zeros((size, size)), 0, []
        for column in np.flatnonzero(moments.varies):
            check_stop()
            earlier, known = directions[:rank, :column], correlation[column, :column]
            explained = earlier @ known
            residual = np.zeros(size)
            residual[:column], residual[column] = -(explained @ earlier), 1
            variance, rounding = 1 - explained @ explained, residual**2 @ noise
            if variance > rounding:
                directions[rank] = residual / np.sqrt(variance)
                rank += 1
            else:
                residuals.append(residual / np.sqrt(rounding))
        return cls(directions[:rank] * scale, np.reshape(residuals, (-1, size)) * scale)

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
