"""Loops over one batch of rows. A value that is not finite is missing, and is skipped."""

import math

import numpy as np

from chunkdist.loops.jit import jit, jit_sums

RUN = 256  # Long sums go in runs, so that rounding error does not grow with their length.


@jit
def _inverse_unit(largest: float) -> float:
    """A power of two that brings `largest` near 1, exactly."""
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000))


@jit_sums
def _weighted_sum(row: np.ndarray, weights: np.ndarray, square: bool) -> float:
    total = 0.0
    for start in range(0, len(row), RUN):
        run, run_weights, part = row[start : start + RUN], weights[start : start + RUN], 0.0
        for k in range(len(run)):
            part += run_weights[k] * (run[k] * run[k] if square else run[k])
        total += part
    return total


@jit_sums
def _sums(row: np.ndarray) -> tuple[float, float]:
    """The sums of the values and of their squares."""
    total = squares = 0.0
    for start in range(0, len(row), RUN):
        run, own_total, own_squares = row[start : start + RUN], 0.0, 0.0
        for k in range(len(run)):
            own_total += np.float64(run[k])
            own_squares += np.float64(run[k]) * np.float64(run[k])
        total, squares = total + own_total, squares + own_squares
    return total, squares


@jit
def _plain_unit_row(raw: np.ndarray, centre: bool, row: np.ndarray, summary: np.ndarray) -> bool:
    """The short way, which takes only a row of ordinary size, with no gap and a small mean."""
    total, squares = _sums(raw)
    mean = total / len(raw) if centre else 0.0
    if not 1e-200 < squares < 1e200 or total * mean > squares / 4:
        return False
    length = math.sqrt(squares - total * mean)
    factor = 1 / length
    for k in range(len(raw)):
        row[k] = (raw[k] - mean) * factor
    summary[0] = len(raw)
    summary[1] = mean
    summary[3] = length / math.sqrt(len(raw))
    return True


def unit_rows(values: np.ndarray, w: np.ndarray, centre: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows scaled to length 1, after centring if asked, with zeros for a row of no length.

    Also returns a summary of each row: its total weight, its mean as origin + offset, and
    its root mean square about that mean.
    """
    unit = np.empty(values.shape)  # NumPy asks for huge pages, which Numba does not.
    return unit, _write_unit_rows(values, w, centre, unit)


@jit
def _write_unit_rows(
    values: np.ndarray, w: np.ndarray, centre: bool, unit: np.ndarray
) -> np.ndarray:
    summary = np.zeros((4, len(values)))
    weights, roots, ones = np.empty(len(w)), np.sqrt(w), np.ones(len(w))
    is_plain = (w == 1).all()
    for i in range(len(values)):
        raw, row, low, high = values[i], unit[i], np.inf, -np.inf
        if is_plain and _plain_unit_row(raw, centre, row, summary[:, i]):
            continue
        for k in range(len(row)):
            used = abs(raw[k]) < np.inf and w[k] > 0
            row[k], weights[k] = (raw[k], w[k]) if used else (0.0, 0.0)
            low, high = min(low, row[k] if used else low), max(high, row[k] if used else high)
        weight = _weighted_sum(ones, weights, square=False)
        scale = _inverse_unit(max(-low, high)) if weight else 1.0
        row *= scale
        origin = offset = 0.0
        if centre and weight:
            # The rounded mean leaves a remainder, which a second sum finds.
            mean = _weighted_sum(row, weights, square=False) / weight
            origin = min(max(mean, low * scale), high * scale)
            row -= origin
            offset = _weighted_sum(row, weights, square=False) / weight
            row -= offset
        length = math.sqrt(_weighted_sum(row, weights, square=True))
        factor = 1 / length if length else 0.0
        for k in range(len(row)):
            row[k] = row[k] * roots[k] * factor if abs(raw[k]) < np.inf else np.nan
        if weight:
            summary[0, i], summary[1, i], summary[2, i] = weight, origin / scale, offset / scale
            summary[3, i] = length / math.sqrt(weight) / scale
    return summary


@jit
def column_extents(values: np.ndarray) -> np.ndarray:
    """Count, least, greatest and a rough mean of each column."""
    found = np.zeros((4, values.shape[1]))
    count, low, high, mean = found[0], found[1], found[2], found[3]
    low[:], high[:], share = np.inf, -np.inf, 1 / max(len(values), 1)
    for i in range(len(values)):
        for k in range(values.shape[1]):
            value = values[i, k]
            present = abs(value) < np.inf
            count[k] += present
            mean[k] += value * share if present else 0.0
            low[k] = value if present & (value < low[k]) else low[k]
            high[k] = value if present & (value > high[k]) else high[k]
    mean *= len(values) / np.maximum(count, 1)
    return found


@jit
def column_deviations(
    values: np.ndarray, origin: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(values - origin) * scale with zeros for gaps, and each column's sum and sum of squares."""
    deviations, start = np.empty(values.shape), origin * scale
    sums, squares = np.zeros(len(origin)), np.zeros(len(origin))
    for i in range(len(values)):
        for k in range(len(origin)):
            value = values[i, k]
            deviation = value * scale[k] - start[k] if abs(value) < np.inf else 0.0
            deviations[i, k] = deviation
            sums[k] += deviation
            squares[k] += deviation * deviation
    return deviations, sums, squares


@jit
def with_norms(rows: np.ndarray, factor: float, limit: float, out: np.ndarray) -> np.ndarray:
    """Write ``[factor * row, 1, 1]`` and return each squared norm; past `limit`, zeros and inf."""
    features = rows.shape[1]
    norms, ones = np.empty(len(rows)), np.ones(features)
    for i in range(len(rows)):
        norms[i] = _weighted_sum(rows[i], ones, square=True)
        if norms[i] < limit:
            for k in range(features):
                out[i, k] = factor * rows[i, k]
        else:
            out[i], norms[i] = 0, np.inf
        out[i, features:] = 1
    return norms


@jit
def two_values(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The lesser and the greater of two different values of each row, in the `used` columns.

    They are equal if the row is constant, and infinite and out of order if it is empty.
    """
    found = np.empty((2, len(values)))
    for i in range(len(values)):
        low, high = np.inf, -np.inf
        for k in range(values.shape[1]):
            if used[k] and abs(values[i, k]) < np.inf:
                low, high = min(low, values[i, k]), max(high, values[i, k])
                if low < high:
                    break
        found[0, i], found[1, i] = low, high
    return found
