"""A screen for rows of bits, which counts those that a pair shares and tests them in registers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import can_be_neighbor
from chunkdist.engine.tiles import Cutoffs, DenseTiling, Meeting, Tile, Tiling, listed
from chunkdist.kernels.bits import interleaved, set_bits
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.prepared import Sums
from chunkdist.loops.bits import DIFFERING, SHARE, SLAB_WORDS, BitSearch, sweep
from chunkdist.loops.candidates import Candidates, drop_passed
from chunkdist.loops.lanes import LANES
from chunkdist.loops.numerics import quietly
from chunkdist.runtime.progress import advance

SHARE_STEPS = 4096


@dataclass(frozen=True, eq=False)
class BitScreen(Tiling):
    """A screen that orders pairs by their gap, as `loops.bits` has it."""

    gap: int
    scores: np.ndarray
    gaps: np.ndarray
    """Some scores in order. A pair that scores below one of them is below the gap in its place."""
    fallback: DenseTiling

    can_mirror = False

    @classmethod
    @quietly
    def of(cls, kernel: Kernel, gap: int, fallback: DenseTiling) -> "BitScreen":
        gaps = np.linspace(0, 1, SHARE_STEPS + 1) if gap == SHARE else np.arange(kernel.size + 1.0)
        if gap == SHARE:
            counts = (1 - gaps) / 2, (1 + gaps) / 2, (1 - gaps) / 2
        else:
            both = 0 * gaps if gap == DIFFERING else kernel.size - gaps
            counts = both, both + gaps, both
        none = np.zeros(len(gaps), bool)
        values = kernel.finish(Sums(counts, none, none, kernel.size, kernel.size))
        room = 1 / SHARE_STEPS if gap == SHARE else 0  # For the rounding of fractions.
        scores = -values if kernel.metric.similarity else values
        return cls(gap, scores, np.append(gaps + room, np.inf), fallback)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._counts(corpus, k)
        interleaved(corpus.prepared)

    @staticmethod
    def _counts(corpus: Batch, k: int | None) -> np.ndarray:
        def make() -> np.ndarray:
            counts = np.full(len(corpus) + LANES, np.nan, np.float32)
            counts[: len(corpus)] = np.where(is_neighbor, set_bits(corpus.prepared), np.nan)
            return counts

        is_neighbor = can_be_neighbor(corpus, k)
        return corpus.cache.get(BitScreen, make) if is_neighbor.all() else make()

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None
        x, y, k = batches.x, batches.y, cutoffs.k or 0
        if len(y.handicaps):
            yield from self.fallback.tiles(batches, cutoffs)
            return
        highs = self.gaps[np.searchsorted(self.scores, cutoffs.x, "right")]
        search = BitSearch(
            x=x.prepared.rows,
            x_counts=set_bits(x.prepared),
            groups=interleaved(y.prepared),
            y_counts=self._counts(y, cutoffs.k),
            bits=batches.evaluator.kernel.size,
            gap=self.gap,
            k=k,
            highs=np.ascontiguousarray(highs),
        )
        room = 8 * len(x) * (k or 1) + 8 * SLAB_WORDS
        found = Candidates.with_room(room)
        count = column = row = 0
        while column < len(y):
            before = column
            count, column, row = sweep(search, batches.allowed, found, count, column, row)
            advance(len(x) * (min(column, len(y)) - before))
            if before < column < len(y):  # Candidates wait while there is room, as most drop out.
                continue
            count = drop_passed(found, count, search.highs, search.highs[:0], 0.0)
            if 2 * count > room or column >= len(y):
                yield from listed(batches, cutoffs, found.i[:count], found.j[:count])
                count = 0
