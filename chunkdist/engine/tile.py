"""A tile: pairs of two batches whose values are computed together.

Searches work with scores, which are smallest for the closest pairs: a distance is its own score,
and a similarity's score is minus it, or with ``absolute=True`` minus its magnitude.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.evaluators import Evaluator
from chunkdist.kernels.prepared import Pairs, Sums
from chunkdist.loops.buffers import borrow
from chunkdist.loops.select import Allowed, Heaps, at_most, offer_pairs, offer_tile

NO_HEAPS = Heaps(np.empty((0, 1)), np.empty((0, 1), np.int64))


class Meeting(NamedTuple):
    """Two batches that meet."""

    x: Batch
    y: Batch
    allowed: Allowed
    is_mirrored: bool
    """Whether each pair also stands for its mirror image, which is not computed."""
    evaluator: Evaluator


class ScoredPairs(NamedTuple):
    """By row number within the two batches."""

    i: np.ndarray
    j: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Tile(ABC):
    batches: Meeting

    @abstractmethod
    def pairs_within(self, limit: float) -> ScoredPairs:
        """The allowed pairs whose scores are at most `limit`."""

    @abstractmethod
    def offer_to(self, x_heaps: Heaps, y_heaps: Heaps) -> None:
        """Offer the allowed pairs to the heaps of x's rows, and of y's unless those are empty."""

    def _as_scores(self, values: np.ndarray) -> np.ndarray:
        evaluator = self.batches.evaluator
        if evaluator.is_absolute:
            np.abs(values, out=values)
        return np.negative(values, out=values) if evaluator.kernel.metric.similarity else values


@dataclass(frozen=True, eq=False)
class DenseTile(Tile):
    """Some rows of x against some of y."""

    write_values: Callable[[np.ndarray], object]
    """Computes them into an array. It may be called only once."""
    rows: slice
    columns: slice

    def all_scores(self) -> tuple[np.ndarray, tuple[int, int]]:
        """With where they start in the batches. Some of the pairs may not be allowed."""
        shape = self.rows.stop - self.rows.start, self.columns.stop - self.columns.start
        values = borrow(shape, self.batches.evaluator.kernel.dtype)
        self.write_values(values)
        return self._as_scores(values), (self.rows.start, self.columns.start)

    def pairs_within(self, limit: float) -> ScoredPairs:
        scores, (top, left) = self.all_scores()
        i, j = at_most(scores, (top, left), self.batches.allowed, scores.dtype.type(limit)).copy()
        return ScoredPairs(i, j, scores[i - top, j - left])

    def offer_to(self, x_heaps: Heaps, y_heaps: Heaps) -> None:
        x, y, allowed = self.batches.x, self.batches.y, self.batches.allowed
        offer_tile(*self.all_scores(), allowed, x_heaps, y_heaps, x.positions, y.positions)


@dataclass(frozen=True, eq=False)
class ListedTile(Tile):
    """Allowed pairs, one by one: those that a screen could not rule out, say."""

    sums: Sums
    i: np.ndarray
    j: np.ndarray

    @classmethod
    def of(cls, batches: Meeting, at: Pairs, work: float = 0) -> "ListedTile":
        i, j = (np.ascontiguousarray(each, np.int64) for each in at)
        return cls(
            batches, batches.evaluator.sums(batches.x.data, batches.y.data, (i, j), work), i, j
        )

    def values(self) -> np.ndarray:
        """It may be asked only once, since finishing spends the sums."""
        return self.batches.evaluator.finish(self.sums)

    def pairs_within(self, limit: float) -> ScoredPairs:
        scores = self._as_scores(self.values())
        close = np.flatnonzero(scores <= scores.dtype.type(limit))
        return ScoredPairs(self.i[close], self.j[close], scores[close])

    def offer_to(self, x_heaps: Heaps, y_heaps: Heaps) -> None:
        scores = self._as_scores(self.values()).astype(float, copy=False)
        offer_pairs(x_heaps, self.i, self.batches.y.positions[self.j], scores)
        if len(y_heaps.scores):
            offer_pairs(y_heaps, self.j, self.batches.x.positions[self.i], scores)
