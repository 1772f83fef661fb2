"""Metrics of two rows of truth values."""

import numpy as np

from chunkdist.kernels.kernel import TermKernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums
from chunkdist.loops import reduce
from chunkdist.loops.formula import Operand


def _agreement(u: Operand, v: Operand) -> tuple[Operand, ...]:
    return u * v, u * (1 - v), (1 - u) * v, (1 - u) * (1 - v)


def _trues(batch: PreparedRows) -> np.ndarray:
    if "trues" not in batch.cache:
        batch.cache["trues"] = batch.rows.sum(axis=1, dtype=float)
    return batch.cache["trues"]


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
        if "packed" not in y.cache:
            y.cache["packed"] = reduce.pack(y.rows, y.rows.dtype)
        both = reduce.tile(reduce.PRODUCT, "add", x.rows, y.cache["packed"])[0].astype(float)
        x_trues = _trues(x)[:, None]
        first, second = x_trues - both, _trues(y) - both
        neither = (x.rows.shape[1] - x_trues) - second
        return self.complete_sums([both, first, second, neither], x, y, None)
