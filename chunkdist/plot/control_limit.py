"""The distance at which p-values fall to `alpha`, worked out from the scores alone.

Scores that were stored, sliced or computed by dask carry no model. But their p-values are an exact
function of the distance, the fit's rank and its number of rows, so a few rows reveal it.
"""

import numpy as np
import pandas as pd
from scipy import optimize, special

DEFAULT_ALPHA = 0.025
CUSTOMARY_ALPHAS = (0.1, 0.05, 0.01, 0.005, 0.001, 1e-4, 1e-5, 1e-6)
PROBES = 32
TOLERANCE = 1e-4  # Relative, in distance: above float32's rounding, and below a pixel.


def probes_of(scores: pd.DataFrame) -> pd.DataFrame:
    """A few rows, from near to far, whose p-values have digits enough to reveal the model."""
    complete = scores[scores["count"] == scores["count"].max()]
    usable = complete[complete["p_value"].between(1e-30, 0.999) & (complete["distance"] > 0)]
    usable = usable[np.isfinite(usable["distance"])]
    _, ascending = np.unique(usable["distance"], return_index=True)
    count = min(PROBES, len(ascending))
    return usable.iloc[ascending[np.linspace(0, len(ascending) - 1, count).astype(int)]]


def likely_alpha(highest_flagged: float, lowest_unflagged: float) -> float | None:
    """The default, or else the one customary level, that parts these two p-values."""
    for levels in ((DEFAULT_ALPHA,), CUSTOMARY_ALPHAS):
        parting = [alpha for alpha in levels if highest_flagged < alpha <= lowest_unflagged]
        if len(parting) == 1:
            return parting[0]
    return None


def _log_distances(p: np.ndarray, model: np.ndarray, is_in_fit: bool) -> np.ndarray:
    """The inverse of `gaussian.p_values`. `model` is the logarithms of r and of n − r − 1."""
    rank, spare = np.exp(model)
    rows = rank + spare + 1
    with np.errstate(all="ignore"):
        if is_in_fit:
            squares = (rows - 1) ** 2 / rows * special.betainccinv(rank / 2, spare / 2, p)
        else:
            a, b = rank / 2, (rows - rank) / 2
            odds = special.betainccinv(a, b, p) / special.betaincinv(b, a, p)
            squares = (rows**2 - 1) / rows * odds
        return np.log(np.nan_to_num(squares, nan=1e300).clip(1e-300, 1e300)) / 2


def _fitted(p: np.ndarray, log_distances: np.ndarray, is_in_fit: bool) -> np.ndarray:
    return optimize.least_squares(
        lambda model: _log_distances(p, model, is_in_fit) - log_distances,
        [np.clip(2 * log_distances[0], 0.5, 8), 5],
        bounds=([-1, -5], [14, 23]),
        gtol=None,
        max_nfev=100,
    ).x


def control_limit(probes: pd.DataFrame, alpha: float) -> float | None:
    """The limit, unless the rows are too few to tell, or come from groups whose limits differ."""
    if len(probes) < 3:
        return None
    p, seen = probes["p_value"].to_numpy(), np.log(probes["distance"].to_numpy())
    near = slice(max(3, len(p) // 2))  # A robust fit scores its far rows as new ones.
    for is_in_fit in (True, False):
        model = _fitted(p[near], seen[near], is_in_fit)
        misses = np.abs([_log_distances(p, model, kind) - seen for kind in (False, True)])
        if misses.min(axis=0).max() < TOLERANCE:
            first_beyond = min(int(np.count_nonzero(p >= alpha)), len(p) - 1)
            kind = bool(misses[:, first_beyond].argmin())
            return float(np.exp(_log_distances(np.array(alpha), model, kind)))
    return None
