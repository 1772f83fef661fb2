"""Small NumPy helpers that metrics and statistics share."""

import math
import os
import threading
import weakref
from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from chunkdist.loops.jit import jit

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
SMALLEST, LARGEST = 2**16, 2**23 + 2**20
MOST_SPARE = 2**23 * (os.cpu_count() or 1)
_spare: deque[memoryview] = deque(maxlen=256)
_taking = threading.Lock()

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
    is_large = values.size > 2**16 and values.flags.c_contiguous
    if values.dtype.kind != "f" or (is_large and _are_finite(values.reshape(-1))):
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
    """An empty array at the start of a line of cache. Its memory is used again once it goes.

    malloc gives large blocks back to the system at once, and on dask's workers small ones too.
    Faulting a tile's pages in again then takes longer than computing it.
    """
    count = math.prod(shape)
    size = count * dtype.itemsize + 64
    is_kept = SMALLEST <= size <= LARGEST
    memory = (is_kept and _spare_of(size)) or np.empty(size, np.uint8).data
    flat = np.frombuffer(memory, dtype, count, -np.frombuffer(memory, "u1").ctypes.data % 64)
    if is_kept:
        weakref.finalize(flat, _spare.append, memory).atexit = False
    return flat.reshape(shape)


def _spare_of(size: int) -> memoryview | None:
    """Spare memory that is not much larger, since an array may hold it for long."""
    with _taking:
        for _ in range(len(_spare)):
            if size <= len(memory := _spare.pop()) <= 2 * size:
                return memory
            _spare.appendleft(memory)
        while sum(map(len, _spare.copy())) > MOST_SPARE:  # They no longer suit the work.
            _spare.popleft()
    return None
