"""Tilings: ways to cover the allowed pairs of two batches with tiles.

The two here cover every pair. Those in `screens` leave out pairs that a bound rules out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.tile import DenseTile, ListedTile, Meeting, Tile
from chunkdist.loops.select import list_allowed
from chunkdist.runtime.cache import cached
from chunkdist.runtime.grid import spans
from chunkdist.runtime.sizes import LONG

ASKED_PAIRS = 2**14
WIDER = 16  # One width for all searches of few queries, since an index keeps each width packed.


class Cutoffs(NamedTuple):
    """A reducer's word that a pair is of no use to a row unless it scores within that row's."""

    x: np.ndarray
    """For each row of x, a heap of scores whose first and greatest is the cutoff."""
    y: np.ndarray
    """The same for y if pairs are mirrored, and otherwise empty."""
    k: int | None
    """If given, a row wants just this many pairs: each that it takes pushes out its greatest."""
    are_of_use: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """If given, it says which pairs (i, j) could still change anything, whatever they score."""


def listed(batches: Meeting, cutoffs: Cutoffs, i: np.ndarray, j: np.ndarray) -> Iterator[Tile]:
    """The pairs that passed a screen, as far as the reducer has use for them."""
    if cutoffs.are_of_use is None:
        yield ListedTile.of(batches, (i, j))
        return
    for span in spans(len(i), ASKED_PAIRS):  # Each tile makes more of the rest useless.
        if len(at := np.flatnonzero(cutoffs.are_of_use(i[span], j[span]))):
            yield ListedTile.of(batches, (i[span][at], j[span][at]))


class Tiling(ABC):
    can_mirror: ClassVar[bool] = True
    """Whether it gains from computing a pair once for both of its rows."""
    visits_all_pairs: ClassVar[bool] = True
    """If not, its time hardly grows with the length of a batch of the corpus."""
    prepares_corpus: ClassVar[bool] = False
    """Whether it takes the corpus unread, and prepares only the rows that it lists."""

    @abstractmethod
    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]: ...

    def make_ready(self, corpus: Batch, k: int | None) -> None:  # noqa: B027
        """Do now what `tiles` would do on first meeting a batch as y."""


@dataclass(frozen=True)
class DenseTiling(Tiling):
    size: int

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        x, y, allowed = batches.x, batches.y, batches.allowed
        # Where one side is short, longer tiles keep Python's share of the time small.
        is_square = batches.is_mirrored or batches.evaluator.sizes.layout is LONG
        has_few_queries = cutoffs is not None and WIDER * len(x) <= self.size and not is_square
        width = self.size * (WIDER if has_few_queries else 1)
        for rows in spans(len(x), self.size * (1 if is_square else max(1, self.size // len(y)))):
            first = allowed.first[rows].min()
            stop = allowed.stop[rows].max()
            down = x[rows]
            for columns, across in _columns(y, width):
                if first < columns.stop and columns.start < stop:
                    is_diagonal = batches.is_mirrored and down.rows == y.rows[columns]
                    own = across if is_diagonal else down.data
                    work = len(down) * len(across) / (1 + is_diagonal)
                    write = partial(batches.evaluator.write_tile, own, across, work)
                    yield DenseTile(batches, write, rows, columns)


@cached
def _columns(y: Batch, width: int) -> list[tuple[slice, Any]]:
    """Spans of a batch, each with its data. They are kept, since each gets packed on first use."""
    return [(span, y[span].data) for span in spans(len(y), width)]


class ListedTiling(Tiling):
    """For few pairs, each of which is computed directly."""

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
