"""Rows of truth values or of integers' bits, as words of 32 with zeros after the last."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from chunkdist.loops.numerics import FLOAT32
from chunkdist.rows.partitions import Partition, Sliceable, Streamed
from chunkdist.rows.rows import Rows
from chunkdist.runtime.tasks import Call

WORD_TYPE, WORD_BITS = np.dtype(np.uint32), 32  # Any such word is a float64 too, as hashes need.


def bits_in(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def as_words(*parts: np.ndarray) -> np.ndarray:
    """The words for arrays side by side, which hold either all truth values or all integers."""
    if parts[0].dtype.kind == "b":
        octets = np.packbits(np.hstack(parts) if parts[1:] else parts[0], axis=1)
    else:
        native = (np.ascontiguousarray(each, each.dtype.newbyteorder("<")) for each in parts)
        views = [each.view(np.uint8) for each in native]
        octets = np.hstack(views) if views[1:] else views[0]
    if lacking := -octets.shape[1] % WORD_TYPE.itemsize:
        octets = np.pad(octets, [(0, 0), (0, lacking)])
    return np.ascontiguousarray(octets).view(WORD_TYPE)


def unpacked(words: np.ndarray, bits: int) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, count=bits)


@dataclass(frozen=True, eq=False)
class Converted:
    """An array whose rows are converted whole, as they are read."""

    data: Sliceable
    shape: tuple[int, int]
    convert: Callable[[np.ndarray], np.ndarray]
    columns: slice = field(default_factory=lambda: slice(None))
    """All of those of `data`."""
    chunks = None  # As a file has, so that a lazy result does not copy it into memory.

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self.convert(self.data[key[0], self.columns])[:, key[1]]


def as_truth_values(rows: Rows, bits: int) -> Rows:
    """Rows of words as the truth values that were packed into them."""

    def of_partition(each: Partition) -> Partition:
        words = each.extent[1]
        own = range(WORD_BITS * words.start, min(WORD_BITS * words.stop, bits))
        shape, unpack = (len(each.rows), len(own)), partial(unpacked, bits=len(own))
        arguments = each.data, shape, unpack, slice(0, len(words))
        if isinstance(each, Streamed):
            return Streamed((each.rows, own), Call(Converted, *arguments))
        return Partition((each.rows, own), Converted(*arguments))

    partitions = [*map(of_partition, rows.partitions)]
    return replace(rows, features=range(bits), dtype=FLOAT32, partitions=partitions)
