"""Squared Euclidean distances from one matrix product, with a bound on their error.

With both sides centred, d² = |u|² + |v|² − 2u·v. If r roundings lie between a term and the
total, the error is at most (r + SLACK) · unit roundoff · (|u|² + |v|²), since no partial sum
of −2u·v exceeds |u|² + |v|². SLACK covers centring, scaling and the norms.
"""

from collections.abc import Callable

import numpy as np

from chunkdist.kernels.prepared import PreparedRows
from chunkdist.loops import reduce
from chunkdist.loops.rows import RUN, with_norms

SLACK = 24
LinearMap = Callable[[np.ndarray], np.ndarray]


def _operand(
    batch: PreparedRows, centre: np.ndarray, embed: LinearMap, dtype: np.dtype, left: bool
) -> tuple[np.ndarray | reduce.Packed, np.ndarray]:
    """Rows with their norms as two more columns, and each row's share of the error bound."""
    cached = batch.cache.get((left, dtype))
    if cached is not None and cached[0] is centre:
        return cached[1:]
    rows = embed(batch.rows - centre)
    info, features = np.finfo(dtype), rows.shape[1]
    operand = np.empty((len(rows), features + 2), dtype)
    norms = with_norms(rows, -2.0 if left else 1.0, float(info.max) / 16, operand)
    operand[:, -2 if left else -1] = np.where(norms < np.inf, norms, 0)
    relative = (reduce.roundings(features + 2) + SLACK) * float(info.eps) / 2
    relative += (min(features, RUN) + features // RUN) * np.finfo(float).eps / 2
    underflow = float(info.tiny) * (features + 2)
    error = np.where(batch.incomplete, np.nan, relative * norms + underflow).astype(dtype)
    ready = operand if left else reduce.pack(operand, dtype)
    batch.cache[left, dtype] = centre, ready, error
    return ready, error


def rough_squares(
    x: PreparedRows, y: PreparedRows, embed: LinearMap, dtype: np.dtype
) -> tuple[reduce.Reduction, np.ndarray, np.ndarray]:
    """Squared distances between the rows after a linear map, and a margin for each row.

    Each is within its two rows' margins of the truth. A NaN margin marks an undefined row.
    """
    left, x_error = _operand(x, y.centre, embed, dtype, left=True)
    right, y_error = _operand(y, y.centre, embed, dtype, left=False)
    assert isinstance(left, np.ndarray) and isinstance(right, reduce.Packed)
    return reduce.Reduction(reduce.PRODUCT, "add", left, right), x_error, y_error
