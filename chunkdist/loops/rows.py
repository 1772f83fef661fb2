"""Loops over one batch of rows. A value that is not finite is missing, and is skipped."""

import math

import numpy as np

from chunkdist.loops.jit import jit, jit_sums, unsigned
from chunkdist.loops.numerics import FLOAT64, borrow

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
def _sums(values: np.ndarray, i: int, origin: float) -> tuple[float, float]:
    """The sums of a row's values less `origin`, and of their squares."""
    total = squares = 0.0
    for start in range(0, values.shape[1], RUN):
        own_total = own_squares = 0.0
        for k in range(unsigned(start), unsigned(min(start + RUN, values.shape[1]))):
            value = values[i, k] - origin
            own_total, own_squares = own_total + value, own_squares + value * value
        total, squares = total + own_total, squares + own_squares
    return total, squares


def unit_rows(
    values: np.ndarray, w: np.ndarray | None, centre: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Rows scaled to length 1, after centring if asked, with zeros for a row of no length.

    Also returns a summary of each row: its total weight, its mean as origin + offset, and
    its root mean square about that mean.
    """
    unit, summary = borrow(values.shape, FLOAT64), borrow((4, len(values)), FLOAT64)
    rest = np.arange(len(values))
    if w is None:
        rest = rest[: _write_plain_unit_rows(values, centre, unit, summary, rest)]
    if len(rest):
        summary[:, rest], weights = 0, np.ones(values.shape[1]) if w is None else w
        _write_any_unit_rows(values, weights, centre, unit, summary, rest)
    return unit, summary


@jit
def _write_plain_unit_rows(
    values: np.ndarray, centre: bool, unit: np.ndarray, summary: np.ndarray, rest: np.ndarray
) -> int:
    """The short way, for rows of ordinary size with no gap. It lists and counts the `rest`."""
    features, count = values.shape[1], 0
    share, root_of_share = centre / features, 1 / math.sqrt(features)
    for i in range(len(values)):
        origin, (total, squares) = 0.0, _sums(values, i, 0.0)
        if total * total * share > squares / 4:  # Too much would cancel.
            origin = total * share
            total, squares = _sums(values, i, origin)
        offset = total * share
        if not 1e-200 < squares < 1e200 or total * offset > squares / 4:
            rest[count], count = i, count + 1
            continue
        length = math.sqrt(squares - total * offset)
        factor = 1 / length
        for k in range(features):
            unit[i, k] = ((values[i, k] - origin) - offset) * factor
        summary[0, i], summary[1, i], summary[2, i] = features, origin, offset
        summary[3, i] = length * root_of_share
    return count


@jit
def _write_any_unit_rows(
    values: np.ndarray,
    w: np.ndarray,
    centre: bool,
    unit: np.ndarray,
    summary: np.ndarray,
    rows: np.ndarray,
) -> None:
    weights, roots, ones = np.empty(len(w)), np.sqrt(w), np.ones(len(w))
    for i in rows:
        raw, row, low, high = values[i], unit[i], np.inf, -np.inf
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


@jit_sums
def with_norms(
    rows: np.ndarray, centre: np.ndarray, scale: np.ndarray, limit: float, out: np.ndarray
) -> np.ndarray:
    """Write ``[u, −|u|²/2, 1]`` for each u = (row − centre)·scale, and return each |u|².

    Past `limit`, u is zeros and its norm infinite.
    """
    features, norms = rows.shape[1], np.empty(len(rows))
    for i in range(len(rows)):
        norm = 0.0
        for start in range(0, features, RUN):
            part = 0.0
            for k in range(unsigned(start), unsigned(min(start + RUN, features))):
                out[i, k] = value = scaled_difference(rows[i, k], centre[k], scale[k], 1.0)
                part += value * value
            norm += part
        out[i, features], out[i, features + 1], norms[i] = -0.5 * norm, 1, norm
        if not norm < limit:
            out[i, : features + 1], norms[i] = 0, np.inf
    return norms


@jit
def scaled_difference(value: float, centre: float, scale: float, unit: float) -> float:
    return (value - centre) * scale * unit  # Apart, so that no sum's freedom reorders it.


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


def differences(x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """``x[i] - y[j]`` in float64."""
    out = borrow((len(i), x.shape[1]), FLOAT64)
    _write_differences(x, y, np.ascontiguousarray(i), np.ascontiguousarray(j), out)
    return out


@jit
def _write_differences(
    x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray, out: np.ndarray
) -> None:
    for n in range(len(i)):
        own, theirs = unsigned(i[n]), unsigned(j[n])
        for k in range(out.shape[1]):
            out[n, k] = np.float64(x[own, k]) - np.float64(y[theirs, k])
