"""Hamming and the boolean metrics on rows of bits, which come 32 to a word."""

from functools import cache

import numpy as np

from chunkdist.kernels.kernel import Definition, Kernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, picks
from chunkdist.kernels.settings import Settings
from chunkdist.loops.bits import interleave, shared_in_pairs, shared_in_tile
from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.formula import Operand, Term
from chunkdist.runtime.cache import cached

Counts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The bits that are set in both rows, in the first, and in the second."""


@cached
def set_bits(batch: PreparedRows) -> np.ndarray:
    each = np.arange(len(batch))
    return shared_in_pairs(batch.rows, batch.rows, each, each)


@cached
def interleaved(batch: PreparedRows) -> np.ndarray:
    return interleave(batch.rows)


def _share_that_differ(tt: Operand, tf: Operand, ft: Operand, ff: Operand) -> Operand:
    return (tf + ft) / (tt + tf + ft + ff)


@cache
def _from_counts(finish: Term) -> Finish:
    """A boolean metric's last step, from `Counts` and the number of bits."""

    def step(both: Operand, u: Operand, v: Operand, bits: Operand) -> Operand:
        return finish(both, u - both, v - both, (bits - u) - (v - both))

    return Finish(step)


class BitKernel(Kernel[Counts]):
    """A metric's kernel for bits, which have neither gaps nor weights."""

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        assert settings.bits is not None
        self.size = settings.bits

    def prepare(self, values: np.ndarray) -> PreparedRows:
        words = np.ascontiguousarray(values)
        return PreparedRows(words, words, np.zeros(len(words), bool))

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[Counts]:
        if at is None:
            both = shared_in_tile(x.rows, interleaved(y))[:, : len(y)].astype(float)
        else:
            both = shared_in_pairs(x.rows, y.rows, *map(np.ascontiguousarray, at))
        i, j = picks(at)
        counts = both, set_bits(x)[i], set_bits(y)[j]
        return Sums(counts, x.incomplete[i], y.incomplete[j], self.size, self.size)

    def write_values(self, sums: Sums[Counts], out: np.ndarray) -> None:
        finish = _from_counts(self.metric.finish or _share_that_differ)
        evaluate(finish, out, *sums.totals, np.float64(self.size))
