"""Large integers, such as hashes, as floats that stay unequal."""

from numbers import Integral

import numpy as np
from pandas.util import hash_array
from xxhash import xxh3_64_intdigest

EXACT = 2**53
TOP_EXPONENT_BIT = np.uint64(2**62)


def _as_any_float(bits: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(bits.view(float)), bits, bits ^ TOP_EXPONENT_BIT).view(float)


def distinct_floats(integers: np.ndarray) -> np.ndarray:
    """An integer that a float holds is that float. Any other is its bits, shuffled one to one."""
    floats = integers.astype(float)
    large = np.abs(floats) >= EXACT
    if large.any():
        own = integers[large]
        magnitude = np.where(own < 0, -own, own).astype(np.uint64)
        odd_part = magnitude // (magnitude & -magnitude)
        # −1 and 2⁶⁴ − 1 have the same bits.
        bits = hash_array(own.astype(np.uint64)) ^ (own < 0)
        floats[large] = np.where(odd_part < EXACT, floats[large], _as_any_float(bits))
    return floats


def distinct_floats_of_objects(objects: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """Python's numbers as distinct floats, given their nearest `floats`."""
    floats = floats.copy()
    for at in np.flatnonzero(np.isfinite(floats) & (np.abs(floats) >= EXACT)):
        value = objects[at]
        if (isinstance(value, Integral) or value == int(value)) and int(value) != int(floats[at]):
            whole = int(value)
            if -(2**63) <= whole < 2**64:
                floats[at] = distinct_floats(np.array([whole], "i8" if whole < 0 else "u8"))[0]
            else:
                floats[at] = _as_any_float(np.array([xxh3_64_intdigest(b"%d" % whole)], "u8"))[0]
    return floats
