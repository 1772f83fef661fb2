"""A user's function of two rows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numba
import numpy as np
from numba.extending import is_jitted

from chunkdist.metrics.base import Metric
from chunkdist.metrics.block import Block, Sums


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function(Metric):
    """A scipy-style ``f(u, v)``, held as the `term` and called on whole rows."""

    parameters: tuple[str, ...] = ()
    total: Literal["sum", "mean", "ratio"] = "ratio"
    whole_rows: ClassVar[bool] = True

    def configure(self, **parameters: Any) -> Self:
        return replace(self, **parameters)

    def tile(self, x: Block, y: Block) -> Sums:
        sums = self.pairs(x, y, *np.divmod(np.arange(len(x) * len(y)), len(y)))
        tile = self._sums([sums.parts[0].reshape(len(x), len(y))], x, y)
        tile.count = sums.count.reshape(len(x), len(y))
        return tile

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        sums = self._sums([np.full(len(i), np.nan)], x, y, (i, j))
        sums.count = np.zeros(len(i), int)
        todo = np.flatnonzero(self.omits | ~(sums.incomplete[0] | sums.incomplete[1]))
        loop = _compiled_calls if is_jitted(self.term) else _calls
        rows = x.rows, y.rows
        gaps = self._has_gaps(x, y)
        loop(
            self.term, *rows, i, j, todo, self.min_periods if gaps else 0, sums.parts[0], sums.count
        )
        return sums


def _calls(
    f: Any, x: Any, y: Any, i: Any, j: Any, todo: Any, min_shared: Any, values: Any, counts: Any
) -> None:
    for n in todo:
        # Copies, since a function may write to its arguments.
        u, v = x[i[n]].astype(np.float64), y[j[n]].astype(np.float64)
        if min_shared:
            shared = ~(np.isnan(u) | np.isnan(v))
            u, v = u[shared], v[shared]
        counts[n] = len(u)
        if len(u) >= min_shared:
            values[n] = f(u, v)


_compiled_calls = numba.njit(nogil=True)(_calls)
