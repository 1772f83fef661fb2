"""Metrics that are a plain term, and need just a little more."""

import numpy as np

from chunkdist.kernels.kernel import Definition, TermKernel
from chunkdist.kernels.prepared import Geometry, Pairs, PreparedRows, Sums, shared_features
from chunkdist.kernels.settings import Settings
from chunkdist.loops import reduce
from chunkdist.loops.formula import Operand
from chunkdist.loops.numerics import inverse
from chunkdist.runtime.cache import cached

SHRINK = 2.0**-64


def share_of_range(u: Operand, v: Operand, scale: Operand) -> Operand:
    return np.where(u == v, 0, np.minimum(np.abs(u - v) * scale, 1))


class Gower(TermKernel):
    """Gower's distance. Nominal values come as whole codes, which a range of 1 scores 0 or 1."""

    statistics = "spread"
    columns = "mixed"
    gaps = "omit"

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        assert settings.statistics is not None
        moments, nominal = settings.statistics.moments, settings.statistics.nominal
        half_range = np.where(moments.varies, moments.high / 2 - moments.low / 2, np.inf)
        # Any difference is beyond the range of a feature that was constant.
        self.scale = np.where(nominal, 1, np.where(moments.varies, inverse(half_range) / 2, np.inf))


def canberra(u: Operand, v: Operand) -> Operand:
    size = np.abs(u) + np.abs(v)
    return np.abs(u - v) / np.where(size == 0, 1, size)


def braycurtis(u: Operand, v: Operand) -> tuple[Operand, Operand]:
    return np.abs(u - v), np.abs(u + v)


def _canberra_of_halves(u: Operand, v: Operand) -> Operand:
    half = np.where(np.abs(u) > 1, 0.5, 1)
    return canberra(u * half, v * half)


def _shrunk_braycurtis(u: Operand, v: Operand) -> tuple[Operand, Operand]:
    return braycurtis(u * SHRINK, v * SHRINK)


@cached
def _largest(batch: PreparedRows) -> float:
    return np.fmax.reduce(np.abs(batch.rows), axis=None, initial=0)


class Canberra(TermKernel):
    """The Canberra distance, from halved values where a sum could overflow."""

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        largest = max(_largest(x), _largest(y))
        may_overflow = largest > np.finfo(self.arithmetic(x, y)).max / 2  # In |u| + |v|.
        return self.sum_term(_canberra_of_halves if may_overflow else canberra, np.add, x, y, at)


class BrayCurtis(TermKernel):
    """The Bray-Curtis distance, with a shrunk copy of each sum for where it overflows."""

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        sums = super().sum_features(x, y, at)
        if all(np.isfinite(total).all() for total in sums.totals):
            sums.totals += [total * SHRINK for total in sums.totals]
        else:
            sums.totals += self.sum_term(_shrunk_braycurtis, np.add, x, y, at).totals
        return sums


class Hamming(TermKernel):
    """The share of features that differ."""

    parameters = ("w", "packed")
    columns = "identifiers"


class Dot(TermKernel):
    """The dot product, scaled where its terms overflow."""

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        sums = super().sum_features(x, y, at)
        (total,) = sums.totals
        if np.isfinite(total.sum()):
            return sums
        # Products that overflow may still cancel, or have a sign.
        places = np.nonzero(
            ~np.isfinite(total) & (self.omits | ~(sums.x_incomplete | sums.y_incomplete))
        )
        i, j = places if at is None else (at[0][places], at[1][places])
        for span, u, v in shared_features(x.rows, y.rows, i, j):
            u_exponent, v_exponent = (
                np.frexp(np.fmax.reduce(abs(each), axis=1))[1] for each in (u, v)
            )
            terms = np.ldexp(u, -u_exponent[:, None]) * np.ldexp(v, -v_exponent[:, None])
            small = np.nansum(terms if self.w is None else terms * self.w, axis=1)
            total[tuple(each[span] for each in places)] = np.ldexp(small, u_exponent + v_exponent)
        return sums

    def geometry(self) -> Geometry:
        scale = None if self.w is None else np.sqrt(self.w)
        return Geometry(np.negative, float(np.finfo(self.dtype).tiny), scale=scale, is_product=True)


def _agreement(u: Operand, v: Operand) -> tuple[Operand, ...]:
    return u * v, u * (1 - v), (1 - u) * v, (1 - u) * (1 - v)


@cached
def _trues(batch: PreparedRows) -> np.ndarray:
    return batch.rows.sum(axis=1, dtype=float)


class Boolean(TermKernel):
    """Metrics of truth values. `finish` takes the counts true in both, first, second, neither."""

    parameters = ("w", "packed")

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch.rows = np.abs(np.sign(batch.raw)).astype(np.float32, copy=False)
        return batch

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        if at is not None or self.w is not None or self.has_gaps_to_omit(x, y):
            return self.sum_term(_agreement, np.add, x, y, at)
        # Whole counts are exact, in float32 too, so one product gives all four.
        both = reduce.tile(reduce.PRODUCT, "add", x.rows, y.packed(y.rows.dtype))[0].astype(float)
        x_trues = _trues(x)[:, None]
        first, second = x_trues - both, _trues(y) - both
        neither = (x.rows.shape[1] - x_trues) - second
        return self.complete_sums([both, first, second, neither], x, y, None)
