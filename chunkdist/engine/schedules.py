"""Schedules: which pairs a job computes, and in which blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np

from chunkdist.containers.keys import Window
from chunkdist.engine.batches import Batch
from chunkdist.loops.select import NO_IDS, NO_KEYS, Allowed
from chunkdist.rows.rows import COMPONENT, POSITION, Rows
from chunkdist.runtime.grid import Block, Grid, overlap
from chunkdist.runtime.sizes import FEW_BLOCKS, LONG, Sizes

Round = list[tuple[range, range]]
"""Rows and columns for tasks that may run at the same time on one shared state."""


@dataclass(frozen=True, kw_only=True)
class Schedule(ABC):
    """A set of pairs, as the columns that each row goes with."""

    first_column: int | None = None
    """For an upper triangle, how far to the right of the diagonal a row's columns begin."""
    is_mirrored: bool = False
    """Whether each pair also stands for its mirror image."""
    is_self: bool = False
    """Whether this is a search of rows among themselves, in which none goes with itself."""
    only_later_rows: bool = False
    """A triangle for rows picked out of the input, still in order: it goes by first positions."""
    windows: Mapping[str, list[Window]] = field(default_factory=dict)
    """Rows go together if they are within all those of ``by=``, and not all of ``exclude=``."""

    shorter_input_first: ClassVar[bool] = False
    """Whether pass 1 may take the inputs in either order, so that the longer one can stream."""
    learns_from_other: ClassVar[bool] = False
    """Whether statistics come from `other` alone, so that no row of `data` affects another."""

    @staticmethod
    @abstractmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        """Whether pass 2 needs an input's partitions more than once, or many of them at once.

        Pass 1 asks before it reads each input. `loaded` is the other one, if that came first.
        """

    @property
    def is_rectangle(self) -> bool:
        """Whether a row's position has no say in which columns it goes with."""
        return self.first_column is None and not (self.is_self or self.only_later_rows)

    def allowed(self, x: Batch, y: Batch) -> Allowed:
        """Rows with ``by=`` keys have to be in order of those."""
        first, stop = np.zeros(len(x), np.int64), np.full(len(x), len(y))
        if self.first_column is not None:
            first = np.clip(x.positions + (self.first_column - y.rows.start), 0, len(y))
        if self.only_later_rows:
            first = np.searchsorted(y.ids, x.ids, "right")
        if "by" in x.keys:
            own, theirs = x.keys["by"][:, 0], y.keys["by"][:, 0]
            first = np.maximum(first, np.searchsorted(theirs, own))
            stop = np.minimum(stop, np.searchsorted(theirs, own, "right"))
        may_overlap = POSITION in x.keys or len(overlap(x.rows, y.rows)) > 0
        may_meet_itself = self.is_self and self.first_column is None and may_overlap
        ids = (x.ids, y.ids) if may_meet_itself else (NO_IDS, NO_IDS)
        if COMPONENT in x.keys:
            ids = x.keys[COMPONENT][:, 0], y.keys[COMPONENT][:, 0]
        return Allowed(
            first, stop, ids[0], ids[1], self._keys(x), self._keys(y), *self._window_arrays
        )

    def _keys(self, rows: Batch) -> np.ndarray:
        """The words that have windows."""
        words = [rows.keys[role][:, -len(own) :] for role, own in self.windows.items()]
        return np.hstack(words) if words else NO_KEYS

    @cached_property
    def _window_arrays(self) -> tuple[np.ndarray, np.ndarray, int]:
        windows = [each for own in self.windows.values() for each in own]
        sizes, roundings = np.reshape(windows, (-1, 2)).T.astype(float, order="C")
        return sizes, roundings, len(self.windows.get("by", ()))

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
    return is_large and rows.streamed_partition_bytes > 0 and sizes.layout is not LONG


@dataclass(frozen=True, kw_only=True)
class Matrix(Schedule):
    """Every pair, in blocks that are about square; the upper triangle, if it is symmetric."""

    grids: tuple[Grid, Grid]
    group_dims: int = 0
    """How many of the first grid's dimensions number groups. The second has one group's columns."""

    shorter_input_first = True

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        if sizes.layout is LONG:  # One block can take its features as they come.
            most = min(sizes.matrix_side, sizes.requested_rows or sizes.matrix_side)
            return not all(length is not None and length <= most for length in lengths)
        return loaded is None or not _fits_one_block(loaded, 4 * sizes.matrix_side, sizes)

    @classmethod
    def of(cls, grids: tuple[Grid, Grid], is_symmetric: bool, group_dims: int = 0) -> "Matrix":
        first = 0 if is_symmetric else None
        return cls(grids=grids, group_dims=group_dims, first_column=first, is_mirrored=is_symmetric)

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

    def all_blocks(self) -> Iterator[tuple[Block, Block]]:
        height = math.prod(self.grids[0].shape[self.group_dims :])
        width = math.prod(self.grids[1].shape)
        for down, across in product(*self.grids):
            shift = down.rows.start // height * width
            yield (
                down,
                across._replace(rows=range(across.rows.start + shift, across.rows.stop + shift)),
            )

    def blocks(self) -> Iterator[tuple[Block, Block]]:
        """The blocks that are computed, and are no mirror images."""
        for down, across in self.all_blocks():
            if not self.is_mirrored or down.rows.start <= across.rows.start:
                yield down, across

    def mirror_image(self, down: Block, across: Block) -> tuple[Block, Block]:
        lead = self.group_dims
        return (
            Block(
                down.number[:lead] + across.number, across.rows, down.shape[:lead] + across.shape
            ),
            Block(down.number[lead:], down.rows, down.shape[lead:]),
        )

    def rounds(self) -> Iterator[Round]:
        """The blocks, column by column, so that threads share the few batches that are prepared."""
        downs = list(self.grids[0])
        if len(downs) == 1:  # Then no batch of columns is needed twice.
            yield [(downs[0].rows, across.rows) for across in self.grids[1]]
            return
        for across in self.grids[1]:
            yield [(d.rows, across.rows) for d in downs if self.count(d.rows, across.rows)]


@dataclass(frozen=True, kw_only=True)
class Search(Schedule):
    """Each block of queries against the whole corpus."""

    learns_from_other = True

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        if sizes.layout is LONG or len(lengths) == 1:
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
    """Each row against the row of `other` that has its label, or else its position."""

    @staticmethod
    def reuses(loaded: Rows | None, lengths: list[int | None], sizes: Sizes) -> bool:
        return False


class EachRow(RowByRow):
    """No pairs: each row is read once, for statistics or to be measured against them."""

    learns_from_other = True
