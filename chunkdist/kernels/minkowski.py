"""Norms of the difference of two rows: the Minkowski family, standardized, and Mahalanobis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import numpy as np

from chunkdist.kernels.kernel import Definition, Kernel, Shortcut, full_formula
from chunkdist.kernels.prepared import (
    GATHERED_CELLS,
    Geometry,
    Pairs,
    PreparedRows,
    Sums,
    shared_features,
    signed_root,
)
from chunkdist.kernels.settings import Settings
from chunkdist.loops import reduce
from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.endings import Trusted
from chunkdist.loops.formula import Operand, Term, trace
from chunkdist.loops.numerics import FLOAT32, FLOAT64, borrow, inverse, ratio
from chunkdist.loops.rows import RUN, differences, with_norms
from chunkdist.loops.select import outside
from chunkdist.runtime.progress import check_stop

TOLERANCE = {FLOAT32: 9e-5, FLOAT64: 9e-11}
SAFE = {FLOAT32: 1e-24, FLOAT64: 1e-250}  # Totals between this and its inverse are sound.
PRODUCT_FEATURES = 12  # With fewer, subtracting costs no more than a product and its repair.
PRODUCT_ROWS = 16  # With fewer on one side, the product does not repay centring the other.
SLACK = 24  # Roundings in centring, scaling and the norms.
DIFFERS = trace(lambda u, v: np.abs(u - v) > 0, 2)


@lru_cache(maxsize=64)
def _power_term(p: float) -> Term:
    def term(u: Operand, v: Operand, scale: Operand = None) -> Operand:
        gap = u - v if scale is None else (u - v) * scale
        return np.abs(gap) if p == np.inf else (gap if p % 2 == 0 else np.abs(gap)) ** p

    return term


@lru_cache(maxsize=8)
def _unless_unsafe(root: Finish) -> Finish:
    def finish(total: Operand) -> Operand:
        return np.where((total > SAFE[FLOAT64]) & (total < 1 / SAFE[FLOAT64]), root(total), np.nan)

    return Finish(finish)


@dataclass
class PowerSum:
    """Σ|u − v|^p, as total·unit^p where it would otherwise overflow or underflow."""

    total: np.ndarray
    unit: np.ndarray | None = None

    def __setitem__(self, at: tuple[np.ndarray, ...] | np.ndarray, exact: "PowerSum") -> None:
        """Put exact sums in, and widen if they would not fit."""
        safe, new = SAFE[self.total.dtype], exact.total
        is_extreme = (
            exact.unit is not None or ((new != 0) & ((new < safe) | (new > 1 / safe))).any()
        )
        if is_extreme and self.unit is None:
            self.total, self.unit = self.total.astype(float), np.ones(self.total.shape)
        self.total[at] = new
        if self.unit is not None:
            self.unit[at] = 1 if exact.unit is None else exact.unit


class Minkowski(Kernel[PowerSum]):
    """(Σ w·|scale·(u − v)|^p)^(1/p)."""

    parameters: ClassVar[tuple[str, ...]] = ("p", "w")
    p: float = 2
    takes_root = True
    least_product_rows = PRODUCT_ROWS

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self.p = settings.p or self.p
        self.reducer = np.maximum if self.p == np.inf else np.add
        is_exact = settings.is_direct or settings.is_reproducible
        self.uses_product = self.p == 2 and self.size >= PRODUCT_FEATURES and not is_exact

    def geometry(self) -> Geometry:
        distance_of = np.positive if self.takes_root else signed_root
        resolution = float(distance_of(np.finfo(self.dtype).tiny))
        return Geometry(distance_of, resolution, self.p, self.embed(np.ones(self.size)))

    def shortcut(self) -> Shortcut | None:
        if self.p not in (1, 2) or self.w is not None or self._root is None:
            return None
        scale = () if self.scale is None else (self.scale,)
        formula = full_formula(_power_term(self.p), scaled=bool(scale))
        return Shortcut(formula, scale, _unless_unsafe(self._root))

    def as_points(self, rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        """Rows, a centre and a scale, such that (rows − centre)·scale are the embedded rows."""
        return rows, centre, self.embed(np.ones(len(centre)))

    def embed(self, gaps: np.ndarray) -> np.ndarray:
        """The linear map after which this is the plain p-norm. It may work in place."""
        if self.scale is not None:
            gaps *= self.scale
        if self.w is not None:
            gaps *= self.w > 0 if self.p == np.inf else self.w ** (1 / self.p)
        return gaps

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[PowerSum]:
        return self._fast_tile(x, y) if at is None else self._exact_pairs(x, y, *at)

    def _sum_powers(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[PowerSum]:
        sums = self.sum_term(_power_term(self.p), self.reducer, x, y, at)
        return sums.with_totals(PowerSum(*sums.totals))

    def _fast_tile(self, x: PreparedRows, y: PreparedRows) -> Sums[PowerSum]:
        """All pairs by the fastest way; then again, directly, those that may be wrong."""
        if self.has_gaps_to_omit(x, y):
            sums = self._sum_powers(x, y, None)
            i, j = outside(sums.totals.total, *self._trusted_powers(x, y))
        else:
            total = borrow((len(x), len(y)), self.arithmetic(x, y))
            sums = self.complete_sums(PowerSum(total), x, y, None)
            i, j = self.write_roughly(x, y, Finish(np.positive), total)
        if len(i):
            sums.totals[i, j] = self._exact_pairs(x, y, i, j).totals
        return sums

    def write_tile(self, x: PreparedRows, y: PreparedRows, out: np.ndarray) -> None:
        if self.has_gaps_to_omit(x, y) or self._root is None:
            super().write_tile(x, y, out)
        else:
            self.mend(x, y, self.write_roughly(x, y, self._root, out), out)

    def write_roughly(
        self,
        x: PreparedRows,
        y: PreparedRows,
        finish: Finish,
        out: np.ndarray,
        *inputs: np.ndarray | np.floating,
    ) -> Pairs:
        """Write ``finish(totals, *inputs)``, and return the pairs that may be wrong."""
        if not self.uses_product or min(len(x), len(y)) < self.least_product_rows:
            reduction = self.reduction(_power_term(self.p), self.reducer, x, y)
            return reduction.finish(self._trusted_powers(x, y), finish, out, *inputs)
        dtype = self.arithmetic(x, y)
        reduction, x_error, y_error = rough_squares(x, y, self, dtype)
        tolerance = TOLERANCE[dtype] * (2 if self.takes_root else 1)
        trusted = Trusted(x_error / tolerance, y_error / tolerance, dtype.type(1 / SAFE[dtype]))
        return reduction.finish(trusted, finish, out, *inputs)

    def _trusted_powers(self, x: PreparedRows, y: PreparedRows) -> Trusted:
        """A maximum can lose nothing, and a row that is undefined has nothing to lose."""
        dtype = self.arithmetic(x, y)
        floor = np.nan if self.p == np.inf else self._floor(dtype)
        if self.p == 1 and self.w is None:  # A difference cannot underflow.
            floor = -1
        x_floor, y_floor = (
            np.where(side.incomplete & (not self.omits), np.nan, floor).astype(dtype)
            for side in (x, y)
        )
        return Trusted(x_floor, y_floor, dtype.type(1 / SAFE[dtype]))

    @property
    def _root(self) -> Finish | None:
        """The step from a total to its value, where machine code does it as exactly as NumPy."""
        if not self.takes_root or self.p in (1, np.inf):
            return Finish(np.positive)
        return Finish(np.sqrt, self.metric.bounds) if self.p == 2 else None

    def _floor(self, dtype: np.dtype) -> float:
        """The total below which terms may have been lost to underflow."""
        return SAFE[dtype] * (1 if self.w is None else max(1, self.w.max()))

    def _exact_pairs(
        self, x: PreparedRows, y: PreparedRows, i: np.ndarray, j: np.ndarray
    ) -> Sums[PowerSum]:
        sums = self._sum_powers(x, y, (i, j))
        total = sums.totals.total
        safe = (total > self._floor(FLOAT64)) & (total < 1 / SAFE[FLOAT64])
        if self.p == np.inf or safe.all():
            return sums
        unsafe = np.flatnonzero(~safe & (i != j) if x is y else ~safe)
        unsafe = unsafe[
            reduce.pairs(DIFFERS, "maximum", x.rows, y.rows, i[unsafe], j[unsafe])[0] > 0
        ]
        if len(unsafe):
            for span, u, v in shared_features(x.rows, y.rows, i[unsafe], j[unsafe]):
                sums.totals[unsafe[span]] = self._in_units(u, v)
        return sums

    def _in_units(self, u: np.ndarray, v: np.ndarray) -> PowerSum:
        """The slow, sure way: each pair is scaled by its largest difference."""
        half = np.where(np.isinf(u - v).any(axis=1, keepdims=True), 0.5, 1)
        gaps = np.abs(self.embed(u * half - v * half)) / half
        gaps[np.isnan(gaps)] = 0
        unit = gaps.max(axis=1)
        total = (ratio(gaps, unit[:, None]) ** self.p).sum(axis=1)
        return PowerSum(np.where(unit == np.inf, 1, total), unit)

    def merge_totals(self, a: Sums[PowerSum], b: Sums[PowerSum]) -> PowerSum:
        both = a.totals, b.totals
        if all(each.unit is None for each in both):
            return PowerSum(self.reducer(a.totals.total, b.totals.total, dtype=float))
        units = [np.where(s.total == 0, 0.0, 1.0 if s.unit is None else s.unit) for s in both]
        unit = np.maximum(*units)
        a_share, b_share = (np.where(each == unit, 1, each / unit) ** self.p for each in units)
        return PowerSum(a.totals.total * a_share + b.totals.total * b_share, unit)

    def write_values(self, sums: Sums[PowerSum], out: np.ndarray) -> None:
        total, unit = sums.totals.total, sums.totals.unit
        if self.p < np.inf and self.metric.total == "sum":
            total = self.scaled_up_for_gaps(total, sums)
        into = out if unit is None else total
        if not self.takes_root or self.p in (1, np.inf):
            into[...] = total
        elif self.p == 2:
            evaluate(Finish(np.sqrt, self.metric.bounds if unit is None else None), into, total)
        else:
            np.power(total, 1 / self.p, out=into)
        if unit is not None:
            out[...] = total * unit if self.takes_root else total * unit * unit


class Euclidean(Minkowski):
    """The norm of order 2."""

    parameters: ClassVar[tuple[str, ...]] = ("w",)
    is_euclidean = True


class SquaredEuclidean(Euclidean):
    """The norm of order 2, squared."""

    takes_root = is_euclidean = False


class Cityblock(Minkowski):
    """The norm of order 1."""

    parameters = ("w",)
    p = 1


class Chebyshev(Minkowski):
    """The greatest difference."""

    parameters = ("w",)
    p = np.inf


class Standardized(Euclidean):
    """Euclidean distance in standard deviations."""

    parameters = ("V",)
    statistics = "spread"

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        if settings.V is not None:
            self.scale = 1 / np.sqrt(settings.V)
            return
        assert settings.statistics is not None
        moments = settings.statistics.moments
        self.scale = inverse(np.where(moments.varies, moments.deviation, np.inf))
        if moments.varies.any() and not moments.varies.all():
            # A weight of zero also keeps a constant column out of the count that scales for gaps.
            self.w = moments.varies.astype(float)


class WhitenedElsewhere(Euclidean):
    """A stand-in for `Mahalanobis` where each group has a covariance of its own."""

    whole_rows = True
    gaps = "propagate"


class Mahalanobis(Euclidean):
    """Euclidean distance after whitening."""

    parameters = ("VI", "shrinkage")
    statistics = "covariance"
    whole_rows = True
    gaps = "propagate"
    least_product_rows = 0

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self.whitening, self.uses_product = settings.whitening(), True
        self.relations = settings.relations()

    def transform(self, batch: PreparedRows) -> PreparedRows:
        if self.relations:  # Whitening drops the column that shows how far off such a row is.
            batch.incomplete |= self.relations.are_broken(batch.raw)
        return batch

    def shortcut(self) -> None:
        return None

    def as_points(self, rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        each = np.arange(len(rows))
        points = self.whitening(differences(rows, centre[None], each, 0 * each))
        return points, np.zeros(points.shape[1]), np.ones(points.shape[1])

    def embed(self, gaps: np.ndarray) -> np.ndarray:
        return self.whitening(gaps)

    def geometry(self) -> Geometry:
        matrix = self.whitening.matrix if self.whitening.rank else np.zeros((1, self.size))
        return Geometry(np.positive, float(np.finfo(self.dtype).tiny), matrix=matrix)

    def _sum_powers(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[PowerSum]:
        assert at is not None  # Tiles always use the product.
        (i, j), step = at, max(256, GATHERED_CELLS // self.size)
        total = np.empty(len(i))
        for start in range(0, len(i), step):
            check_stop()
            span = slice(start, start + step)
            # Subtracting before whitening keeps the digits of near pairs.
            whitened = self.whitening(differences(x.rows, y.rows, i[span], j[span]))
            each = np.arange(len(whitened))
            (total[span],) = reduce.pairs(reduce.PRODUCT, "add", whitened, whitened, each, each)
        return self.complete_sums(PowerSum(total), x, y, at)


class _Operand(NamedTuple):
    """Rows less `centre`, with their norms in two more columns, and their shares of the error."""

    rows: np.ndarray | reduce.Packed
    error: np.ndarray
    centre: np.ndarray


def _left_operand(
    batch: PreparedRows, centre: np.ndarray, kernel: Minkowski, dtype: np.dtype
) -> _Operand:
    """Each row as [u, −|u|²/2, 1]."""
    rows, origin, scale = kernel.as_points(batch.rows, centre)
    info, features = np.finfo(dtype), rows.shape[1]
    operand = borrow((len(rows), features + 2), dtype)
    norms = with_norms(rows, origin, scale, float(info.max) / 16, operand)
    relative = (reduce.roundings(features + 2) + SLACK) * float(info.eps) / 2
    relative += (min(features, RUN) + features // RUN) * np.finfo(float).eps / 2
    underflow = 2 * float(info.tiny) * (features + 2)
    error = np.where(batch.incomplete, np.nan, relative * norms + underflow).astype(dtype)
    return _Operand(operand, error, centre)


def _right_operand(make_left: Callable[[], _Operand]) -> _Operand:
    """Each row as −2·[v, 1, −|v|²/2], packed."""
    left = make_left()
    assert isinstance(left.rows, np.ndarray)
    packed = reduce.pack(left.rows, left.rows.dtype, factor=-2)
    packed.groups[:, -2:] = packed.groups[:, :-3:-1]
    return left._replace(rows=packed)


def rough_squares(
    x: PreparedRows, y: PreparedRows, kernel: Minkowski, dtype: np.dtype
) -> tuple[reduce.Reduction, np.ndarray, np.ndarray]:
    """Squared distances between the rows after a linear map, and a margin for each row.

    Each is within its two rows' margins of the truth. A NaN margin marks an undefined row.

    With both sides centred, d² = |u|² + |v|² − 2u·v. If r roundings lie between a term and the
    total, the error is at most (r + SLACK) · unit roundoff · (|u|² + |v|²), since no partial sum
    of −2u·v exceeds |u|² + |v|².
    """
    centre = y.centre()
    own, theirs = (partial(_left_operand, side, centre, kernel, dtype) for side in (x, y))
    # x meets many centres, and keeps only the latest.
    left = x.cache.get((_left_operand, dtype, id(centre)), own, size=1)
    make_right = partial(_right_operand, (lambda: left) if x is y else theirs)
    right = y.cache.get((_right_operand, dtype), make_right)
    assert isinstance(left.rows, np.ndarray) and isinstance(right.rows, reduce.Packed)
    reduction = reduce.Reduction(reduce.PRODUCT, "add", left.rows, right.rows, (), x is y)
    return reduction, left.error, right.error
