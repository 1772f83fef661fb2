"""Add each row's distances up by the label of the other row.

`sums` has the shape (rows, labels, 2), for a total and a count. A row whose label is −1, and a
distance that is NaN, add nothing. The loop over a tile is fast if equal labels come in runs.
"""

import numpy as np

from chunkdist.loops.jit import jit, jit_sums
from chunkdist.loops.select import Allowed, is_excluded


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
def _run_ends(labels: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels))


@jit_sums
def _add_run(values: np.ndarray, totals: np.ndarray) -> float:
    """Add the values to `totals`, and return their sum."""
    total = 0.0
    for at in range(len(values)):
        total += values[at]
        totals[at] += values[at]
    return total


@jit
def _take_out_gaps(values: np.ndarray, gaps: np.ndarray) -> int:
    """Make zeros of the NaNs, count each in `gaps`, and say how many there were."""
    count = 0
    for at in range(len(values)):
        if values[at] != values[at]:
            values[at], gaps[at], count = 0, gaps[at] + 1, count + 1
    return count


@jit
def add_tile(
    x_sums: np.ndarray,
    y_sums: np.ndarray,
    tile: np.ndarray,
    x_labels: np.ndarray,
    y_labels: np.ndarray,
) -> None:
    """Add a tile to its rows' sums, and to its columns' if `y_sums` has any. It spends the tile."""
    totals = np.zeros(len(y_labels))
    gaps = np.zeros(len(y_labels))
    top = 0
    ends = _run_ends(y_labels)
    for bottom in _run_ends(x_labels):
        totals[:], gaps[:] = 0, 0
        for row in range(top, bottom):
            start, has_gaps = 0, _has_nan(tile[row])
            for stop in ends:
                values, label = tile[row, start:stop], y_labels[start]
                missing = _take_out_gaps(values, gaps[start:stop]) if has_gaps else 0
                total = _add_run(values, totals[start:stop])
                if label >= 0:
                    x_sums[row, label, 0] += total
                    x_sums[row, label, 1] += len(values) - missing
                start = stop
        for at in range(len(y_sums) if x_labels[top] >= 0 else 0):
            y_sums[at, x_labels[top], 0] += totals[at]
            y_sums[at, x_labels[top], 1] += bottom - top - gaps[at]
        top = bottom


@jit
def _has_nan(values: np.ndarray) -> bool:
    count = 0
    for at in range(len(values)):
        count += values[at] != values[at]
    return count > 0
