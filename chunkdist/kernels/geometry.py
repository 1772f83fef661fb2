"""`Geometry`: a metric's pairs as distances between points, which bounds can reason about."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np


def signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


@dataclass(frozen=True, eq=False)
class Geometry:
    """The points are a batch's prepared rows, times `scale` or `matrix`."""

    distance_of: Callable[[np.ndarray], np.ndarray]
    """The distance between the points of pairs that have these values of the metric."""
    resolution: float
    """Distances that differ by less may have the same value, once it is rounded."""
    p: float = 2
    """The order of the norm."""
    scale: np.ndarray | None = None
    """A factor for each feature."""
    matrix: np.ndarray | None = None
    """Shape (dimensions, features)."""
    is_product: bool = False
    """Whether the "distance" is minus the dot product of the points."""
    unit_rows: Literal["plain", "centred"] | None = None
    """If the points are just the rows as they were read, scaled to length 1."""
