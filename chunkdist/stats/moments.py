"""Count, mean and centred products of columns: stable, and mergeable in any grouping."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from chunkdist.loops import long_rows
from chunkdist.loops.long_rows import Strip, centre_in_units
from chunkdist.loops.numerics import FLOAT64

RUN_ROWS = 2**16  # Longer sums would round by more than a dependent column's noise.


def _unit(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    largest = np.maximum(np.maximum(-low, high), 2.0**-1000)
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def _products(a: np.ndarray, b: np.ndarray, covariance: bool) -> np.ndarray:
    return np.outer(a, b) if covariance else a * b


@dataclass(frozen=True, eq=False)
class Moments:
    """Statistics of each column's finite values.

    The mean is ``origin + offset * unit``: two numbers, so that data far from zero keep their
    digits. `products` is in units too, a power of two for each column, so that it cannot
    overflow. It is a matrix if the covariance was asked for, which needs rows without gaps.
    """

    count: np.ndarray
    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, covariance: bool = False) -> "Moments":
        if len(values) > RUN_ROWS:
            halves = np.array_split(values, 2)
            return cls.of(halves[0], covariance).merge(cls.of(halves[1], covariance))
        columns = Strip.of(values.T, FLOAT64)
        count, low, high, origin, sums, products = centre_in_units(columns)
        if covariance:
            products = long_rows.own_products(columns)
        offset = sums / np.maximum(count, 1)
        return cls(count, low, high, origin, offset, products - _products(sums, offset, covariance))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows, by Chan's update."""
        matrix, count = self.products.ndim == 2, self.count + other.count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        unit, share = _unit(low, high), other.count / np.maximum(count, 1)
        mine, theirs = self.unit / unit, other.unit / unit
        origin = np.where(self.count > 0, self.origin, other.origin)
        shift = (other.origin / unit - origin / unit) + (other.offset * theirs - self.offset * mine)
        products = self.products * _products(mine, mine, matrix)
        products += other.products * _products(theirs, theirs, matrix)
        products += _products(shift, shift, matrix) * (self.count * share)
        return Moments(count, low, high, origin, self.offset * mine + shift * share, products)

    @classmethod
    def side_by_side(cls, parts: Sequence["Moments"]) -> "Moments":
        """Join the moments of different columns; there is no covariance between them."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def only(self, columns: np.ndarray) -> "Moments":
        """The moments, with the covariance, of the columns at these positions."""
        own = self.count, self.low, self.high, self.origin, self.offset
        return Moments(
            *(each[columns] for each in own), products=self.products[np.ix_(columns, columns)]
        )  # type: ignore[misc]

    @cached_property
    def unit(self) -> np.ndarray:
        return _unit(self.low, self.high)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.count > 0, (self.origin / self.unit + self.offset) * self.unit, np.nan)

    @property
    def varies(self) -> np.ndarray:
        return self.low < self.high

    @property
    def two_valued(self) -> np.ndarray:
        """Whether each column holds only its least and its greatest value."""
        mean, low, high = self.mean / self.unit, self.low / self.unit, self.high / self.unit
        return np.isclose(self._squares, self.count * (mean - low) * (high - mean), 1e-9, 0)

    @property
    def _squares(self) -> np.ndarray:
        return self.products.diagonal() if self.products.ndim == 2 else self.products

    @property
    def _degrees(self) -> np.ndarray:
        return np.where(self.count > 1, self.count - 1, np.nan)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self._squares / self._degrees) * self.unit

    @property
    def variance(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self._squares / self._degrees * self.unit * self.unit

    @property
    def covariance(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.products / self._degrees * self.unit[:, None] * self.unit

    @property
    def correlation(self) -> np.ndarray:
        """The correlation matrix, with zeros for a constant column."""
        scale = np.where(self.varies, np.sqrt(self._squares), np.inf)
        return self.products / np.outer(scale, scale)
