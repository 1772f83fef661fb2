"""Norms of the difference of two rows: the Minkowski family, standardized, and Mahalanobis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, Self

import numpy as np

from chunkdist.kernels import reduce
from chunkdist.kernels.elementwise import evaluate
from chunkdist.kernels.formula import trace
from chunkdist.kernels.select import outside
from chunkdist.metrics.base import Metric
from chunkdist.metrics.block import BATCH_CELLS, Block, Sums, inverse, ratio, shared_features
from chunkdist.metrics.products import rough_squares
from chunkdist.stats.moments import Moments
from chunkdist.stats.whitening import Whitening

FLOAT32 = np.dtype("float32")
TOLERANCE = {FLOAT32: 9e-5, reduce.FLOAT64: 9e-11}
SAFE = {FLOAT32: 1e-24, reduce.FLOAT64: 1e-250}  # Totals between this and its inverse are sound.
PRODUCT_FEATURES = 12  # With fewer, subtracting costs no more than a product and its repair.
DIFFERS = trace(lambda u, v: np.abs(u - v) > 0, 2)


@cache
def _term(p: float) -> Callable[..., Any]:
    def term(u: Any, v: Any, scale: Any = None) -> Any:
        gap = u - v if scale is None else (u - v) * scale
        return np.abs(gap) if p == np.inf else (gap if p % 2 == 0 else np.abs(gap)) ** p

    return term


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Minkowski(Metric):
    """(Σ w·|scale·(u − v)|^p)^(1/p).

    Its sums are [total], or [total, unit] standing for total·unit^p where that would overflow
    or underflow.
    """

    term: Callable[..., Any] = np.subtract  # Replaced by the term for `p`.
    symmetric: bool = True
    float32: bool = True
    p: float = 2
    root: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "reducer", np.maximum if self.p == np.inf else np.add)
        object.__setattr__(self, "term", _term(self.p))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "term": None}  # Plain pickle cannot carry a closure.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, term=_term(state["p"]))

    def identity(self) -> list[Any]:
        return [*super().identity(), float(self.p)]

    def _embed(self, differences: np.ndarray) -> np.ndarray:
        """The linear map after which this is the plain p-norm."""
        if self.scale is not None:
            differences *= self.scale
        if self.w is not None:
            differences *= self.w ** (1 / self.p)
        return differences

    @property
    def _multiplies(self) -> bool:
        return self.p == 2 and (self.size or 0) >= PRODUCT_FEATURES

    def tile(self, x: Block, y: Block) -> Sums:
        dtype = self._arithmetic(x, y)
        if self._multiplies and not self._has_gaps(x, y):
            total, *errors = rough_squares(x, y, self._embed, dtype)
            sums = self._sums([total], x, y)
            floors = [error / (TOLERANCE[dtype] * (2 if self.root else 1)) for error in errors]
        else:
            sums = super().tile(x, y)
            if self.p == np.inf:
                return sums
            exempt = [side.incomplete & (not self.omits) for side in (x, y)]
            floors = [np.where(each, np.nan, self._floor(dtype)).astype(dtype) for each in exempt]
        i, j = outside(sums.parts[0], floors[0], floors[1], dtype.type(1 / SAFE[dtype]))
        if len(i):
            _patch(sums, i, j, self.pairs(x, y, i, j).parts)
        return sums

    def _floor(self, dtype: np.dtype) -> float:
        """Below this, a total may have lost terms to underflow."""
        return SAFE[dtype] * (1 if self.w is None else max(1, self.w.max()))

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        sums = self._direct(x, y, i, j)
        total = sums.parts[0]
        safe = (total > self._floor(reduce.FLOAT64)) & (total < 1 / SAFE[reduce.FLOAT64])
        if self.p == np.inf or safe.all():
            return sums
        unsafe = np.flatnonzero(~safe)
        differs = reduce.pairs(DIFFERS, "maximum", x.rows, y.rows, i[unsafe], j[unsafe])[0] > 0
        if len(unsafe := unsafe[differs]):
            sums.parts.append(np.ones_like(total))
            total[unsafe], sums.parts[1][unsafe] = self._in_units(x, y, i[unsafe], j[unsafe])
        return sums

    def _direct(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        return super().pairs(x, y, i, j)

    def _in_units(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Totals and units by the slow, sure way: each pair scaled by its largest difference."""
        found = []
        for u, v in shared_features(x.rows, y.rows, i, j):
            half = np.where(np.isinf(u - v).any(axis=1, keepdims=True), 0.5, 1)
            gaps = np.abs(self._embed(u * half - v * half)) / half
            gaps[np.isnan(gaps)] = 0
            unit = gaps.max(axis=1)
            total = (ratio(gaps, unit[:, None]) ** self.p).sum(axis=1)
            found.append([np.where(unit == np.inf, 1, total), unit])
        return np.concatenate(found, axis=1)

    def _merge_parts(self, a: Sums, b: Sums) -> list[np.ndarray]:
        if len(a.parts) == len(b.parts) == 1:
            return super()._merge_parts(a, b)
        units = [np.where(s.parts[0] == 0, 0.0, s.parts[1] if s.parts[1:] else 1.0) for s in (a, b)]
        unit = np.maximum(*units)
        shares = [np.where(each == unit, 1, each / unit) ** self.p for each in units]
        return [a.parts[0] * shares[0] + b.parts[0] * shares[1], unit]

    def _finish(self, sums: Sums, out: np.ndarray) -> None:
        total, units = self._adjusted(sums.parts[0], sums), sums.parts[1:]
        into = total if units else out
        if not self.root or self.p in (1, np.inf):
            into[...] = total
        elif self.p == 2:
            evaluate(np.sqrt, None, into, total)
        else:
            np.power(total, 1 / self.p, out=into)
        for unit in units:
            out[...] = total * unit if self.root else total * unit * unit

    @property
    def screens(self) -> bool:
        return self.p == 2 and not self.omits

    def screen(self, x: Block, y: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return rough_squares(x, y, self._embed, FLOAT32)

    def score(self, value: float) -> float:
        return value * abs(value) if self.root else value


def _patch(sums: Sums, i: np.ndarray, j: np.ndarray, exact: list[np.ndarray]) -> None:
    """Put exact totals into a tile, widening it if it cannot hold them."""
    total, safe = sums.parts[0], SAFE[sums.parts[0].dtype]
    if exact[1:] or ((exact[0] != 0) & ((exact[0] < safe) | (exact[0] > 1 / safe))).any():
        sums.parts = [total.astype(float), np.ones(total.shape)]
    for part, values in zip(sums.parts, exact):
        part[i, j] = values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Standardized(Minkowski):
    """Euclidean distance in standard deviations."""

    parameters: tuple[str, ...] = ("V",)

    def configure(self, **parameters: Any) -> Self:
        if "V" in parameters:
            parameters["scale"] = 1 / np.sqrt(parameters.pop("V"))
        return super().configure(**parameters)

    @property
    def needs(self) -> Literal["spread", "covariance"] | None:
        return "spread" if self.scale is None else None

    def learn(self, moments: Moments, precision: np.ndarray, nominal: np.ndarray) -> Self:
        varies = moments.varies
        # A weight of zero also keeps a constant column out of the count that scales for gaps.
        w = None if varies.all() or not varies.any() else varies.astype(float)
        return replace(self, scale=inverse(np.where(varies, moments.deviation, np.inf)), w=w)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mahalanobis(Minkowski):
    """Euclidean distance after whitening."""

    parameters: tuple[str, ...] = ("VI",)
    whitening: Whitening = None  # type: ignore[assignment]
    whole_rows: ClassVar[bool] = True
    gaps: ClassVar[Literal["propagate"]] = "propagate"

    @property
    def rank(self) -> int:
        """How many independent directions the data have."""
        return self.whitening.rank

    def configure(self, **parameters: Any) -> Self:
        if "VI" in parameters:
            parameters["whitening"] = Whitening.from_inverse(parameters.pop("VI"))
        return super().configure(**parameters)

    @property
    def needs(self) -> Literal["spread", "covariance"] | None:
        return "covariance" if self.whitening is None else None

    def learn(self, moments: Moments, precision: np.ndarray, nominal: np.ndarray) -> Self:
        return replace(self, whitening=Whitening.from_moments(moments, precision))

    def identity(self) -> list[Any]:
        return [*super().identity(), self.whitening and self.whitening.matrix]

    def _embed(self, differences: np.ndarray) -> np.ndarray:
        return self.whitening(differences)

    @property
    def _multiplies(self) -> bool:
        return True

    def _direct(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        # Subtracting before whitening keeps the digits of near pairs.
        total, size = np.empty(len(i)), x.rows.shape[1]
        for start in range(0, len(i), step := max(256, BATCH_CELLS // size)):
            at = slice(start, start + step)
            whitened = self.whitening(np.subtract(x.rows[i[at]], y.rows[j[at]], dtype=float))
            total[at] = np.einsum("ij,ij->i", whitened, whitened)
        return self._sums([total], x, y, (i, j))
