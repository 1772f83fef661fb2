"""Metrics that are a plain term, and need just a little more."""

import numpy as np

from chunkdist.kernels.geometry import Geometry
from chunkdist.kernels.kernel import Definition, TermKernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, shared_features
from chunkdist.kernels.settings import Settings
from chunkdist.loops.formula import Operand
from chunkdist.loops.numerics import inverse
from chunkdist.runtime.cache import cached

SHRINK = 2.0**-64


def share_of_range(u: Operand, v: Operand, scale: Operand) -> Operand:
    return np.where(u == v, 0, np.minimum(np.abs(u - v) * scale, 1))


class Gower(TermKernel):
    """Nominal values arrive as whole-number codes, so with a range of 1 they score 0 or 1."""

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
    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        largest = max(_largest(x), _largest(y))
        may_overflow = largest > np.finfo(self.arithmetic(x, y)).max / 2  # In |u| + |v|.
        return self.sum_term(_canberra_of_halves if may_overflow else canberra, np.add, x, y, at)


class BrayCurtis(TermKernel):
    """It has each sum twice. The shrunk pair stands in where the plain one overflows."""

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
    columns = "identifiers"


class Dot(TermKernel):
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
