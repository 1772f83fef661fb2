"""Metrics of two rows of truth values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from chunkdist.kernels import reduce
from chunkdist.metrics.base import Metric
from chunkdist.metrics.block import Block, Sums


def _agreement(u: Any, v: Any) -> tuple[Any, ...]:
    return u * v, u * (1 - v), (1 - u) * v, (1 - u) * (1 - v)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boolean(Metric):
    """`finish` takes the counts of features true in both rows, the first, the second, neither."""

    term: Callable[..., Any] = _agreement
    symmetric: bool = True
    total: Literal["sum", "mean", "ratio"] = "ratio"

    def _transform(self, block: Block) -> Block:
        block.rows = np.abs(np.sign(block.raw)).astype(np.float32, copy=False)
        block.notes = block.rows.sum(axis=1, dtype=float)[None]
        return block

    def tile(self, x: Block, y: Block) -> Sums:
        if self.w is not None or self._has_gaps(x, y):
            return super().tile(x, y)
        # Whole counts are exact, in float32 too, so one product gives all four.
        assert x.notes is not None and y.notes is not None
        if "counts" not in y.cache:
            y.cache["counts"] = reduce.pack(y.rows, y.rows.dtype)
        both = reduce.tile(reduce.PRODUCT, "add", x.rows, y.cache["counts"])[0].astype(float)
        first, second = x.notes.T - both, y.notes - both
        return self._sums([both, first, second, (x.rows.shape[1] - x.notes.T) - second], x, y)
