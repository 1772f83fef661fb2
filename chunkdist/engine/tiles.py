"""Tiles, whose pairs are computed together; and tilings, which cover two batches with tiles.

The two tilings here cover every allowed pair. Those in `screens` leave out pairs that a bound rules
out. Searches work with scores, which are smallest for the closest pairs: a distance is its own
score, and a similarity's score is minus it, or with ``absolute=True`` minus its magnitude.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.evaluators import Evaluator, PreparedOnDemand
from chunkdist.kernels.prepared import Pairs, Sums
from chunkdist.loops.best import Best, offer_pairs, offer_tile, offer_to_columns
from chunkdist.loops.lanes import LANES
from chunkdist.loops.numerics import borrow
from chunkdist.loops.select import Allowed, handicapped, list_allowed, pairs_at_most
from chunkdist.runtime.cache import cached
from chunkdist.runtime.grid import spans
from chunkdist.runtime.sizes import LONG

FEW_PAIRS, ASKED_PAIRS = 2**8, 2**14
WIDEST = 4096  # Columns of a search's tile. One width for all, since an index keeps each packed.


class Meeting(NamedTuple):
    """Two batches that meet."""

    x: Batch
    y: Batch
    allowed: Allowed
    is_mirrored: bool
    """Whether each pair also stands for its mirror image, which is not computed."""
    evaluator: Evaluator

    @property
    def pairs_of_a_row(self) -> float:
        """About how many rows of y a row of x goes with, on average."""
        some = slice(None, None, 1 + len(self.x) // 256)
        return float(np.maximum(self.allowed.stop[some] - self.allowed.first[some], 0).mean())

    def as_scores(self, values: np.ndarray, i: Any, j: Any) -> np.ndarray:
        """The metric's values for the rows i and j, turned into scores in place."""
        if self.evaluator.is_absolute:
            np.abs(values, out=values)
        if self.evaluator.kernel.metric.similarity:
            np.negative(values, out=values)
        if len(self.y.handicaps):
            terms = *(own[i] for own in self.x.handicaps.T), *self.y.handicaps[j].T
            values[...] = handicapped.py_func(values, *terms)  # type: ignore[attr-defined]
        return values


class ScoredPairs(NamedTuple):
    """Pairs with their scores, by row number within the two batches."""

    i: np.ndarray
    j: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Tile(ABC):
    """Pairs of two batches whose values are computed together."""

    batches: Meeting

    @abstractmethod
    def pairs_within(self, limit: float) -> ScoredPairs:
        """The allowed pairs whose scores are at most `limit`."""

    @abstractmethod
    def offer_to(self, x_best: Best, y_best: Best | None) -> None:
        """Offer the allowed pairs to x's rows, and if they are mirrored, to y's."""


@dataclass(frozen=True, eq=False)
class DenseTile(Tile):
    """Some rows of x against some of y."""

    write_values: Callable[[np.ndarray], object]
    """What computes the values into an array. It may be called only once."""
    rows: slice
    columns: slice

    def all_scores(self, multiple: int = 1) -> tuple[np.ndarray, tuple[int, int]]:
        """The scores, and where they start in the batches. Some pairs may not be allowed.

        Columns of NaN follow, up to a `multiple`.
        """
        height, width = self.rows.stop - self.rows.start, self.columns.stop - self.columns.start
        values = borrow((height, width + -width % multiple), self.batches.evaluator.kernel.dtype)
        values[:, width:] = np.nan
        self.write_values(values[:, :width])
        self.batches.as_scores(values[:, :width], (self.rows, None), self.columns)
        return values, (self.rows.start, self.columns.start)

    def pairs_within(self, limit: float) -> ScoredPairs:
        scores, (top, left) = self.all_scores(LANES)
        i, j = pairs_at_most(scores, (top, left), self.batches.allowed, float(limit)).copy()
        return ScoredPairs(i, j, scores[i - top, j - left])

    def offer_to(self, x_best: Best, y_best: Best | None) -> None:
        (x, y, allowed, *_), tile = self.batches, self.all_scores(LANES)
        offer_tile(x_best, *tile, allowed, y.positions)
        if y_best:
            offer_to_columns(y_best, *tile, allowed, x.positions)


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

    def scores(self) -> np.ndarray:
        """The pairs' scores. It may be asked only once, since finishing spends the sums."""
        return self.batches.as_scores(self.batches.evaluator.finish(self.sums), self.i, self.j)

    def pairs_within(self, limit: float) -> ScoredPairs:
        scores = self.scores()
        close = np.flatnonzero(scores <= scores.dtype.type(limit))
        return ScoredPairs(self.i[close], self.j[close], scores[close])

    def offer_to(self, x_best: Best, y_best: Best | None) -> None:
        scores = self.scores().astype(float, copy=False)
        offer_pairs(x_best, self.i, self.batches.y.positions_of(self.j), scores)
        if y_best:
            offer_pairs(y_best, self.j, self.batches.x.positions_of(self.i), scores)


class Cutoffs(NamedTuple):
    """A reducer's word that a pair is of no use to a row unless it scores within that row's."""

    x: np.ndarray
    """For each row of x, its scores from the greatest down, which is the cutoff."""
    y: np.ndarray
    """The same for y's rows if pairs are mirrored, and otherwise empty."""
    k: int | None
    """How many pairs a row wants, if not all. Each that it takes pushes out its greatest."""
    are_of_use: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """What says, if given, which pairs (i, j) could still change anything at any score."""
    clique: int = 0
    """If not 0, the last of so many rows or more stands for all, if they and a query are all within
    the cutoff of each other."""
    is_per_component: bool = False
    """Whether a row's pairs are of use only if no other row of its component has a closer one."""


def listed(batches: Meeting, cutoffs: Cutoffs, i: np.ndarray, j: np.ndarray) -> Iterator[Tile]:
    """The pairs that passed a screen, as far as the reducer has use for them."""
    is_on_demand, most = (
        isinstance(batches.y.data, PreparedOnDemand),
        batches.evaluator.sizes.listed_pairs,
    )
    # Each tile may make more of the rest useless.
    for span in spans(len(i), min(most, ASKED_PAIRS) if cutoffs.are_of_use else most):
        if is_on_demand:
            yield from _listed_on_demand(batches, cutoffs, i[span], j[span])
        elif cutoffs.are_of_use is None:
            yield ListedTile.of(batches, (i[span], j[span]))
        elif len(at := np.flatnonzero(cutoffs.are_of_use(i[span], j[span]))):
            yield ListedTile.of(batches, (i[span][at], j[span][at]))


def _listed_on_demand(
    batches: Meeting, cutoffs: Cutoffs, i: np.ndarray, j: np.ndarray
) -> Iterator[Tile]:
    """The same, where rows of y have to be prepared: few of them, and a cacheful at a time."""
    y, evaluator = batches.y.data, batches.evaluator
    assert isinstance(y, PreparedOnDemand)
    if cutoffs.k and len(i) > FEW_PAIRS and y.values.dtype == y.dtype and y.kernel.shortcut():
        y.kernel.write_pairs(batches.x.prepared.raw, y.values, (i, j), rough := np.empty(len(i)))
        scores = batches.as_scores(rough, i, j)
        margins = 4e-4 * np.abs(scores) + 4e-6  # Twice what two values in float32 may differ by.
        highs = Best(cutoffs.x[:, ::-1].copy(), np.zeros(cutoffs.x.shape, np.int64))
        offer_pairs(highs, rows := i.astype(np.int64), rows, scores + margins)
        kept = np.flatnonzero(~(scores - margins > highs.scores[i, -1]))
        i, j = i[kept], j[kept]
    if 0 < len(j) <= min(FEW_PAIRS, evaluator.sizes.passing_batch):
        yield ListedTile.of(batches, (i, j))
        return
    order, step = np.argsort(j), evaluator.sizes.passing_batch
    starts = np.flatnonzero(np.diff(j[order], prepend=-1))[step::step]
    for at in np.split(order, starts) if len(order) else ():
        yield ListedTile.of(batches, (i[at], j[at]))


class Tiling(ABC):
    """A way to cover the allowed pairs of two batches with tiles."""

    can_mirror: bool = True
    """Whether it gains from computing a pair once for both of its rows."""
    visits_all_pairs: ClassVar[bool] = True
    """Whether its time grows in step with the length of a batch of the corpus."""
    prepares_corpus: ClassVar[bool] = False
    """Whether it takes the corpus unread, and prepares only the rows that it lists."""

    @abstractmethod
    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]: ...

    def make_ready(self, corpus: Batch, k: int | None) -> None:  # noqa: B027
        """Do now what `tiles` would do on first meeting a batch as y."""


@dataclass(frozen=True)
class DenseTiling(Tiling):
    """A tiling of rectangles with so many rows, and as many columns unless `width` is given."""

    size: int
    width: int | None = None

    def _shape(self, batches: Meeting) -> tuple[int, int]:
        if self.width or batches.is_mirrored or batches.evaluator.sizes.layout is LONG:
            return self.size, self.width or self.size
        # The wider a row of a tile, the sooner its cutoff is tight.
        width = min(WIDEST, max(self.size, self.size**2 // 16), len(batches.y))
        return max(1, self.size**2 // width), width

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        x, y, allowed = batches.x, batches.y, batches.allowed
        height, width = self._shape(batches)
        for rows in spans(len(x), height):
            first = allowed.first[rows].min()
            stop = allowed.stop[rows].max()
            down = x[rows]
            for columns, across in _columns(y, width):
                if first < columns.stop and columns.start < stop:
                    is_diagonal = batches.is_mirrored and down.rows == y.rows[columns]
                    own = across if is_diagonal else down.data
                    work = len(down) * len(across) / (2 if is_diagonal else 1)
                    write = partial(batches.evaluator.write_tile, own, across, work)
                    yield DenseTile(batches, write, rows, columns)


@cached
def _columns(y: Batch, width: int) -> list[tuple[slice, Any]]:
    """Spans of a batch, each with its data. They are kept, since each gets packed on first use."""
    return [(span, y[span].data) for span in spans(len(y), width)]


class ListedTiling(Tiling):
    """A tiling that lists every allowed pair, for pairs so few that each is computed directly."""

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        allowed, most = batches.allowed, batches.evaluator.sizes.listed_pairs
        if side := batches.evaluator.kernel.largest_tile:
            most = min(most, side**2)
        pairs_so_far = np.cumsum(np.maximum(allowed.stop - allowed.first, 0))
        ends = np.searchsorted(pairs_so_far, range(most, int(pairs_so_far[-1]), most)).tolist()
        for start, stop in zip([0, *ends], [*ends, len(batches.x)]):
            i, j = list_allowed(allowed, start, stop)
            if len(i):
                yield ListedTile.of(batches, (i, j), len(i))
