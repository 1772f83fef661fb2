"""Quick ways to the angles between rows. Each says which pairs it may have got wrong."""

from functools import cache
from typing import NamedTuple

import numpy as np

from chunkdist.kernels.minkowski import SAFE, TOLERANCE
from chunkdist.kernels.prepared import PreparedRows, RowSummary, Sums
from chunkdist.loops import long_rows, reduce
from chunkdist.loops.codes import EPSILON
from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.formula import Operand, trace
from chunkdist.loops.gaps import few_features, sums_where_present
from chunkdist.loops.lanes import LANES
from chunkdist.loops.layouts import row_major, transpose_into
from chunkdist.loops.numerics import FLOAT32, FLOAT64, borrow, ratio


class RowMoments(NamedTuple):
    """One row of a pair, over the features so far. Its mean is origin + offset."""

    origin: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


class Angle(NamedTuple):
    """The totals of a pair, from which its angle follows."""

    square: np.ndarray
    """The squared distance between the unit rows."""
    u: RowMoments
    v: RowMoments

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.square, *self.u, *self.v


def moments_at(summary: RowSummary | None, at: object = np.s_[:]) -> RowMoments:
    assert summary is not None
    return RowMoments(summary.origin[at], summary.offset[at], summary.spread[at])  # type: ignore[call-overload]


def spreads_at(summary: RowSummary | None, at: object) -> RowMoments:
    """The moments of sums that will not merge, and so need no means."""
    assert summary is not None
    spread = summary.spread.take(at) if isinstance(at, np.ndarray) else summary.spread[at]  # type: ignore[call-overload]
    return RowMoments(spread, spread, spread)


# Rows as they were read

RAW_SUMS = {
    False: trace(lambda u, v: (u * v, u * u, v * v), 2),
    True: trace(lambda u, v: (u * v, u * u, v * v, u, v), 2),
}
"""What an angle follows from, for rows as they are and for centred ones."""


@cache
def from_raw_sums(finish: Finish, is_similarity: bool) -> Finish:
    """A value from `RAW_SUMS`; NaN unless at least `least` of them is left after cancelling."""

    def from_sums(features: Operand, least: Operand, *sums: Operand) -> Operand:
        uv, uu, vv = product, u_square, v_square = sums[:3]
        if sums[3:]:
            u, v = sums[3:]
            product, u_square, v_square = (
                uv - u * v / features,
                uu - u * u / features,
                vv - v * v / features,
            )
        r = product / (np.sqrt(u_square) * np.sqrt(v_square))
        # A similarity near 0 may be off by a thousandth of the relative tolerance.
        left = np.minimum(1 - r, np.abs(r) + 1e-3) if is_similarity else 1 - r
        is_sound = (left * u_square > least * uu) & (left * v_square > least * vv)
        is_sound = is_sound & (u_square > 1e-200) & (v_square > 1e-200) & (uu + vv < 1e200)
        return np.where(is_sound, finish(2 - 2 * r, u_square, v_square, features), np.nan)

    return Finish(from_sums)


# Long rows

MOST_CANCELLING = {FLOAT32: 1.45, FLOAT64: 8}
"""By how much a row's rough mean may raise its squares. In float32, that keeps the absolute error
of a similarity below 1e-6."""


class _Side(NamedTuple):
    """What is known of some features of long rows without gaps."""

    moments: RowMoments
    inverse_lengths: np.ndarray
    error: np.ndarray
    """Each row's share of the rounding error in a pair's square, in units of the tolerance."""

    @classmethod
    def of(
        cls, rows: np.ndarray, sums: long_rows.RowSums, dtype: np.dtype, is_centred: bool
    ) -> "_Side | None":
        """None if some row could overflow, or lose its spread to rounding."""
        (origin, total, squares), features = sums, rows.shape[1]
        offset = total * (is_centred / features)
        centred = squares - total * offset
        is_sound = (centred > SAFE[dtype]) & (squares < 1 / SAFE[dtype])
        is_sound &= MOST_CANCELLING[dtype] * centred > squares
        if (rows[~is_sound] != origin[~is_sound, None]).any():  # What leaves zeros is sound too.
            return None
        roundings = long_rows.roundings(dtype) * np.finfo(dtype).eps
        roundings += (features / 128 + 256) * EPSILON
        error = ratio(squares, centred) * (roundings / 2 / TOLERANCE[dtype])
        moments = RowMoments(origin, offset, np.sqrt(centred / features))
        return cls(moments, ratio(is_sound, np.sqrt(centred)), error)


def panel_angles(
    x: np.ndarray, y: np.ndarray, dtype: np.dtype, is_centred: bool
) -> tuple[Angle, np.ndarray] | None:
    """A tile from the products of long rows, and which pairs may have lost too many digits.

    It is None if some row has a gap or does not suit products.
    """
    if not (found := long_rows.moved_products(x, y, dtype, is_centred)):
        return None
    products, x_sums, y_sums = found
    u = _Side.of(x, x_sums, dtype, is_centred)
    v = u if y is x else _Side.of(y, y_sums, dtype, is_centred)
    if u is None or v is None:
        return None
    products -= np.outer(u.moments.offset * x.shape[1], v.moments.offset)
    square = 2 - products * np.outer(2 * u.inverse_lengths, v.inverse_lengths)
    angle = Angle(square, RowMoments(*(each[:, None] for each in u.moments)), v.moments)
    return angle, square < u.error[:, None] + v.error


# Rows with gaps


class _Gappy(NamedTuple):
    """Unit rows with zeros for their gaps, and what each feature adds to the sums of a pair."""

    rows: np.ndarray
    packed: reduce.Packed
    few: tuple[np.ndarray, np.ndarray, np.ndarray]
    terms: np.ndarray
    """Of shape (terms, features, rows): the square, the weighted value, the weight, and a count."""
    totals: np.ndarray

    @classmethod
    def of(cls, batch: PreparedRows, w: np.ndarray | None) -> "_Gappy":
        def make() -> _Gappy:
            is_present = batch.rows == batch.rows
            rows = np.where(is_present, batch.rows, 0)
            terms = [rows * rows, rows, is_present]
            if w is not None:
                terms[1:] = rows * np.sqrt(w), is_present * w, is_present & (w > 0)
            # With an odd number of vectors, features do not compete for places in the cache.
            room = (-(-len(rows) // LANES) | 1) * LANES
            by_feature = borrow((len(terms), rows.shape[1], room), FLOAT64)
            by_feature[:, :, len(rows) :] = 0
            for plane, each in zip(by_feature, terms):
                transpose_into(plane[:, : len(rows)], each.astype(float, copy=False))
            totals = by_feature.sum(axis=1)
            return cls(
                rows, reduce.pack(rows, FLOAT64), few_features(is_present), by_feature, totals
            )

        return batch.cache.get(_Gappy, make)

    def sums_against(self, other: "_Gappy", terms: int | None = None) -> np.ndarray:
        """Its first terms over the features that each row of `other` has: (terms, other's, own)."""
        sums = borrow((terms or len(self.terms), len(other.rows), len(self.rows)), FLOAT64)
        sums_where_present(self.terms, self.totals, other.few, sums)
        return sums


def _shared_square(centring: Operand, weight: Operand, *sums: Operand) -> Operand:
    uv, uu, vv, u, v = sums
    share = centring / weight
    u_square, v_square = uu - u * u * share, vv - v * v * share
    square = 2 - 2 * (uv - u * v * share) / (np.sqrt(u_square) * np.sqrt(v_square))
    is_sound = (u_square > uu / 2) & (v_square > vv / 2) & (np.minimum(uu, vv) > 1e-200)
    return np.where(is_sound & (square > 1e-3), square, np.where(weight == 0, 2, np.nan))


def shared_tile(
    x: PreparedRows, y: PreparedRows, w: np.ndarray | None, is_centred: bool, wants_moments: bool
) -> Sums[Angle]:
    """A tile over the features that each pair shares. Its square is NaN where digits were lost."""
    assert x.summary is not None and y.summary is not None
    own, theirs = _Gappy.of(x, w), _Gappy.of(y, w)
    (uv,) = reduce.tile(reduce.PRODUCT, "add", own.rows, theirs.packed)
    vv, v, weight, *counts = theirs.sums_against(own)
    uu, u, *weights = (row_major(each.T) for each in own.sums_against(theirs, 2 + (w is not None)))
    count = [weight, *counts][-1]
    if weights:  # So that it rounds alike, whichever row comes first.
        weight = (weight + weights[0]) / 2
    evaluate(Finish(_shared_square), uv, np.float64(is_centred), weight, uv, uu, vv, u, v)

    def moments(squares: np.ndarray, total: np.ndarray, whole: RowSummary) -> RowMoments:
        if not wants_moments:
            return RowMoments(*[np.ones((1, 1))] * 3)
        mean = np.where(weight == 0, 0, total / weight * is_centred)
        spread = np.where(weight == 0, 0, np.sqrt(np.abs(squares - total * mean) / weight))
        size, origin = whole.spread * np.sqrt(whole.weight), np.broadcast_to(whole.origin, uv.shape)
        return RowMoments(origin.copy(), whole.offset + mean * size, spread * size)

    down = RowSummary(*(each[:, None] for each in x.summary))
    angle = Angle(uv, moments(uu, u, down), moments(vv, v, y.summary))
    return Sums(angle, x.incomplete[:, None], y.incomplete, count, weight)
