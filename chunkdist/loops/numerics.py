"""Small NumPy helpers that metrics and statistics share."""

import math
import weakref
from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from chunkdist.loops.jit import jit

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
SMALLEST, LARGEST = 2**16, 2**23
_spare: deque[memoryview] = deque(maxlen=256)  # Holds no more than were ever in use at once.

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
    """The factors that scale features by their spread."""
    if (least := spread.min()) < np.finfo(float).tiny:
        raise ValueError(
            f"A feature varies by only {least:.0e}, too little to divide by. Rescale it."
        )
    return 1 / spread


def comparable(values: np.ndarray) -> np.ndarray:
    """The values as float64, with one spelling of zero and one of a gap."""
    cells = np.add(values, 0.0, dtype="<f8", order="C")
    if not (is_present := np.isfinite(cells)).all():
        cells[~is_present] = np.nan
    return cells


def borrow(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array, whose memory is used again once the last view of it goes.

    dask's workers set malloc to give freed memory back to the system at once. Faulting a tile's
    pages in again then takes longer than computing it.
    """
    count = math.prod(shape)
    if not SMALLEST <= (size := count * dtype.itemsize) <= LARGEST:
        return np.empty(shape, dtype)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = memoryview(b"")
    if len(memory) < size + 64:
        memory = np.empty(size + 64, np.uint8).data  # Pages that are never written cost nothing.
    flat = np.frombuffer(memory, dtype, count, -np.frombuffer(memory, "u1").ctypes.data % 64)
    weakref.finalize(flat, _spare.append, memory).atexit = False
    return flat.reshape(shape)
