"""A user's function of two rows."""

from decimal import Decimal
from numbers import Real

import numba
import numpy as np
from numba.extending import is_jitted

from chunkdist.kernels.kernel import Definition, Kernel, RowFunction
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums
from chunkdist.kernels.settings import Settings
from chunkdist.runtime.progress import check_stop

PYTHON_TILE = 48  # A tile of calls that take a millisecond each is then done in two seconds.
COMPILED_CELLS = 2**22  # Between two looks at whether the job was stopped.


class FunctionKernel(Kernel[np.ndarray]):
    """A kernel that calls a function on whole rows. Its totals are the values themselves."""

    parameters = ()
    whole_rows = True

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        assert metric.function is not None
        self.function = metric.function
        self.largest_tile = None if is_jitted(metric.function) else PYTHON_TILE
        self.has_tiles = is_jitted(metric.function)

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[np.ndarray]:
        shape = (len(x), len(y)) if at is None else at[0].shape
        i, j = at or np.divmod(np.arange(len(x) * len(y)), len(y))
        values, counts = np.full(len(i), np.nan), np.zeros(len(i), int)
        is_mirrored = self.metric.symmetric and x is y and at is None
        is_defined = self.omits | ~(x.incomplete[i] | y.incomplete[j])
        todo = np.flatnonzero(is_defined & (i <= j) if is_mirrored else is_defined)
        min_shared = (self.min_periods or 0) if self.has_gaps_to_omit(x, y) else 0
        is_compiled = is_jitted(self.function)
        function = self.function if is_compiled else self._checked_call
        loop = _compiled_calls if is_compiled else _calls
        step = COMPILED_CELLS // self.size + 1
        for start in range(0, len(todo), step):
            check_stop()
            loop(function, x.rows, y.rows, i, j, todo[start:][:step], min_shared, values, counts)
        if is_mirrored:
            upper = np.minimum(i, j) * len(y) + np.maximum(i, j)
            values, counts = values[upper], counts[upper]
        sums = self.complete_sums(values.reshape(shape), x, y, at)
        sums.count = counts.reshape(shape)
        return sums

    def _checked_call(self, u: np.ndarray, v: np.ndarray) -> float:
        check_stop()
        value = self.function(u, v)
        if isinstance(value, (float, Real, Decimal)):
            return float(value)
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(
                f"The metric {self.metric.name} returned {value!r}. Make it return one real "
                "number for each pair of rows, or np.nan if the pair has none."
            )
        return float(np.ma.filled(np.ma.asarray(value, float), np.nan).item())

    def write_values(self, sums: Sums[np.ndarray], out: np.ndarray) -> None:
        out[...] = np.clip(sums.totals, *self.metric.bounds or (-np.inf, np.inf))


def _calls(
    f: RowFunction,
    x: np.ndarray,
    y: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    todo: np.ndarray,
    min_shared: int,
    values: np.ndarray,
    counts: np.ndarray,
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
