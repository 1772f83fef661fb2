"""Metrics of the angle between two rows: cosine, Pearson, Spearman and their relatives.

All start from the squared distance between the rows scaled to length 1, which is 2(1 − r) and
keeps its digits for near pairs. Each panel of features is scaled on its own. Its sums carry the
rows' means and spreads, from which panels merge exactly, so long rows need no earlier pass.
"""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from chunkdist.kernels.angle_sums import (
    RAW_SUMS,
    Angle,
    RowMoments,
    from_raw_sums,
    moments_at,
    panel_angles,
    shared_tile,
    spreads_at,
)
from chunkdist.kernels.kernel import Definition, Kernel, Shortcut, no_results
from chunkdist.kernels.minkowski import TOLERANCE, SquaredEuclidean
from chunkdist.kernels.prepared import (
    Geometry,
    Pairs,
    PreparedRows,
    RowSummary,
    Sums,
    picks,
    shared_features,
    signed_root,
)
from chunkdist.kernels.settings import Settings
from chunkdist.loops import reduce
from chunkdist.loops.codes import EPSILON
from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.formula import Operand
from chunkdist.loops.numerics import FLOAT32, FLOAT64, ratio
from chunkdist.loops.ranks import Ties, average_ranks, shared_rank_sums
from chunkdist.loops.rows import unit_rows
from chunkdist.runtime.cache import cached
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop

ROUNDING = 2.0**-48  # Of a squared distance near 2.
FEW_FOR_FLOAT64 = 16  # With so few long rows, their products cost less than reading them.
RANKED_CELLS = 2**26  # Between two looks at whether the job was stopped.


# A metric's `finish` takes the square, the spreads of both rows, and the features' weight.


def half_square(square: Operand, u: Operand, v: Operand, weight: Operand) -> Operand:
    """1 − r, or NaN where a row has no length. Rows with nothing in common tie exactly."""
    half = np.where(np.abs(square - 2) < ROUNDING, 1, square * 0.5)
    return np.where((u == 0) | (v == 0), np.nan, half)


def cosine(square: Operand, u: Operand, v: Operand, weight: Operand) -> Operand:
    return 1 - half_square(square, u, v, weight)


def normalized_square(square: Operand, u: Operand, v: Operand, weight: Operand) -> Operand:
    larger = np.maximum(u, v)
    share, rest = ratio(np.minimum(u, v), larger), ratio(u - v, larger)
    return (rest * rest + share * square) / (2 + 2 * share * share)


def covariance(square: Operand, u: Operand, v: Operand, weight: Operand) -> Operand:
    return (1 - square / 2) * u * v * (weight / (weight - 1))


class Cosine(Kernel[Angle]):
    """Metrics of the angle between two rows as they are."""

    undefined_rows: ClassVar[Literal["zero", "constant"] | None] = "zero"
    is_an_angle = True

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        plain = replace(settings, w=None, min_periods=None)
        self._unit_distance = SquaredEuclidean(metric, plain)
        self._finish = Finish(metric.finish or half_square, metric.bounds)

    def geometry(self) -> Geometry | None:
        limits = np.finfo(self.dtype)
        least_step = float(limits.eps if self.metric.similarity else limits.tiny)
        geometry = Geometry(self._distance_of, (2 * least_step) ** 0.5)
        if self.w is not None or self.columns == "ranks":
            return geometry
        return replace(geometry, unit_rows="centred" if self.centred else "plain")

    def shortcut(self) -> Shortcut | None:
        if self.w is not None or self.columns == "ranks" or not self.is_an_angle:
            return None
        error = 3 * reduce.pair_roundings(self.size) * EPSILON
        finish = from_raw_sums(self._finish, self.metric.similarity)
        return Shortcut(
            RAW_SUMS[self.centred], (), finish, (self.size, error / TOLERANCE[self.dtype])
        )

    def _distance_of(self, values: np.ndarray) -> np.ndarray:
        return signed_root(2 * (1 - values if self.metric.similarity else values))

    def _unit_rows(self, values: np.ndarray) -> tuple[np.ndarray, RowSummary]:
        rows, summary = unit_rows(values, self.w, self.centred)
        return rows, RowSummary(*summary)

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch.rows, batch.summary = self._unit_rows(batch.raw)
        return batch

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[Angle]:
        if not self.has_gaps_to_omit(x, y):
            powers = self._unit_distance.sum_features(x, y, at).totals
            square = powers.total if powers.unit is None else powers.total * powers.unit**2
            i, j = picks(at)
            pick = moments_at if self.is_panel else spreads_at
            angle = Angle(square, pick(x.summary, i), pick(y.summary, j))
            return self.complete_sums(angle, x, y, at)
        if at is not None:
            return self._pairs_with_gaps(x, y, *at)
        wants_moments = self.is_panel or not self.is_an_angle
        sums = shared_tile(x, y, self.w, self.centred, wants_moments)
        i, j = np.divmod(np.flatnonzero(np.isnan(sums.totals.square)), len(y))
        if not len(i):
            return sums
        exact = self._pairs_with_gaps(x, y, i, j)
        if wants_moments:
            for rough_array, exact_array in zip(sums.totals.arrays, exact.totals.arrays):
                rough_array[i, j] = exact_array
        else:
            square, u, v = exact.totals
            sums.totals.square[i, j] = np.where((u.spread == 0) | (v.spread == 0), np.nan, square)
        np.asarray(sums.weight)[i, j] = exact.weight
        return sums

    def counts(self, x: PreparedRows, y: PreparedRows, at: Pairs) -> np.ndarray | int:
        if not self.has_gaps_to_omit(x, y):
            return self.complete_sums(None, x, y, at).count
        return self.sum_term(no_results, np.add, x, y, at).count

    def sum_panel(self, x: np.ndarray, y: np.ndarray, at: Pairs | None) -> Sums[Angle]:
        """A tile comes from products of the rows nearly as they are, where that loses nothing."""
        if at is not None or self.w is not None or self.is_reproducible:
            return super().sum_panel(x, y, at)
        is_single = np.result_type(x, y, self.dtype) == FLOAT32 and self.is_an_angle
        types = [FLOAT32] * (is_single and min(len(x), len(y)) > FEW_FOR_FLOAT64) + [FLOAT64]
        attempts = (panel_angles(x, y, dtype, self.centred) for dtype in types)
        if not (found := next(filter(None, attempts), None)):
            return super().sum_panel(x, y, at)
        angle, is_doubtful = found
        square = angle.square
        if y is x:
            np.fill_diagonal(square, 0)
            np.fill_diagonal(is_doubtful, val=False)
        if is_doubtful.any():
            near = np.nonzero(is_doubtful)
            (rows, i), (columns, j) = (np.unique(each, return_inverse=True) for each in near)
            square[near] = super().sum_panel(x[rows], y[columns], (i, j)).totals.square
        no_gaps = np.zeros((len(x), 1), bool), np.zeros(len(y), bool)
        return Sums(angle, *no_gaps, x.shape[1], x.shape[1])

    def _pairs_with_gaps(
        self, x: PreparedRows, y: PreparedRows, i: np.ndarray, j: np.ndarray
    ) -> Sums[Angle]:
        count, weight, square = np.empty((3, len(i)))
        u_side, v_side = np.empty((2, len(RowMoments._fields), len(i)))
        for span, u, v in shared_features(x.raw, y.raw, i, j):
            count[span] = (~np.isnan(u) & (True if self.w is None else self.w > 0)).sum(axis=1)
            (u, u_summary), (v, v_summary) = map(self._unit_rows, (u, v))
            weight[span] = u_summary.weight
            square[span] = np.nansum((u - v) ** 2, axis=1)
            u_side[:, span], v_side[:, span] = moments_at(u_summary), moments_at(v_summary)
        angle = Angle(square, RowMoments(*u_side), RowMoments(*v_side))
        return Sums(angle, x.incomplete[i], y.incomplete[j], count, weight)

    def merge_totals(self, a: Sums[Angle], b: Sums[Angle]) -> Angle:
        a_share, b_share = (ratio(each.weight, a.weight + b.weight) for each in (a, b))
        sides, directions = [], []
        for first, second in ((a.totals.u, b.totals.u), (a.totals.v, b.totals.v)):
            origin = np.where(a_share > 0, first.origin, second.origin)
            offset = np.where(a_share > 0, first.offset, second.offset)
            shift = np.where(b_share > 0, (second.origin - origin) + (second.offset - offset), 0)
            # The whole unit row lies along its two panels and the step between their means.
            along = [first.spread * np.sqrt(a_share), second.spread * np.sqrt(b_share),
                     shift * np.sqrt(a_share * b_share)]  # fmt: skip
            spread = np.hypot(np.hypot(along[0], along[1]), along[2])
            directions.append([ratio(each, spread) for each in along])
            sides.append(RowMoments(origin, offset + shift * b_share, spread))
        u, v = directions
        square = u[0] * v[0] * a.totals.square + u[1] * v[1] * b.totals.square
        return Angle(square + sum((one - other) ** 2 for one, other in zip(u, v)), *sides)

    def write_values(self, sums: Sums[Angle], out: np.ndarray) -> None:
        square, u, v = sums.totals
        evaluate(self._finish, out, square, u.spread, v.spread, np.float64(sums.weight))

    def write_tile(self, x: PreparedRows, y: PreparedRows, out: np.ndarray) -> None:
        if self.has_gaps_to_omit(x, y):
            super().write_tile(x, y, out)
            return
        spreads = moments_at(x.summary).spread[:, None], moments_at(y.summary).spread
        weight = np.float64(self.complete_sums(None, x, y, None).weight)
        doubtful = self._unit_distance.write_roughly(x, y, self._finish, out, *spreads, weight)
        self.mend(x, y, doubtful, out)


def student_p_values(distances: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Two-sided p-values from Student's t. That two points correlate perfectly shows nothing."""
    unexplained, degrees = np.clip(distances * (2 - distances), 0, 1), features - 2
    return np.where(degrees > 0, special.betainc(np.maximum(degrees, 1) / 2, 0.5, unexplained), 1)


class Pearson(Cosine):
    """The cosine of two rows, each less its mean."""

    undefined_rows: ClassVar[Literal["zero", "constant"] | None] = "constant"
    centred = True
    p_values: ClassVar[Any] = staticmethod(student_p_values)


class CentredSpreads(Pearson):
    """Centred metrics that use the rows' spreads too, and so are defined for a constant row."""

    undefined_rows = p_values = None
    is_an_angle = False

    def geometry(self) -> None:
        return None


@cached
def _ties(batch: PreparedRows) -> Ties:
    return Ties.of(batch.raw)


class Spearman(Pearson):
    """Pearson's correlation of each row's average ranks."""

    parameters = ()
    columns = "ranks"
    whole_rows = True

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch.raw = average_ranks(batch.raw, np.argsort(batch.raw, axis=1))
        return super().transform(batch)

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[Angle]:
        if not self.has_gaps_to_omit(x, y):
            return super().sum_features(x, y, at)
        down, across = picks(at)
        if at is not None:
            count, square, u, v = self._ranked_anew(x, y, *at)
        else:  # Two complete rows keep their ranks, and their product is far cheaper.
            square = self._unit_distance.sum_features(x, y, None).totals.total
            u, v = (
                np.broadcast_to(s, square.shape).copy()
                for s in (moments_at(x.summary, down).spread, moments_at(y.summary).spread)
            )
            count = np.full(square.shape, float(self.size))
            square = square.astype(float)
            i, j = np.nonzero(x.incomplete[down] | y.incomplete)
            count[i, j], square[i, j], u[i, j], v[i, j] = self._ranked_anew(x, y, i, j)
        angle = Angle(square, RowMoments(u, u, u), RowMoments(v, v, v))
        return Sums(angle, x.incomplete[down], y.incomplete[across], count, count)

    def _ranked_anew(
        self, x: PreparedRows, y: PreparedRows, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """The count, the square and both spreads, from the features that each pair shares."""
        sums, i, j = np.empty((4, len(i))), np.ascontiguousarray(i), np.ascontiguousarray(j)
        for span in spans(len(i), 1 + RANKED_CELLS // self.size):
            check_stop()
            sums[:, span] = shared_rank_sums(_ties(x), _ties(y), i[span], j[span])
        count, uu, vv, uv = sums
        u, v = np.sqrt(uu), np.sqrt(vv)
        # Σ(a − b)² is exact, so this keeps the digits of near pairs.
        square = ratio((uu + vv - 2 * uv) - ratio(uu - vv, u + v) ** 2, u * v)
        return np.array([count, square, u, v])
