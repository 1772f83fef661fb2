"""Memory for tiles, used again instead of freed.

dask's workers set malloc to give freed memory back to the system at once. Faulting a tile's pages
in again then takes longer than computing it.
"""

import math
import weakref
from collections import deque

import numpy as np

SMALLEST, LARGEST = 2**16, 2**23
_spare: deque[memoryview] = deque(maxlen=256)  # Holds no more than were ever in use at once.


def borrow(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`. The memory comes back when the last view of it goes."""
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
