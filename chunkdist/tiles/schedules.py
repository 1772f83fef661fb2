"""Schedules: which pairs a job computes, and in which blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from chunkdist.kernels.select import Allowed
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.sizes import FEW_BLOCKS, Sizes

Round = list[tuple[range, range]]
"""Rows and columns for tasks that may run at the same time on one shared state."""


@dataclass(frozen=True, kw_only=True)
class Schedule(ABC):
    first_column: int | None = None
    """For an upper triangle, how far to the right of the diagonal a row's columns begin."""
    is_mirrored: bool = False
    """Whether each pair also stands for its mirror image."""
    is_self: bool = False
    """Whether this is a search of rows among themselves, in which none goes with itself."""

    shorter_input_first: ClassVar[bool] = False
    """Whether pass 1 may take the inputs in either order, so that the longer one can stream."""

    @staticmethod
    @abstractmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        """Whether pass 2 needs an input's partitions more than once, or many of them at once.

        Pass 1 asks before it reads each input. `loaded` is the other one, if that came first.
        """

    def columns_of(self, rows: np.ndarray, columns: range) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first column that it goes with, and the one after its last."""
        first = np.zeros_like(rows) if self.first_column is None else rows + self.first_column
        return first, np.full_like(rows, columns.stop)

    def allowed(self, rows: range, columns: range) -> Allowed:
        own = np.arange(rows.start, rows.stop)
        first, stop = (
            np.clip(end - columns.start, 0, len(columns)) for end in self.columns_of(own, columns)
        )
        has_self = (
            self.is_self
            and self.first_column is None
            and rows.start < columns.stop
            and columns.start < rows.stop
        )
        if not has_self:
            no_keys = np.empty((0, 0), np.int64)
            return Allowed(first, stop, no_keys, no_keys, np.empty(0, np.int64))
        theirs = np.arange(columns.start, columns.stop)
        return Allowed(
            first, stop, own.reshape(-1, 1), theirs.reshape(-1, 1), np.zeros(1, np.int64)
        )

    def count(self, rows: range, columns: range) -> int:
        """How many pairs these have, give or take a row's own."""
        if self.first_column is None:
            return len(rows) * len(columns)

        def right_of_diagonal(row: int, column: int) -> int:
            side = max(0, column - row - (self.first_column or 0))
            return side * (side + 1) // 2

        corners = product((rows.start, rows.stop), (columns.stop, columns.start))
        return sum(sign * right_of_diagonal(*at) for sign, at in zip((1, -1, -1, 1), corners))


def _fits_one_block(loaded: Rows, most: int, sizes: Sizes) -> bool:
    is_resident = loaded.nbytes <= sizes.budget.max_resident_bytes
    return is_resident and len(loaded) <= min(most, sizes.requested_rows or most)


def passes_through(rows: Rows, sizes: Sizes) -> bool:
    """Whether pass 1 left them to stream, so that the other input has to be one block."""
    is_large = rows.nbytes > sizes.budget.max_resident_bytes
    return is_large and rows.streamed_partition_bytes > 0 and not sizes.in_panels


@dataclass(frozen=True, kw_only=True)
class Matrix(Schedule):
    """Every pair, in blocks that are about square; the upper triangle, if it is symmetric."""

    grids: tuple[Grid, Grid]

    shorter_input_first = True

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        if sizes.in_panels:  # One block can take its features as they come.
            most = min(sizes.matrix_side, sizes.requested_rows or sizes.matrix_side)
            return not all(length is not None and length <= most for length in lengths)
        return loaded is None or not _fits_one_block(loaded, 4 * sizes.matrix_side, sizes)

    @classmethod
    def of(cls, grids: tuple[Grid, Grid], is_symmetric: bool) -> "Matrix":
        return cls(grids=grids, first_column=0 if is_symmetric else None, is_mirrored=is_symmetric)

    @staticmethod
    def block_rows(x: Rows, y: Rows, sizes: Sizes) -> tuple[int, int]:
        if y is not x and not sizes.requested_rows:
            if passes_through(x, sizes):
                return sizes.streamed_matrix_block(len(y), x.longest_partition), len(y)
            if passes_through(y, sizes):
                return len(x), sizes.streamed_matrix_block(len(x), y.longest_partition)
        return sizes.matrix_blocks(len(x), len(y))

    @property
    def has_few_blocks(self) -> bool:
        return math.prod(map(len, self.grids)) <= FEW_BLOCKS

    def blocks(self) -> Iterator[tuple[Block, Block]]:
        for down, across in product(*self.grids):
            if not self.is_mirrored or down.number <= across.number:
                yield down, across

    def rounds(self) -> Iterator[Round]:
        """Column by column, so that threads share the few batches that are prepared."""
        downs = list(self.grids[0])
        for across in self.grids[1]:
            yield [(d.rows, across.rows) for d in downs if self.count(d.rows, across.rows)]


@dataclass(frozen=True, kw_only=True)
class Search(Schedule):
    """Each block of queries against the whole corpus."""

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        if sizes.in_panels or len(lengths) == 1:
            return True
        return loaded is not None and not _fits_one_block(loaded, sizes.batch, sizes)

    @staticmethod
    def tournament(groups: list[range]) -> Iterator[Round]:
        """Each pair of groups once, in rounds where none plays twice; so threads need no locks."""
        yield [(group, group) for group in groups]
        groups = groups + [range(0)] * (len(groups) % 2)
        last = len(groups) - 1
        for turn in range(last):
            others = (((turn + n) % last, (turn - n) % last) for n in range(1, len(groups) // 2))
            matches = (
                (groups[min(match)], groups[max(match)]) for match in [(turn, last), *others]
            )
            yield [(rows, columns) for rows, columns in matches if columns]


@dataclass(frozen=True, kw_only=True)
class RowByRow(Schedule):
    """Row i against row i; or for a verb without pairs, each row once."""

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        return False

    def columns_of(self, rows: np.ndarray, columns: range) -> tuple[np.ndarray, np.ndarray]:
        return rows, rows + 1

    def count(self, rows: range, columns: range) -> int:
        return max(0, min(rows.stop, columns.stop) - max(rows.start, columns.start))
