"""`SparseRows`: compressed rows whose slices cost nothing, and that no step sizes by features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WINDOW = 256  # Rows over which the lengths are averaged.


def is_sparse(values: object) -> bool:
    """Whether it is one of scipy's sparse arrays or matrices, or converts as those do."""
    return isinstance(values, SparseRows) or hasattr(type(values), "tocsr")


def _scipy() -> Any:
    from scipy import sparse  # Slow to import, and seldom needed.

    return sparse


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed sparse rows. The arrays may be the user's own, and so are never written to."""

    starts: np.ndarray
    """Where each row's entries start, from 0, and where the last one's end."""
    columns: np.ndarray
    values: np.ndarray
    features: int
    is_tidy: bool = True
    """Whether columns rise within a row, and none repeats. `of` sees to that."""

    ndim = 2

    @classmethod
    def of(cls, data: Any) -> "SparseRows":
        """Tidy sparse rows from anything two-dimensional, sparse or dense."""
        rows = data if isinstance(data, cls) else cls.untidied(data)
        if rows.is_tidy:
            return rows
        (matrix := rows.as_scipy().copy()).sum_duplicates()
        return cls.untidied(matrix)

    @classmethod
    def untidied(cls, data: Any) -> "SparseRows":
        """Compressed rows without a copy. They can be tidied a batch at a time instead."""
        matrix = _scipy().csr_array(data.tocsr() if is_sparse(data) else data)
        entries = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
        return cls(matrix.indptr, *entries, matrix.shape[1], bool(matrix.has_canonical_format))

    @classmethod
    def stacked(cls, pieces: Sequence["SparseRows"]) -> "SparseRows":
        if len(pieces) == 1:
            return pieces[0]
        starts = np.r_[0, np.cumsum(np.concatenate([each.lengths for each in pieces]))]
        columns = np.concatenate([each.columns for each in pieces])
        values = np.concatenate([each.values for each in pieces])
        return cls(starts, columns, values, pieces[0].features)

    @classmethod
    def side_by_side(cls, pieces: Sequence["SparseRows"]) -> "SparseRows":
        if len(pieces) == 1:
            return pieces[0]
        return cls.of(_scipy().hstack([each.as_scipy() for each in pieces], format="csr"))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.features

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def row_of_entry(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def entries_per_row(self) -> int:
        """The average number of entries in a row, where they are the most."""
        ends = np.r_[self.starts[::WINDOW], self.starts[-1]]
        return 1 + int(np.diff(ends).max()) // max(1, min(WINDOW, len(self)))

    def sum_by_row(self, values: np.ndarray) -> np.ndarray:
        """Each row's sum of a number for each entry."""
        return self.reduce_by_row(np.add, values, 0)

    def reduce_by_row(self, reducer: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        found = np.full(len(self), float(empty))
        filled = np.flatnonzero(self.lengths)
        found[filled] = reducer.reduceat(values, self.starts[filled], dtype=float)
        return found

    def with_values(self, values: np.ndarray) -> "SparseRows":
        return replace(self, values=values)

    def astype(self, dtype: np.dtype) -> "SparseRows":
        return self.with_values(self.values.astype(dtype, copy=False))

    def only(self, is_kept: np.ndarray) -> "SparseRows":
        """These rows with just some of their entries."""
        starts = np.r_[0, np.cumsum(is_kept)][self.starts]
        return replace(
            self, starts=starts, columns=self.columns[is_kept], values=self.values[is_kept]
        )

    def _rows(self, at: slice | np.ndarray) -> "SparseRows":
        if isinstance(at, slice) and at.step is None:
            rows = range(len(self))[at]
            starts = self.starts[rows.start : max(rows.start, rows.stop) + 1]
            entries: slice | np.ndarray = slice(starts[0], starts[-1])
            starts = starts - starts[0] if starts[0] else starts
        else:
            lengths = self.lengths[at]
            starts = np.r_[0, np.cumsum(lengths)]
            entries = np.arange(starts[-1]) + np.repeat(self.starts[:-1][at] - starts[:-1], lengths)
        return replace(
            self, starts=starts, columns=self.columns[entries], values=self.values[entries]
        )

    def __getitem__(self, key: Any) -> "SparseRows":
        down, across = key if isinstance(key, tuple) else (key, slice(None))
        rows = self._rows(down)
        if not isinstance(across, slice):
            return self.of(rows.as_scipy()[:, across])
        if len(wanted := range(self.features)[across]) == self.features:
            return rows
        rows = rows.only((rows.columns >= wanted.start) & (rows.columns < wanted.stop))
        return replace(rows, columns=rows.columns - wanted.start, features=len(wanted))

    def as_scipy(self) -> "csr_array":
        return _scipy().csr_array((self.values, self.columns, self.starts), self.shape)

    def transpose(self, axes: None = None) -> "SparseRows":
        return self.of(self.as_scipy().T)

    T = property(transpose)

    def dense(self, dtype: np.dtype) -> np.ndarray:
        rows, values = self.of(self), np.zeros(self.shape, dtype)
        values[rows.row_of_entry, rows.columns] = rows.values
        return values


Values = np.ndarray | SparseRows


def stacked(pieces: Sequence[Any]) -> Any:
    """Arrays or sparse rows, one below another."""
    return (
        SparseRows.stacked(pieces) if isinstance(pieces[0], SparseRows) else np.concatenate(pieces)
    )


def as_values(block: Any) -> Values:
    """A block of a dask array."""
    return SparseRows.of(block) if is_sparse(block) else np.asanyarray(block)
