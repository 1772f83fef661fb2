"""Squared Euclidean distances from one matrix product, with a bound on their error.

With both sides centred, d² = |u|² + |v|² − 2u·v. If r roundings lie between a term and the
total, the error is at most (r + SLACK) · unit roundoff · (|u|² + |v|²), since no partial sum
of −2u·v exceeds |u|² + |v|². SLACK covers centring, scaling and the norms.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkdist.kernels.prepared import PreparedRows
from chunkdist.loops import reduce
from chunkdist.loops.rows import RUN, with_norms

SLACK = 24
LinearMap = Callable[[np.ndarray], np.ndarray]


class _Operand(NamedTuple):
    """Rows less `centre`, with their norms as two more columns, and their shares of the error."""

    rows: np.ndarray | reduce.Packed
    error: np.ndarray
    centre: np.ndarray


def _operand(
    batch: PreparedRows, centre: np.ndarray, embed: LinearMap, dtype: np.dtype, left: bool
) -> _Operand:
    rows = embed(batch.rows - centre)
    info, features = np.finfo(dtype), rows.shape[1]
    operand = np.empty((len(rows), features + 2), dtype)
    norms = with_norms(rows, -2.0 if left else 1.0, float(info.max) / 16, operand)
    operand[:, -2 if left else -1] = np.where(norms < np.inf, norms, 0)
    relative = (reduce.roundings(features + 2) + SLACK) * float(info.eps) / 2
    relative += (min(features, RUN) + features // RUN) * np.finfo(float).eps / 2
    underflow = float(info.tiny) * (features + 2)
    error = np.where(batch.incomplete, np.nan, relative * norms + underflow).astype(dtype)
    return _Operand(operand if left else reduce.pack(operand, dtype), error, centre)


def rough_squares(
    x: PreparedRows, y: PreparedRows, embed: LinearMap, dtype: np.dtype
) -> tuple[reduce.Reduction, np.ndarray, np.ndarray]:
    """Squared distances between the rows after a linear map, and a margin for each row.

    Each is within its two rows' margins of the truth. A NaN margin marks an undefined row.
    """
    centre = y.centre()
    make_left = partial(_operand, x, centre, embed, dtype, left=True)
    make_right = partial(_operand, y, centre, embed, dtype, left=False)
    # x meets many centres, and keeps only the latest.
    left, x_error, _ = x.cache.get((_operand, dtype, id(centre)), make_left, size=1)
    right, y_error, _ = y.cache.get((_operand, dtype), make_right)
    assert isinstance(left, np.ndarray) and isinstance(right, reduce.Packed)
    return reduce.Reduction(reduce.PRODUCT, "add", left, right), x_error, y_error
