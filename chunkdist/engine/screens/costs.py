"""What each way to search costs, in rough nanoseconds for a query.

The figures were measured on one core with AVX2. Only their ratios matter, and only for speed.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkdist.loops.lanes import LANES
from chunkdist.loops.screen import INT16, byte_products, code_types
from chunkdist.loops.vector import processor

CANDIDATE = 60  # Bounding a pair that passed a screen, and tightening a cutoff by it.
SCREEN_START = 400_000  # The Python that sets a screen up.


def _on_vectors(cost: float) -> float:
    """A cost on this processor, from that with vectors of 32 bytes."""
    return cost * 32 / processor().vector_bytes


def _float_product(features: int) -> float:
    return _on_vectors(0.022 * features)


def _fine_product(features: int) -> float:
    """A product of the codes that come after bytes."""
    return _float_product(features) / (2 if INT16 in code_types() else 1)


def _byte_product(features: int) -> float:
    if (way := byte_products()) and not way.is_narrow:
        return _on_vectors(0.005 * features)
    return _on_vectors(0.008 * 32 * math.ceil(features / 32))  # Narrow sums pad the codes.


class Job(NamedTuple):
    """The shape of a search."""

    queries: int
    corpus: int
    features: int
    k: int
    """The neighbours that a query wants; 1 if a threshold decides."""
    is_self: bool = False
    goes_in_groups: bool = False
    """Whether queries can meet points a group at a time, as in `loops.shortlists`."""

    @property
    def _listed_pair(self) -> float:
        return 20 + _on_vectors(0.14 * self.features)

    def _shared(self, for_a_row: float) -> float:
        """A query's share of making the corpus ready."""
        return (SCREEN_START + self.corpus * for_a_row) / max(self.queries, 1)

    def listing(self) -> float:
        return self.corpus * (self._listed_pair + min(25, self.queries))  # Out of cache, if many.

    def dense(self) -> float:
        pairs = self.corpus * (1 + _on_vectors(0.06 * self.features))
        return self._shared(self.features) + pairs + 25 * self.k + 100

    def _in_groups(self, points: float) -> float:
        """Each group meets so many points, and ranks those that pass for any of its queries."""
        passing = min(points, LANES * self.k * (1 + math.log1p(points / (LANES * self.k))))
        lanes = points * (0.12 + 0.021 * self.features) + passing * 0.02 * (self.k + 3)
        own = 40 + 0.7 * self.features + self.k * self._listed_pair
        return _on_vectors(lanes) * (1 + LANES / self.queries) + own

    def flat(self) -> float:
        unmirrored = 1.6 if self.is_self else 1
        return self._shared(20 + 2 * self.features) + self._in_groups(unmirrored * self.corpus)

    def _products(self, pair: float, candidates: float) -> float:
        coding = 20 + _on_vectors(2 * self.features)
        sifting = candidates * (CANDIDATE + self._listed_pair)
        return (
            self._shared(2 * coding)
            + coding
            + self.corpus * (_on_vectors(0.25) + pair)
            + sifting
            + 150
        )

    @property
    def _in_fine_codes(self) -> float:
        return self._products(_fine_product(self.features), 1.4 * self.k)

    @property
    def _in_bytes(self) -> float:
        return self._products(_byte_product(self.features), 2.2 * self.k + 2)

    @property
    def bytes_pay(self) -> bool:
        """Whether products of bytes save more than the pairs cost that they leave in doubt."""
        return self._in_bytes < self._in_fine_codes

    @property
    def mirroring_pays(self) -> bool:
        """Whether half of the products cost more than columns' candidates, which come unsorted."""
        pair = min(_fine_product(self.features), _byte_product(self.features))
        candidates = self.k * math.log(self.corpus / self.k)
        return self.corpus * (_on_vectors(0.25) + pair) / 2 > candidates * CANDIDATE

    def products(self) -> float:
        return min(self._in_fine_codes, self._in_bytes)

    def tree(self, visited: float, leaves: int, leaf: int) -> float:
        """The cost, if a query visits so many of the `leaves` of a tree over a sample.

        The greater their share, the more dimensions the data fill, and the faster it grows.
        """
        growth = max(1, self.corpus / (leaves * leaf)) ** min(1, visited / leaves) ** 1.5
        visits = visited * growth + 2 * self.k / leaf
        building = self._shared(20 + 6 * self.features + 3 * math.log2(max(self.corpus, 1)))
        if self.goes_in_groups and share_leaves(self.queries, self.corpus):
            spread = 3.5 * max(1, self.corpus / self.queries) ** 0.4
            return building + 1.15 * self._in_groups(min(visits * spread * leaf, self.corpus))
        sifting = 1.3 * self.k * (CANDIDATE / 2 + self._listed_pair)
        return building + visits * (100 + 12 * self.features) + sifting + 250


def share_leaves(queries: int, corpus: int) -> bool:
    """Whether queries lie so densely in a tree that a group of them gains from walking together."""
    return queries >= max(LANES, corpus / 24)


def doubtful_share(dimensions: int, codes: np.dtype) -> float:
    """The share of all pairs that, left in doubt, costs as much as the next finer codes would."""
    saved = 0.6 * _fine_product(dimensions) if codes.itemsize == 1 else _float_product(dimensions)
    return min(saved / (2 * CANDIDATE), 1 / 32)
