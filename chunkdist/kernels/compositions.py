"""Metrics of rows that are parts of a whole: Jensen-Shannon, Hellinger and Aitchison."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from chunkdist.kernels.kernel import Definition, Domain, TermKernel
from chunkdist.kernels.minkowski import SLACK, TOLERANCE, Euclidean, PowerSum
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, shared_features
from chunkdist.kernels.settings import Settings
from chunkdist.loops import reduce
from chunkdist.loops.elementwise import Finish
from chunkdist.loops.endings import Trusted
from chunkdist.loops.formula import Operand
from chunkdist.loops.numerics import FLOAT64, ratio
from chunkdist.runtime.cache import cached

UNIT_ROUNDOFF = 2.0**-53
NOT_NEGATIVE = "compares proportions, which are not negative"


def divergence(p: Operand, q: Operand) -> Operand:
    """(p·log(p/m) + q·log(q/m)) / 2, where m is their mean."""
    total, larger = p + q, np.maximum(p, q)
    inverse = 2 / np.maximum(total, 1e-300)
    direct = p * np.log(np.maximum(p * inverse, 1e-300)) + q * np.log(
        np.maximum(q * inverse, 1e-300)
    )
    # For near values the two logarithms cancel, and a series takes over.
    t2, series = ((p - q) * inverse * 0.5) ** 2, 0.0
    for n in range(6, 0, -1):
        series = (series + 1 / (2 * n * (2 * n - 1))) * t2
    return np.where((t2 < 0.005) | (larger < 1e-290), total * series, direct) * 0.5


def _mixture_entropy(p: Operand, q: Operand) -> Operand:
    """A term with one logarithm, which sums to twice the divergence plus both entropies."""
    total = p + q
    return -total * np.log(np.maximum(total * 0.5, 1e-300))


def _from_entropies(mixture: Operand, u_entropy: Operand, v_entropy: Operand) -> Operand:
    return np.sqrt((mixture - (u_entropy + v_entropy)) * 0.5)


@cached
def _entropies(batch: PreparedRows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's, and its floor: below two rows' floors, added, too many digits cancel."""
    entropies = special.entr(batch.rows).sum(axis=1)
    error = (reduce.roundings(batch.rows.shape[1]) + SLACK) * UNIT_ROUNDOFF * (entropies + 1)
    return entropies, entropies + error / TOLERANCE[FLOAT64]


def _as_proportions(batch: PreparedRows) -> PreparedRows:
    """The rows scaled to sum to 1. A zero row has no proportions, so all of it is missing."""
    scaled = ratio(batch.raw, np.fmax.reduce(batch.raw, axis=1, dtype=float)[:, None])
    totals = np.nansum(scaled, axis=1)
    batch.rows = scaled / np.where(totals > 0, totals, np.nan)[:, None]
    batch.incomplete |= totals == 0
    return batch


def _pairs_with_gaps(
    x: PreparedRows, y: PreparedRows, sums: Sums, at: Pairs | None
) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]]:
    """Where such pairs are in `sums`, and their rows: the whole is what a pair shares."""
    places = np.nonzero(sums.x_incomplete | sums.y_incomplete)
    i, j = places if at is None else (at[0][places], at[1][places])
    for span, u, v in shared_features(x.raw, y.raw, i, j):
        yield tuple(each[span] for each in places), u, v


class JensenShannon(TermKernel):
    """The root of the Jensen-Shannon divergence between two rows' proportions."""

    parameters = ()
    undefined_rows = "zero"
    whole_rows = True

    @classmethod
    def domain(cls, settings: Settings) -> Domain:
        return Domain(0, np.inf, f"jensenshannon {NOT_NEGATIVE}")

    def transform(self, batch: PreparedRows) -> PreparedRows:
        return _as_proportions(batch)

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        sums = super().sum_features(x, y, at)
        for places, u, v in _pairs_with_gaps(x, y, sums, at) if self.omits else ():
            each = np.arange(len(u))
            shared = super().sum_features(self.prepare(u), self.prepare(v), (each, each))
            sums.totals[0][places] = np.where(shared.count == 0, np.nan, shared.totals[0])
        return sums

    def write_tile(self, x: PreparedRows, y: PreparedRows, out: np.ndarray) -> None:
        if self.has_gaps_to_omit(x, y):
            super().write_tile(x, y, out)
            return
        (down, x_floor), (across, y_floor) = _entropies(x), _entropies(y)
        trusted = Trusted(x_floor, y_floor, np.float64(np.inf))
        finish = Finish(_from_entropies, self.metric.bounds)
        mixtures = self.reduction(_mixture_entropy, np.add, x, y)
        self.mend(x, y, mixtures.finish(trusted, finish, out, down[:, None], across), out)


class _EuclideanComposition(Euclidean):
    """The Euclidean distance between rows that `transform` has rescaled."""

    parameters = ()
    whole_rows = True
    least_product_rows = 0

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        # Only the product checks its own error, of which rounding the rescaled rows is a part.
        self.allows_float32 = self.uses_product and not self.omits

    def shortcut(self) -> None:
        return None

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[PowerSum]:
        sums = super().sum_features(x, y, at)
        for places, u, v in _pairs_with_gaps(x, y, sums, at) if self.omits else ():
            each = np.arange(len(u))
            shared = super().sum_features(self.prepare(u), self.prepare(v), (each, each))
            shared.totals.total[shared.count == 0] = np.nan
            sums.totals[places] = shared.totals
        return sums


class Hellinger(_EuclideanComposition):
    """Euclidean distance between the roots of two rows' proportions."""

    undefined_rows = "zero"

    @classmethod
    def domain(cls, settings: Settings) -> Domain:
        return Domain(0, np.inf, f"hellinger {NOT_NEGATIVE}")

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch = _as_proportions(batch)
        batch.rows = np.sqrt(batch.rows / 2)
        return batch


class Aitchison(_EuclideanComposition):
    """Euclidean distance between two rows' centred logarithms."""

    @classmethod
    def domain(cls, settings: Settings) -> Domain:
        least = float(np.finfo(float).smallest_subnormal)
        return Domain(least, np.inf, "aitchison takes logarithms, so values must be positive")

    def transform(self, batch: PreparedRows) -> PreparedRows:
        # Taking out the row's own power of two keeps the logarithms small, and so their errors.
        mantissas, exponents = np.frexp(batch.raw.astype(float))
        largest = np.frexp(np.fmax.reduce(batch.raw, axis=1, dtype=float))[1]
        logs = np.log(mantissas) + (exponents - largest[:, None]) * np.log(2)
        means = ratio(np.nansum(logs, axis=1), np.count_nonzero(logs == logs, axis=1))
        batch.rows = logs - means[:, None]
        return batch
