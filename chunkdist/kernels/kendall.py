"""Kendall's tau-b: how much more often two rows order two features alike than not."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from chunkdist.kernels.kernel import Definition, Kernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, pairs_of_tile
from chunkdist.kernels.settings import Settings
from chunkdist.loops.bits import interleave, shared_in_tile
from chunkdist.loops.concordance import LOW, concordance, rank_tables
from chunkdist.runtime.cache import cached
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop
from chunkdist.runtime.sizes import CACHE_CELLS

MOST_FOR_BITS = 384  # Features up to which their orderings take less time and little more room.
TILE_CELLS, CELLS_AT_ONCE = 2**21, 2**24  # Pairs times features: some 0.02 s, and 0.2 s.


def _normal_p_values(distances: np.ndarray, sample_sizes: np.ndarray) -> np.ndarray:
    return special.erfc(np.abs(1 - distances) * np.sqrt(sample_sizes / 2))


def _untied_pairs(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many pairs of features either row tells apart."""
    count, _, u_ties, _, v_ties, _ = totals
    return (count * (count - 1) - u_ties) / 2, (count * (count - 1) - v_ties) / 2


def _orderings(batch: PreparedRows, compare: np.ufunc) -> np.ndarray:
    """For each row, a bit for each two features in either order: whether they compare so."""
    ranks, size = batch.rows[..., LOW].astype(np.int16), batch.rows.shape[1]
    words = np.zeros((len(batch), -(-size * size // 32)), np.uint32)
    for span in spans(len(batch), 1 + CACHE_CELLS // size**2):
        bits = compare(ranks[span, :, None], ranks[span, None]).reshape(-1, size * size)
        words[span].view(np.uint8)[:, : -(-size * size // 8)] = np.packbits(bits, axis=1)
    return words


@cached
def _as_columns(batch: PreparedRows) -> np.ndarray:
    return interleave(_orderings(batch, np.greater))


@cached
def _with_itself(batch: PreparedRows) -> np.ndarray:
    each = np.arange(len(batch))
    return concordance(batch.rows, batch.rows, each, each).T


def _of_tile(x: PreparedRows, y: PreparedRows) -> np.ndarray:
    """The totals for short rows without gaps, from the orderings that two rows share."""
    found = np.empty((6, len(x), len(y)))
    found[:4], found[4:] = _with_itself(x)[:4, :, None], _with_itself(y)[2:4, None]
    count, columns = x.rows.shape[1], _as_columns(y)
    agreements = shared_in_tile(_orderings(x, np.greater), columns)[:, : len(y)]
    if _with_itself(x)[2].any() or _with_itself(y)[2].any():
        found[1] = agreements - shared_in_tile(_orderings(x, np.less), columns)[:, : len(y)]
    else:  # Without ties, all the others disagree.
        found[1] = 2 * agreements - count * (count - 1) / 2
    return found


class Kendall(Kernel[np.ndarray]):
    """Tau-b, or 1 minus it. Its totals are those of `concordance`, along the first axis."""

    parameters = ()
    columns = "ranks"
    undefined_rows = "constant"
    whole_rows = is_an_angle = has_own_sample_sizes = True
    p_values: ClassVar[Any] = staticmethod(_normal_p_values)

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self.has_tiles = self.size <= MOST_FOR_BITS and not (self.omits and settings.has_gaps)
        self.largest_tile = max(4, math.isqrt(TILE_CELLS // self.size))

    def transform(self, batch: PreparedRows) -> PreparedRows:
        batch.rows = rank_tables(np.ascontiguousarray(batch.raw), np.argsort(batch.raw, axis=1))
        return batch

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[np.ndarray]:
        if at is not None:
            found = self._of_pairs(x, y, at)
        elif self.has_tiles and not self.has_gaps_to_omit(x, y):
            found = _of_tile(x, y)
        else:
            i, j = pairs_of_tile(len(x), len(y), is_mirrored=x is y)
            found = np.empty((6, len(x), len(y)))
            found[:, i, j] = listed = self._of_pairs(x, y, (i, j))
            if x is y:  # Each row's ties change places, which changes no value.
                found[:, j, i] = listed
        sums = self.complete_sums(found, x, y, at)
        sums.count = found[0]
        return sums

    def _of_pairs(self, x: PreparedRows, y: PreparedRows, at: Pairs) -> np.ndarray:
        (i, j), found = map(np.ascontiguousarray, at), np.empty((6, len(at[0])))
        for span in spans(len(i), 1 + CELLS_AT_ONCE // self.size):
            check_stop()
            found[:, span] = concordance(x.rows, y.rows, i[span], j[span]).T
        return found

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
