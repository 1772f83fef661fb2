"""Rows cut into blocks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np


def spans(length: int, step: int, start: int = 0) -> list[slice]:
    return [slice(at, min(at + step, length)) for at in range(start, length, step)]


def ranges(sizes: Iterable[int]) -> list[range]:
    """Consecutive ranges of these sizes, from 0."""
    sizes = list(sizes)
    return [range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes))]


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def inside(inner: range, outer: range) -> slice:
    """Where `inner` lies, counting from the start of `outer`."""
    return slice(inner.start - outer.start, inner.stop - outer.start)


def cuts_by_load(so_far: np.ndarray, most: float, longest: int) -> list[slice]:
    """Spans of at most `longest` rows that each bear at most `most` of a load.

    `so_far` is the load before each row, and then that of all rows.
    """
    cuts, start = [], 0
    while start < len(so_far) - 1:
        stop = int(np.searchsorted(so_far, so_far[start] + most, "right")) - 1
        cuts.append(slice(start, min(max(stop, start + 1), start + longest)))
        start = cuts[-1].stop
    return cuts


class Block(NamedTuple):
    """Consecutive rows that one task deals with."""

    number: tuple[int, ...]
    """Its number along each of the grid's dimensions."""
    rows: range
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.rows.start, self.rows.stop)


@dataclass(frozen=True)
class Grid:
    """Rows laid out along some dimensions, such as latitude and longitude, and cut into blocks."""

    chunks: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: tuple[int, ...], rows: int) -> "Grid":
        chunks = []
        for length in reversed(shape):
            chunks.append(tuple(s.stop - s.start for s in spans(length, max(rows, 1))) or (0,))
            rows //= max(length, 1)
        return cls(tuple(reversed(chunks)))

    @classmethod
    def of_spans(cls, cuts: Iterable[slice]) -> "Grid":
        return cls((tuple(cut.stop - cut.start for cut in cuts),))

    @classmethod
    def of_starts(cls, starts: Iterable[int], length: int) -> "Grid":
        edges = sorted({0, *starts} - {length} or {0})
        return cls((tuple(np.diff([*edges, length]).tolist()),))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def borders(self) -> np.ndarray:
        """The first row of each block, and then the number of rows."""
        return np.cumsum([0, *map(math.prod, product(*self.chunks))])

    @property
    def block_shape(self) -> tuple[int, ...]:
        return tuple(sizes[0] for sizes in self.chunks)

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks))

    def __iter__(self) -> Iterator[Block]:
        numbers = product(*(range(len(sizes)) for sizes in self.chunks))
        shapes = list(product(*self.chunks))
        return map(Block, numbers, ranges(map(math.prod, shapes)), shapes)
