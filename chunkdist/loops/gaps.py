"""Sums over the features that another row has, in a time that follows its gaps."""

import numpy as np

from chunkdist.loops.jit import jit

SQUARE, WEIGHT = 0, 2
"""The terms that a subtraction must not cancel."""


@jit
def sums_where_present(
    terms: np.ndarray, totals: np.ndarray, is_present: np.ndarray, out: np.ndarray
) -> None:
    """``out[:, i] = terms[is_present[i]].sum(axis=0)``, or NaN where too much of one cancelled.

    For a row with few gaps, it is `totals` less the terms of those.
    """
    for i in range(len(is_present)):
        adds = 2 * is_present[i].sum() < len(terms)
        features, sign = np.flatnonzero(is_present[i] == adds), 1.0 if adds else -1.0
        for term in range(len(totals)):
            sums, whole = out[term, i], totals[term]
            for j in range(len(sums)):
                sums[j] = 0.0 if adds else whole[j]
            for k in features:
                own = terms[k, term]
                for j in range(len(sums)):
                    sums[j] += sign * own[j]
            is_count = term == WEIGHT == len(totals) - 1  # Whole numbers are exact.
            if term in (SQUARE, WEIGHT) and not (adds or is_count):
                for j in range(len(sums)):
                    sums[j] += 0.0 if 8 * sums[j] >= whole[j] else np.nan
