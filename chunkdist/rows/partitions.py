"""A partition: some rows of an input, as its source holds them."""

from dataclasses import dataclass
from operator import getitem
from typing import Any, Protocol

import numpy as np

from chunkdist.runtime.grid import inside, overlap
from chunkdist.runtime.tasks import Call

Extent = tuple[range, ...]
"""Rows and features for values, and rows alone for labels."""


class Sliceable(Protocol):
    """Anything that gives its values for a slice."""

    def __getitem__(self, key: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Partition:
    """One that any task can slice for itself: staged, or in a store such as Zarr."""

    extent: Extent
    data: Sliceable

    @property
    def rows(self) -> range:
        return self.extent[0]

    def shared_with(self, extent: Extent) -> Extent:
        return tuple(map(overlap, self.extent, extent))

    def read(self, extent: Extent) -> Any:
        key = tuple(map(inside, extent, self.extent))
        return self.data[key if key[1:] else key[0]]

    def narrowed(self, extent: Extent) -> "Partition":
        """Enough of the partition to read `extent`, where that makes it smaller to send."""
        return self

    def only_rows(self, rows: range) -> "Partition":
        return Partition(
            (rows, *self.extent[1:]), _LaterRows(self.data, rows.start - self.rows.start)
        )

    def transposed(self) -> "Partition":
        return Partition(self.extent[::-1], _Transposed(self.data))

    def only_features(self, kept: np.ndarray, features: range) -> "Partition":
        """The partition with just these columns, which become the `features` of the input."""
        return Partition((self.rows, features), _SomeColumns(self.data, kept))


@dataclass(frozen=True, eq=False)
class InMemory(Partition):
    """A partition that is an array or an index in this process."""

    def narrowed(self, extent: Extent) -> Partition:
        shared = self.shared_with(extent)
        return self if shared == self.extent else InMemory(shared, self.read(shared))

    def transposed(self) -> Partition:
        return InMemory(self.extent[::-1], self.read(self.extent).T)

    def only_features(self, kept: np.ndarray, features: range) -> Partition:
        if isinstance(self.data, np.memmap):  # A copy might not fit.
            return super().only_features(kept, features)
        return InMemory((self.rows, features), _columns_of(self.data, kept))


@dataclass(frozen=True, eq=False)
class Streamed(Partition):
    """One that a task of its own has to compute, whole, each time that it is needed."""

    data: Call  # type: ignore[assignment]

    def only_rows(self, rows: range) -> Partition:
        return Streamed((rows, *self.extent[1:]), Call(getitem, self.data, inside(rows, self.rows)))

    def transposed(self) -> Partition:
        return Streamed(self.extent[::-1], Call(np.transpose, self.data))

    def only_features(self, kept: np.ndarray, features: range) -> Partition:
        return Streamed((self.rows, features), Call(_columns_of, self.data, kept))


@dataclass(frozen=True, eq=False)
class _Transposed:
    data: Sliceable

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self.data[key[::-1]].T


@dataclass(frozen=True, eq=False)
class _LaterRows:
    data: Sliceable
    first: int

    def __getitem__(self, key: tuple[slice, slice]) -> Any:
        return self.data[key[0].start + self.first : key[0].stop + self.first, key[1]]


def _columns_of(values: Sliceable, columns: np.ndarray) -> Any:
    return values[:, columns]


@dataclass(frozen=True, eq=False)
class _SomeColumns:
    data: Sliceable
    columns: np.ndarray

    def __getitem__(self, key: tuple[slice, slice]) -> Any:
        wanted = self.columns[key[1]]
        first = int(wanted[0])
        return self.data[key[0], first : int(wanted[-1]) + 1][:, wanted - first]
