"""Count the votes of each row's neighbours."""

import numpy as np

from chunkdist.loops.jit import jit


@jit
def winners(
    starts: np.ndarray, classes: np.ndarray, distances: np.ndarray, count: int, is_weighted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each run of neighbours, closest first: the class with most votes, and its share.

    A tie goes to the class that comes first. `classes` are whole numbers below `count`.
    """
    found, shares = np.empty(len(starts) - 1, np.int64), np.empty(len(starts) - 1)
    votes = np.zeros(count)
    for run in range(len(found)):
        closest, total, most = distances[starts[run]], 0.0, -1.0
        for n in range(starts[run], starts[run + 1]):
            # Relative to the closest, so that nothing overflows and only those at 0 count, if any.
            vote = closest / distances[n] if is_weighted and distances[n] != closest else 1.0
            votes[classes[n]] += vote
            total += vote
        for n in range(starts[run], starts[run + 1]):
            if votes[classes[n]] > most:
                found[run], most = classes[n], votes[classes[n]]
            votes[classes[n]] = 0
        shares[run] = most / total
    return found, shares
