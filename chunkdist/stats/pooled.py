"""The spread of rows around the means of their own groups, mergeable in any grouping."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkdist.loops.reduce import dot


class Pooled(NamedTuple):
    """Each group's count and mean in each column, and the products of all rows less those means."""

    words: np.ndarray
    counts: np.ndarray
    origins: np.ndarray
    offsets: np.ndarray
    """A mean is its origin plus this, so that data far from zero keep their digits."""
    products: np.ndarray
    """A matrix, or just its diagonal."""

    @classmethod
    def of(cls, words: np.ndarray, values: np.ndarray, covariance: bool) -> "Pooled":
        """The statistics of rows with these groups. A matrix needs rows without gaps."""
        products = np.zeros(values.shape[1:] * (2 if covariance else 1))
        counts = (~np.isnan(values)).astype(float)
        return cls(words, counts, values, np.zeros(values.shape), products)._with_groups_joined()

    def merge(self, other: "Pooled") -> "Pooled":
        words, counts, origins, offsets = map(np.concatenate, zip(self[:-1], other[:-1]))
        both = Pooled(words, counts, origins, offsets, self.products + other.products)
        return both._with_groups_joined()

    def _with_groups_joined(self) -> "Pooled":
        """One entry for each word. How far its parts lay apart goes into the products."""
        if not len(self.words):
            return self
        at, words = pd.factorize(self.words)
        origins = pd.DataFrame(self.origins).groupby(at).first().to_numpy()
        apart = np.nan_to_num((self.origins - origins[at]) + self.offsets)
        counts = pd.DataFrame(self.counts).groupby(at).sum().to_numpy()
        sums = pd.DataFrame(apart * self.counts).groupby(at).sum().to_numpy()
        offsets = sums / np.maximum(counts, 1)
        rest = ((apart - offsets[at]) * np.sqrt(self.counts)).T
        products = dot(rest, rest) if self.products.ndim == 2 else (rest**2).sum(axis=1)
        return Pooled(words, counts, origins, offsets, self.products + products)

    @property
    def degrees(self) -> np.ndarray:
        """For each column, its values less its groups."""
        return np.maximum(self.counts - 1, 0).sum(axis=0)
