"""Leading principal directions, on which a tight threshold can be screened in fewer dimensions.

Dropping directions of an orthonormal basis only shortens distances. So any basis is safe, and
one from a small sample does.
"""

import numpy as np

from chunkdist.loops.codes import orthonormalize
from chunkdist.loops.reduce import dot

CHOICES = (16, 32, 48, 64, 96, 128)
SAMPLE_ROWS = 1280
LEAST_TERMS = 2**33  # In a search's first 128 features, to repay looking for directions.
# Costs in units of one product of bytes.
PAIR_COST, PROJECTION_COST, DIRECT_COST, LISTING_COST = 32, 16, 128, 16_000
ROUNDING_SHARE = 0.02  # Of a typical norm: about what codes of one byte add to the threshold.


def leading_directions(
    points: np.ndarray, threshold: float, pairs_per_row: float
) -> np.ndarray | None:
    """The directions that cost the least on a sample; None if all features do as well."""
    features = points.shape[1]
    points = points[np.abs(points).max(axis=1) < 1e6]
    choices = [count for count in CHOICES if 2 * count <= features]
    # Directions fit the rows that they were found from too well to be judged on those.
    held_out, fitted = points[::5], np.delete(points, np.s_[::5], axis=0)
    if not choices or len(fitted) < 2 * choices[-1]:
        return None
    basis = fitted[: choices[-1]].copy()
    for _ in range(2):  # Subspace iteration puts them roughly in order.
        basis = dot(dot(basis, fitted), fitted.T)
        orthonormalize(basis)
    projected, costs = dot(held_out, basis), {}
    for count in choices:
        products = dot(projected[:, :count], projected[:, :count])
        norms = products.diagonal()
        squares = (norms + norms[:, None] - 2 * products)[np.triu_indices(len(norms), 1)]
        reach = threshold + ROUNDING_SHARE * np.sqrt(np.median(norms))
        # So few pairs show no rare ones, so ask for room to spare.
        passing = np.mean(squares <= (1.25 * reach) ** 2)
        costs[count] = count + PAIR_COST + passing * (LISTING_COST + DIRECT_COST * features)
        costs[count] += PROJECTION_COST * (count + 32) * features / pairs_per_row
    best = min(costs, key=costs.__getitem__)
    return basis[:best] if costs[best] < 0.8 * (features + PAIR_COST) else None
