"""`Settings`: what a call gives a metric, and what pass 1 learns for it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from chunkdist.loops.numerics import FLOAT64
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.whitening import Relations, Whitening


class Kept(NamedTuple):
    """The features that count, where the data have others that every row lacks."""

    positions: np.ndarray
    all_names: pd.Index | None
    all_size: int


@dataclass(frozen=True, eq=False)
class Settings:
    """All that a kernel is made from, besides the metric's definition."""

    size: int
    """The number of features."""
    names: pd.Index | None = None
    kept: Kept | None = None
    dtype: np.dtype = FLOAT64
    min_periods: int | None = None
    """The fewest features that a pair must share, if gaps are omitted; None if they propagate."""
    p: float | None = None
    w: np.ndarray | None = None
    V: np.ndarray | None = None
    VI: np.ndarray | None = None
    shrinkage: float | Literal["oas"] | None = None
    packed: Literal[True] | None = None
    bits: int | None = None
    """If the rows are read as bits, how many each has."""
    statistics: FeatureStatistics | None = None
    precision: np.ndarray | None = None
    """With statistics, each feature's relative rounding error in the rows at hand."""
    has_gaps: bool = False
    """For a search, whether any row has gaps. All pairs are then computed as if they had."""
    is_reproducible: bool = False
    """Whether a pair's value has to follow from its two rows alone, in either order, so that
    identical rows tie exactly. A product's does not: it depends on where its batch is centred."""
    is_direct: bool = False
    """Whether tiles are to be computed as listed pairs are: in float64, and with no shortcut."""

    @property
    def given_features(self) -> tuple[pd.Index | None, int]:
        """The names and the number of the features that an input has to have."""
        return (self.kept.all_names, self.kept.all_size) if self.kept else (self.names, self.size)

    def whitening(self) -> Whitening:
        if self.VI is not None:
            return Whitening.from_inverse(self.VI)
        assert self.statistics is not None
        return self.statistics.whitening(self.shrinkage or 0)

    def relations(self) -> Relations | None:
        """The exact linear relations of a learnt covariance, if it has any."""
        statistics = self.statistics
        if statistics is None or statistics.moments.products.ndim == 1 or self.VI is not None:
            return None
        whitening = self.whitening()
        precision = statistics.precision if self.precision is None else self.precision
        found = Relations(whitening, statistics.moments, precision)
        return found if len(whitening.residuals) else None
