"""For k-medoids: what a candidate would change in each medoid's place, as in FasterPAM."""

import numpy as np

from chunkdist.loops.jit import jit, jit_inline, lowest_bit, unsigned
from chunkdist.loops.lanes import LANES, at_most, load
from chunkdist.loops.select import Allowed

SLOT, FIRST, SECOND, FALLBACK = range(4)
"""The columns of the rows' states: the number of a row's medoid, the distances to its nearest and
second nearest, and the distance that the cost of removing its medoid has counted for it."""


@jit_inline
def _add(changes: np.ndarray, state: np.ndarray, distance: float) -> None:
    """Count a row that is nearer to the candidate than to its second medoid."""
    changes[-1] += min(distance - state[FIRST], 0.0)
    changes[unsigned(state[SLOT])] += max(distance, state[FIRST]) - state[FALLBACK]


@jit
def add_tile(
    changes: np.ndarray,
    tile: np.ndarray,
    corner: tuple[int, int],
    allowed: Allowed,
    states: np.ndarray,
) -> None:
    """Add a tile to its candidates' changes: one for each medoid, and last one for any."""
    (top, left), width = corner, tile.shape[1]
    seconds = np.full(width, np.nan)
    for at in range(min(width, len(states) - left)):
        seconds[at] = states[left + at, SECOND]
    for i in range(top, top + len(tile)):
        row, own = tile[i - top], changes[i]
        for start in range(0, width, LANES):
            bits = at_most(load(row, start), load(seconds, start))
            while bits:
                at = start + lowest_bit(bits)
                bits &= bits - unsigned(1)
                if allowed.first[i] <= left + at < allowed.stop[i]:
                    _add(own, states[unsigned(left + at)], row[unsigned(at)])


@jit
def add_pairs(
    changes: np.ndarray, i: np.ndarray, j: np.ndarray, distances: np.ndarray, states: np.ndarray
) -> None:
    for n in range(len(i)):
        if distances[n] <= states[j[n], SECOND]:
            _add(changes[i[n]], states[j[n]], distances[n])
