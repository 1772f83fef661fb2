"""Loops over sparse rows that visit only stored entries.

What two rows have in common is a sum over the columns that both store: of the products of their
values, or of their overlaps. An overlap is the lesser magnitude, if the signs agree.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, jit_inline
from chunkdist.loops.sorting import in_order_of
from chunkdist.loops.sparse_rows import SparseRows

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The starts, columns and values of sparse rows."""


class Postings(NamedTuple):
    """The same entries by column: an inverted index."""

    columns: np.ndarray
    """The columns that any row stores, in order. A column's place among them is its slot."""
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    slots: np.ndarray
    """The slot of each entry in their first order, row by row."""

    @classmethod
    def of(cls, rows: SparseRows) -> "Postings":
        if rows.features <= 4 * len(rows.columns):  # Counting is faster than sorting.
            is_stored = np.bincount(rows.columns, minlength=1) > 0
            columns = np.flatnonzero(is_stored)
            slots = (np.cumsum(is_stored) - 1)[rows.columns]
        else:
            columns, slots = np.unique(rows.columns, return_inverse=True)
        order, starts = in_order_of(slots, len(columns))
        by_column = rows.row_of_entry.astype(np.uint32)[order], rows.values[order]
        return cls(columns, starts, *by_column, slots.astype(np.uint32))


@jit_inline
def in_common(u: float, v: float, is_product: bool) -> float:
    return u * v if is_product else max(min(u, v), min(-u, -v), 0.0)


@jit
def start_gaps(
    tile: np.ndarray, offsets: np.ndarray, factors: np.ndarray, sizes: np.ndarray
) -> None:
    for i in range(len(offsets)):
        row, offset, factor = tile[i], offsets[i], factors[i]
        for j in range(len(sizes)):
            row[j] = offset + factor * sizes[j]


@jit
def subtract_common(
    tile: np.ndarray, x: Postings, y: Postings, is_product: bool, x_sign: float
) -> None:
    """Take from each pair's cell twice what it has in common, with x's values times `x_sign`."""
    theirs = 0
    for own in range(len(x.columns)):
        while theirs < len(y.columns) and y.columns[theirs] < x.columns[own]:
            theirs += 1
        if theirs == len(y.columns) or y.columns[theirs] != x.columns[own]:
            continue
        posted = slice(y.starts[theirs], y.starts[theirs + 1])
        columns, values = y.rows[posted], y.values[posted]
        for entry in range(x.starts[own], x.starts[own + 1]):
            i, u = x.rows[entry], x_sign * x.values[entry]
            for n in range(len(columns)):
                tile[i, columns[n]] -= 2 * in_common(u, values[n], is_product)


@jit
def subtract_listed(
    gaps: np.ndarray,
    x: Entries,
    y: Entries,
    i: np.ndarray,
    j: np.ndarray,
    is_product: bool,
    x_sign: float,
) -> None:
    """Take from each listed pair of rows x[i] and y[j] twice what it has in common."""
    (x_starts, x_columns, x_values), (y_starts, y_columns, y_values) = x, y
    for n in range(len(i)):
        a, b, gap = x_starts[i[n]], y_starts[j[n]], gaps[n]
        while a < x_starts[i[n] + 1] and b < y_starts[j[n] + 1]:
            own, theirs = x_columns[a], y_columns[b]
            if own == theirs:
                gap -= 2 * in_common(x_sign * x_values[a], y_values[b], is_product)
            a, b = a + (own <= theirs), b + (theirs <= own)
        gaps[n] = gap


@jit
def aligned(
    x: Entries,
    y: Entries,
    i: np.ndarray,
    j: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Dense rows for each pair: the columns that either stores, and then zeros."""
    (x_starts, x_columns, x_values), (y_starts, y_columns, y_values) = x, y
    u, v = np.zeros((len(i), width)), np.zeros((len(i), width))
    for n in range(len(i)):
        a, a_stop = x_starts[i[n]], x_starts[i[n] + 1]
        b, b_stop, at = y_starts[j[n]], y_starts[j[n] + 1], 0
        while a < a_stop and b < b_stop:
            takes_a, takes_b = x_columns[a] <= y_columns[b], y_columns[b] <= x_columns[a]
            u[n, at], v[n, at] = x_values[a] if takes_a else 0.0, y_values[b] if takes_b else 0.0
            a, b, at = a + takes_a, b + takes_b, at + 1
        for rest in range(a_stop - a):
            u[n, at + rest] = x_values[a + rest]
        for rest in range(b_stop - b):
            v[n, at + rest] = y_values[b + rest]
    return u, v
