"""Kendall's tau-b: how much more often two rows order two features alike than not."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from chunkdist.kernels.kernel import Definition, Kernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, pairs_of_tile
from chunkdist.kernels.settings import Settings
from chunkdist.loops.concordance import concordance, rank_tables
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop

TILE_CELLS, CELLS_AT_ONCE = 2**21, 2**24  # Pairs times features: some 0.02 s, and 0.2 s.


def _normal_p_values(distances: np.ndarray, sample_sizes: np.ndarray) -> np.ndarray:
    return special.erfc(np.abs(1 - distances) * np.sqrt(sample_sizes / 2))


def _untied_pairs(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many pairs of features either row tells apart."""
    count, _, u_ties, _, v_ties, _ = totals
    return (count * (count - 1) - u_ties) / 2, (count * (count - 1) - v_ties) / 2


class Kendall(Kernel[np.ndarray]):
    """Tau-b, or 1 minus it. Its totals are those of `concordance`, along the first axis."""

    parameters = ()
    columns = "ranks"
    undefined_rows = "constant"
    whole_rows = is_an_angle = has_own_sample_sizes = True
    p_values: ClassVar[Any] = staticmethod(_normal_p_values)

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self.has_tiles, self.largest_tile = False, max(4, math.isqrt(TILE_CELLS // self.size))

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch.rows = rank_tables(np.ascontiguousarray(batch.raw), np.argsort(batch.raw, axis=1))
        return batch

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[np.ndarray]:
        is_mirrored = x is y and at is None
        i, j = map(np.ascontiguousarray, at or pairs_of_tile(len(x), len(y), is_mirrored))
        found = np.empty((6, len(i)))
        for span in spans(len(i), 1 + CELLS_AT_ONCE // self.size):
            check_stop()
            found[:, span] = concordance(x.rows, y.rows, i[span], j[span]).T
        if at is None:
            listed, found = found, np.empty((6, len(x), len(y)))
            if is_mirrored:
                found[:, j, i] = listed  # Each row's ties change places, which changes no value.
            found[:, i, j] = listed
        sums = self.complete_sums(found, x, y, at)
        sums.count = found[0]
        return sums

    def write_values(self, sums: Sums[np.ndarray], out: np.ndarray) -> None:
        balance, untied = sums.totals[1], _untied_pairs(sums.totals)
        a, b = np.minimum(*untied), np.maximum(*untied)
        most = np.where(a == b, a, np.sqrt(a * b))
        if self.metric.similarity:
            out[...] = np.clip(balance / most, -1, 1)
        else:  # most − balance, without the cancelling that would cost near pairs their digits.
            lacking = ((a - balance) * b + (b - balance) * balance) / (most + balance)
            out[...] = np.clip(np.where(balance > 0, lacking, most - balance) / most, 0, 2)

    def sample_sizes(self, sums: Sums[np.ndarray]) -> np.ndarray:
        """1 over the variance of tau between rows that are unrelated, with these ties."""
        count, _, u_ties, u_cubes, v_ties, v_cubes = sums.totals
        pairs = count * (count - 1)
        triples = pairs * (count - 2)
        variance = (pairs - u_ties) * (pairs - v_ties) / (2 * pairs)
        variance += (triples - u_cubes) * (triples - v_cubes) / np.maximum(9 * triples, 1)
        return np.multiply(*_untied_pairs(sums.totals)) / variance
