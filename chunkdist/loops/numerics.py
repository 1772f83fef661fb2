"""Small NumPy helpers that metrics and statistics share."""

import numpy as np
from numpy.typing import ArrayLike

from chunkdist.loops.jit import jit

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

quietly = np.errstate(all="ignore")
"""A decorator for code that deals with overflow and NaN itself."""


@jit
def _are_finite(cells: np.ndarray) -> bool:
    largest, gaps = np.finfo(cells.dtype).max, 0
    for n in range(len(cells)):
        gaps += not abs(cells[n]) <= largest
    return gaps == 0


def incomplete_rows(values: np.ndarray) -> np.ndarray:
    """Which rows have a missing cell. Testing all of the cells at once is much faster."""
    if values.size > 2**16 and values.flags.c_contiguous and _are_finite(values.reshape(-1)):
        return np.zeros(len(values), bool)
    finite = np.isfinite(values)
    return np.zeros(len(values), bool) if finite.all() else ~finite.all(axis=1)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Division in which 0/0 is 0."""
    return np.divide(numerator, np.where(denominator == 0, 1, denominator))


def inverse(spread: np.ndarray) -> np.ndarray:
    """For scaling features by their spread."""
    if (least := spread.min()) < np.finfo(float).tiny:
        raise ValueError(
            f"A feature varies by only {least:.0e}, too little to divide by. Rescale it."
        )
    return 1 / spread


def comparable(values: np.ndarray) -> np.ndarray:
    """As float64, with one spelling of zero and one of a gap."""
    cells = np.add(values, 0.0, dtype="<f8", order="C")
    if not (is_present := np.isfinite(cells)).all():
        cells[~is_present] = np.nan
    return cells
