"""Which rows a robust fit keeps, so that about alpha of clean Gaussian rows get flagged.

The tightest half of few rows is tighter than its share would suggest, so the χ² law drops many
clean rows. Its distances follow a scaled F law instead (Hardin and Rocke, 2005), and the rows
within that law's quantile have the classical laws of a sample of their number (Cerioli, 2010).

With under ten rows a feature, that still drops several clean rows at once now and then, and each
then looks extreme. So rows are taken back in until the fit of the others rejects all that are left.
"""

import math

from scipy import special

from chunkdist.stats import mcd

DROPPED = 0.025


def fewest_rows(rank: int) -> int:
    return 4 * rank


def _asymptotic_degrees(rows: int, rank: int) -> float:
    """Of the Wishart law like the tightest half's covariance (Croux and Haesbroeck, 1999)."""
    share = min(mcd.support(rows, rank) / rows, 0.99)
    left_out, quantile = 1 - share, special.chdtri(rank, 1 - share)
    two, four = (special.chdtr(rank + more, quantile) for more in (2, 4))
    factor = share / two
    b1 = four / two
    b2 = 0.5 + factor / share * (-four / 2 - quantile / rank * (share - two) / 2)
    v1 = share * b1**2 * (left_out * (factor * quantile / rank - 1) ** 2 - 1)
    v1 += four * factor**2 * (3 * (b1 - rank * b2) ** 2 + (rank + 2) * b2 * (2 * b1 - rank * b2))
    v2 = rows * (b1 * (b1 - rank * b2) * share) ** 2 * factor**2
    return 2 * v2 / (factor**2 * v1)


def first_radius(rows: int, rank: int) -> float:
    """The distance from the tightest half beyond which `DROPPED` of clean rows lie."""
    degrees = _asymptotic_degrees(rows, rank) * math.exp(
        0.725 - 0.00663 * rank - 0.078 * math.log(rows)
    )
    spare = max(degrees - rank + 1, 1)
    return math.sqrt(special.fdtri(rank, spare, 1 - DROPPED) * rank * degrees / spare)


def finally_dropped(rows: int, rank: int) -> float:
    """The share of clean rows to leave out in the end. Its form comes from simulation."""
    share = DROPPED / (1 + (30 * (rank + 2) / rows) ** 2.5)
    return share if share < 0.99 * DROPPED else DROPPED


def new_row_radius(rows: float, rank: int, share: float) -> float:
    """The distance from a fit of so many rows beyond which `share` of new clean rows lie."""
    quantile = special.fdtri(rank, rows - rank, 1 - share)
    return math.sqrt(quantile * rank * (rows * rows - 1) / (rows * (rows - rank)))
