"""Metrics that are a plain term, and need just a little more: Gower, Hamming and dot."""

import numpy as np

from chunkdist.kernels.formula import Operand
from chunkdist.kernels.numerics import inverse
from chunkdist.metrics.batch import Batch, Pairs, Sums, shared_features
from chunkdist.metrics.definition import Metric
from chunkdist.metrics.geometry import Geometry
from chunkdist.metrics.kernel import Settings, TermKernel


def share_of_range(u: Operand, v: Operand, scale: Operand) -> Operand:
    return np.where(u == v, 0, np.minimum(np.abs(u - v) * scale, 1))


class Gower(TermKernel):
    """Nominal values arrive as whole-number codes, so with a range of 1 they score 0 or 1."""

    statistics = "spread"
    columns = "mixed"
    gaps = "omit"

    def __init__(self, metric: Metric, settings: Settings) -> None:
        super().__init__(metric, settings)
        assert settings.statistics is not None
        moments, nominal = settings.statistics.moments, settings.statistics.nominal
        half_range = np.where(moments.varies, moments.high / 2 - moments.low / 2, np.inf)
        # Any difference is beyond the range of a feature that was constant.
        self.scale = np.where(nominal, 1, np.where(moments.varies, inverse(half_range) / 2, np.inf))


class Hamming(TermKernel):
    columns = "identifiers"


class Dot(TermKernel):
    def sum_features(self, x: Batch, y: Batch, at: Pairs | None) -> Sums[list[np.ndarray]]:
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
