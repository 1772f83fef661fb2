"""A screen for many queries against a small corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import Placement, can_be_neighbor
from chunkdist.engine.screens.shortlists import Corpus, is_unrestricted, shortlisted
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, Tiling


@dataclass(frozen=True, eq=False)
class FlatScreen(Tiling):
    """A screen in which each group of queries meets the whole corpus, as if that were one leaf."""

    placement: Placement

    can_mirror = False

    def _corpus(self, corpus: Batch, k: int | None) -> Corpus:
        def make() -> Corpus:
            # In a sorted corpus, each point might be closer than the last, and so pass.
            rows = np.random.default_rng(0).permutation(np.flatnonzero(can_be_neighbor(corpus, k)))
            return Corpus.of(self.placement, corpus, rows, np.zeros(1, np.int64))

        return corpus.cache.get((FlatScreen, self.placement.name, k), make)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._corpus(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None and not batches.is_mirrored
        corpus = self._corpus(batches.y, cutoffs.k)
        order = np.flatnonzero(batches.x.prepared.is_defined)
        if not len(corpus.rounded.rows):
            return
        if is_unrestricted(batches, cutoffs):
            homes = np.zeros(len(batches.x), np.int64)
            order = yield from shortlisted(self.placement, batches, cutoffs, corpus, order, homes)
        yield from TreeScreen(self.placement).one_by_one(batches, cutoffs, order)
