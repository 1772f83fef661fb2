"""Metrics of two rows of truth values."""

import numpy as np

from chunkdist.kernels.kernel import TermKernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums
from chunkdist.loops import reduce
from chunkdist.loops.formula import Operand
from chunkdist.runtime.cache import cached


def _agreement(u: Operand, v: Operand) -> tuple[Operand, ...]:
    return u * v, u * (1 - v), (1 - u) * v, (1 - u) * (1 - v)


@cached
def _trues(batch: PreparedRows) -> np.ndarray:
    return batch.rows.sum(axis=1, dtype=float)


class Boolean(TermKernel):
    """`finish` takes the counts of features true in both rows, the first, the second, neither."""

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
