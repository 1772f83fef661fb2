"""What a kernel makes of rows: prepared rows, sums over their features, and their geometry."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from chunkdist.loops import reduce
from chunkdist.runtime.cache import Cache, cached
from chunkdist.runtime.progress import check_stop

GATHERED_CELLS = 2**17
Totals = TypeVar("Totals")
OtherTotals = TypeVar("OtherTotals")
Pairs = tuple[np.ndarray, np.ndarray]
"""Positions i and j, for the pairs of rows x[i] and y[j]."""


def _middle(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def picks(at: Pairs | None) -> tuple[Any, Any]:
    """Indexes that lay out a number for each row of x, and of y, as the pairs are laid out."""
    return ((slice(None), None), slice(None)) if at is None else at


def pairs_of_tile(rows: int, columns: int, is_mirrored: bool) -> Pairs:
    """All pairs, row by row; or just those with i ≤ j."""
    if is_mirrored:
        return np.triu_indices(rows)
    return np.repeat(np.arange(rows), columns), np.tile(np.arange(columns), rows)


class RowSummary(NamedTuple):
    """For each row: its features' total weight, its mean as origin + offset, and its spread."""

    weight: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


@dataclass(eq=False)
class PreparedRows:
    """Rows made ready for a kernel. Slices of a batch share its `centre`."""

    rows: np.ndarray
    """What the term reads."""
    raw: np.ndarray
    """What pairs are computed from when `rows` would lose digits."""
    incomplete: np.ndarray
    summary: RowSummary | None = None
    whole: "PreparedRows | None" = None
    """For a slice, the batch that it is of."""
    cache: Cache = field(default_factory=lambda: Cache(capacity=1))
    """Other forms of the rows, made on first use."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> "PreparedRows":
        summary = self.summary and RowSummary(*(each[span] for each in self.summary))
        rows, raw = self.rows[span], self.raw[span]
        return PreparedRows(rows, raw, self.incomplete[span], summary, self.whole or self)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.incomplete.any())

    @cached_property
    def is_defined(self) -> np.ndarray:
        """Which rows have a value against other rows, where gaps propagate."""
        is_complete = ~self.incomplete
        return is_complete if self.summary is None else is_complete & (self.summary.spread > 0)

    def words(self) -> np.ndarray:
        """Whole numbers for each row, which only identical rows share."""
        if self.raw.dtype.kind != "f":  # Widened, or a top bit would pass for the sign of a zero.
            return self.raw.astype(np.uint64)
        return np.ascontiguousarray(self.raw).view(f"u{self.raw.itemsize}")

    @cached
    def centre(self) -> np.ndarray:
        """A point among the rows. Its coordinates are values of theirs, so integers stay whole."""
        if self.whole is not None:
            return self.whole.centre()
        complete = np.flatnonzero(~self.incomplete) if self.has_gaps else range(len(self))
        if not len(complete):
            return np.zeros(self.rows.shape[1])
        sample = [self.rows[complete[(2 * n + 1) * len(complete) // 18]] for n in range(9)]
        return _middle(*(_middle(*sample[n::3]) for n in range(3))).astype(float)

    @cached
    def packed(self, dtype: np.dtype) -> reduce.Packed:
        """The rows as a tile's loop reads its columns."""
        return reduce.pack(self.rows, dtype)


@dataclass(eq=False)
class Sums(Generic[Totals]):
    """A metric's totals for some pairs of rows over some features. All of it broadcasts."""

    totals: Totals
    """The totals, in a type that each family of metrics has for itself."""
    x_incomplete: np.ndarray
    y_incomplete: np.ndarray
    count: np.ndarray | int
    """How many features counted."""
    weight: np.ndarray | float
    """Their total weight."""

    def with_totals(self, totals: OtherTotals) -> "Sums[OtherTotals]":
        return Sums(totals, self.x_incomplete, self.y_incomplete, self.count, self.weight)


def shared_features(
    x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Rows x[i] and y[j] as float64, a span of pairs at a time, with NaN wherever either has it."""
    step = max(1, GATHERED_CELLS // x.shape[1])
    for start in range(0, max(len(i), 1), step):
        check_stop()
        span = slice(start, start + step)
        u, v = x[i[span]].astype(float), y[j[span]].astype(float)
        gaps = np.isnan(u) | np.isnan(v)
        u[gaps] = v[gaps] = np.nan
        yield span, u, v


def signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A metric's pairs as distances between points: prepared rows, times `scale` or `matrix`."""

    distance_of: Callable[[np.ndarray], np.ndarray]
    """The distance between the points of pairs that have these values of the metric."""
    resolution: float
    """The least difference of two distances that surely changes the rounded value."""
    p: float = 2
    """The order of the norm."""
    scale: np.ndarray | None = None
    """A factor for each feature."""
    matrix: np.ndarray | None = None
    """A linear map, of shape (dimensions, features)."""
    is_product: bool = False
    """Whether the "distance" is minus the dot product of the points."""
    is_unsigned: bool = False
    """Whether a point stands for its opposite too, and the nearer of the two counts."""
    unit_rows: Literal["plain", "centred"] | None = None
    """How the points follow from the rows as read, if they are just scaled to length 1."""
