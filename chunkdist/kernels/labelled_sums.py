"""Add each row's distances up by the label of the other row.

`sums` has the shape (rows, labels, 2), for a total and a count. A row whose label is −1, and a
distance that is NaN, add nothing.
"""

import numpy as np

from chunkdist.kernels.jit import jit
from chunkdist.kernels.select import Allowed, is_excluded


@jit
def add_pairs(sums: np.ndarray, i: np.ndarray, labels: np.ndarray, values: np.ndarray) -> None:
    for n in range(len(i)):
        if labels[n] >= 0 and values[n] == values[n]:
            sums[i[n], labels[n], 0] += values[n]
            sums[i[n], labels[n], 1] += 1


@jit
def blank_unallowed(tile: np.ndarray, corner: tuple[int, int], allowed: Allowed) -> None:
    (top, left), width = corner, tile.shape[1]
    for row in range(len(tile)):
        i = top + row
        tile[row, : max(allowed.first[i] - left, 0)] = np.nan
        tile[row, max(allowed.stop[i] - left, 0) :] = np.nan
        for at in range(width if len(allowed.x_ids) or len(allowed.windows) else 0):
            if is_excluded(allowed, i, left + at):
                tile[row, at] = np.nan


@jit
def add_to_columns(sums: np.ndarray, tile: np.ndarray, labels: np.ndarray) -> None:
    """`sums` are those of the tile's columns, and `labels` those of its rows.

    The rows of one label are added up first, which runs on whole vectors.
    """
    order, start = np.argsort(labels, kind="mergesort"), 0
    totals, counts = np.zeros(tile.shape[1]), np.zeros(tile.shape[1])
    for stop in range(1, len(order) + 1):
        label = labels[order[start]]
        if stop < len(order) and labels[order[stop]] == label:
            continue
        for row in order[start : stop if label >= 0 else start]:
            values = tile[row]
            for at in range(len(values)):
                is_there = values[at] == values[at]
                totals[at] += values[at] if is_there else 0.0
                counts[at] += 1.0 if is_there else 0.0
        for at in range(len(totals) if label >= 0 else 0):
            sums[at, label, 0] += totals[at]
            sums[at, label, 1] += counts[at]
        totals[:], counts[:], start = 0, 0, stop


@jit
def add_to_rows(sums: np.ndarray, tile: np.ndarray, labels: np.ndarray) -> None:
    """`sums` are those of the tile's rows, and `labels` those of its columns."""
    for top in range(0, len(tile), 4):  # Four rows' sums do not wait for each other.
        for at in range(len(labels)):
            label = labels[at]
            for row in range(top, min(top + 4, len(tile)) if label >= 0 else top):
                if tile[row, at] == tile[row, at]:
                    sums[row, label, 0] += tile[row, at]
                    sums[row, label, 1] += 1
