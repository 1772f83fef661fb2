"""The minimum covariance determinant of rows in memory (Rousseeuw and Van Driessen, 1999).

Reweighting then keeps so many rows that about alpha of clean Gaussian ones get flagged. The
tightest half of few rows is tighter than its share would suggest, so the χ² law drops many clean
rows. Its distances follow a scaled F law instead (Hardin and Rocke, 2005), and the rows within
that law's quantile have the classical laws of a sample of their number (Cerioli, 2010).

With under ten rows a feature, that still drops several clean rows at once now and then, and each
then looks extreme. So rows are taken back in until the fit of the others rejects all that are left.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from chunkdist.stats.moments import Moments

GROUPS, GROUP_ROWS, STARTS, FINALISTS = 5, 300, 100, 10
DROPPED = 0.025
WORK = 6e7  # Multiplications for one step of a group's starts; limits them when features are many.


def support(rows: int, rank: int) -> int:
    """How many rows the estimate rests on: just over half."""
    return (rows + rank + 1) // 2


def consistent(moments: Moments, share: float, rank: int) -> Moments:
    """Widen the moments of a Gaussian's central `share` to those of the whole."""
    inside = special.chdtr(rank + 2, special.chdtri(rank, 1 - share))
    return replace(moments, products=moments.products * (share / inside))


def near_median(rows: np.ndarray, count: int) -> np.ndarray:
    """The rows closest to the median of each column."""
    some = rows[:: max(1, len(rows) // 4096)]
    median = np.median(some, axis=0)
    gaps = np.abs(some - median)
    scale = np.median(gaps, axis=0)
    scale = np.where(scale > 0, scale, gaps.mean(axis=0))
    scaled = (rows - median) / np.where(scale > 0, scale, 1)
    return np.argpartition(np.einsum("ij,ij->i", scaled, scaled), count - 1)[:count]


def _fit(subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and Cholesky factor of each subset; a slight ridge lets a singular one through."""
    mean = np.ones((1, subsets.shape[1])) @ subsets / subsets.shape[1]
    subsets -= mean
    covariance = subsets.transpose(0, 2, 1) @ subsets / subsets.shape[1]
    ridge = 1e-12 * (1 + np.trace(covariance, axis1=1, axis2=2))
    return mean, np.linalg.cholesky(covariance + ridge[:, None, None] * np.eye(mean.shape[2]))


def _concentrate(
    rows: np.ndarray, fits: tuple[np.ndarray, np.ndarray], count: int, steps: int, keep: int
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Refit each on its `count` closest rows until none improves; the `keep` best, and rows."""
    before = np.full(len(fits[0]), np.inf)
    for _ in range(steps):
        inverse = np.linalg.inv(fits[1]).transpose(0, 2, 1)
        whitened = rows @ inverse
        whitened -= fits[0] @ inverse
        squares = np.einsum("sij,sij->si", whitened, whitened)
        closest = np.argpartition(squares, count - 1, axis=1)[:, :count]
        fits = _fit(rows.take(closest, axis=0))
        volume = np.log(fits[1].diagonal(axis1=1, axis2=2)).sum(axis=1)
        if (before - volume < 1e-5).all():
            break
        before = volume
    best = np.argsort(volume, kind="stable")[:keep]
    return (fits[0][best], fits[1][best]), closest[best]


def tightest_half(rows: np.ndarray) -> np.ndarray:
    """The positions of the `support` rows with the least covariance determinant found.

    The rows come whitened by a robust first guess, so the unit sphere is one of the starts.
    """
    (count, rank), random = rows.shape, np.random.default_rng(0)
    rows, size = np.clip(rows, -1e100, 1e100), max(GROUP_ROWS, 5 * rank)
    pool = rows[random.permutation(count)[: GROUPS * size]]
    groups = np.array_split(pool, max(1, len(pool) // size))
    starts = int(np.clip(WORK / (size * rank**2), 2, STARTS * GROUPS // len(groups)))
    found = [(np.zeros((1, 1, rank)), np.eye(rank)[None])]
    for group in groups:
        picks = random.random((starts, len(group))).argsort(axis=1)[:, : rank + 1]
        half = support(len(group), rank)
        found.append(_concentrate(group, _fit(group[picks]), half, 3, FINALISTS)[0])
    fits = (np.concatenate([f[0] for f in found]), np.concatenate([f[1] for f in found]))
    is_all = len(pool) == count
    fits, _ = _concentrate(pool, fits, support(len(pool), rank), 3, FINALISTS if is_all else 2)
    if not is_all:
        fits, _ = _concentrate(rows, fits, support(count, rank), 2, 1)
    return np.sort(_concentrate(rows, fits, support(count, rank), 100, 1)[1][0])


# Reweighting


def fewest_rows(rank: int) -> int:
    return 4 * rank


def _asymptotic_degrees(rows: int, rank: int) -> float:
    """The degrees of the Wishart law like the tightest half's (Croux and Haesbroeck, 1999)."""
    share = min(support(rows, rank) / rows, 0.99)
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
