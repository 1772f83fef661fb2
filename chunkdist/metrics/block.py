"""What passes between a metric's stages."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SAMPLE_ROWS = 15
BATCH_CELLS = 2**17


@dataclass(eq=False)
class Block:
    """Rows made ready for a metric. Slices of a block share its `centre`."""

    rows: np.ndarray
    """What the term reads."""
    raw: np.ndarray
    """What pairs are computed from when `rows` would lose digits."""
    incomplete: np.ndarray
    notes: np.ndarray | None = None
    """Numbers that describe each row, shape (notes, rows)."""
    whole: "Block | None" = None
    cache: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Block":
        notes = None if self.notes is None else self.notes[:, part]
        return Block(self.rows[part], self.raw[part], self.incomplete[part], notes, self)

    @property
    def centre(self) -> np.ndarray:
        """A point among the rows. Its coordinates are values of theirs, so integers stay whole."""
        if self.whole is not None:
            return self.whole.centre
        if "centre" not in self.cache:
            complete = np.flatnonzero(~self.incomplete)
            sample = self.rows[complete[:: max(1, len(complete) // SAMPLE_ROWS)]]
            middle = np.sort(sample, axis=0)[len(sample) // 2] if len(sample) else 0
            self.cache.setdefault("centre", np.zeros(self.rows.shape[1]) + middle)
        return self.cache["centre"]


@dataclass(eq=False)
class Sums:
    """A metric's totals for some pairs of rows over some features. All of it broadcasts."""

    parts: list[np.ndarray]
    incomplete: tuple[np.ndarray, np.ndarray]
    count: Any
    """How many features counted."""
    weight: Any
    """Their total weight."""


def shared_features(
    x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rows x[i] and y[j], as float64, each with NaN wherever either has it."""
    step = max(1, BATCH_CELLS // x.shape[1])
    for start in range(0, max(len(i), 1), step):
        u, v = (side[at[start : start + step]].astype(float) for side, at in ((x, i), (y, j)))
        gaps = np.isnan(u) | np.isnan(v)
        u[gaps] = v[gaps] = np.nan
        yield u, v


def incomplete_rows(values: np.ndarray) -> np.ndarray:
    """Which rows have a missing cell. Testing the whole block first is much faster."""
    finite = np.isfinite(values)
    return np.zeros(len(values), bool) if finite.all() else ~finite.all(axis=1)


def ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Division in which 0/0 is 0."""
    return numerator / np.where(denominator == 0, 1, denominator)


def inverse(spread: np.ndarray) -> np.ndarray:
    """For scaling features by their spread."""
    if (least := spread.min()) < np.finfo(float).tiny:
        raise ValueError(
            f"A feature varies by only {least:.0e}, too little to divide by. Rescale it."
        )
    return 1 / spread
