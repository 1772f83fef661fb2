"""A screen for few dimensions: a k-d tree over each batch of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import Placement, can_be_neighbor
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, Tiling, listed
from chunkdist.kernels.prepared import PreparedRows
from chunkdist.loops import tree
from chunkdist.loops.candidates import Candidates
from chunkdist.loops.numerics import quietly
from chunkdist.loops.sorting import in_order_of
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance

QUERIES_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class TreeScreen(Tiling):
    """A screen that walks a k-d tree for each query."""

    placement: Placement

    can_mirror = False
    visits_all_pairs = False

    @property
    def scale(self) -> np.ndarray:
        """The factors that turn gaps between `points` into distances in the placement's unit."""
        matrix = self.placement.geometry.matrix
        scale = 2 * self.placement.scale if matrix is None else np.ones(len(matrix))
        return np.minimum(scale * self.placement.unit, np.finfo(float).max)

    @quietly
    def points(self, batch: PreparedRows) -> tuple[np.ndarray, float]:
        """The rows' coordinates, and how far rounding may have moved any."""
        matrix = self.placement.geometry.matrix
        if matrix is None:  # Halved, so that no difference overflows.
            return np.multiply(batch.rows, 0.5, dtype=float), 5e-324 * float(self.scale.sum())
        points, errors = self.placement.mapped(batch.rows, matrix)
        is_finite = np.isfinite(points).all(axis=1)
        errors[~is_finite], points[~is_finite] = np.inf, 0
        return points, float(errors[batch.is_defined].max(initial=0))

    def _tree(self, corpus: Batch, k: int | None) -> tuple[tree.Tree, float]:
        """The tree over a batch, and how far rounding may have moved any of its points."""
        is_neighbor = can_be_neighbor(corpus, k)

        def build() -> tuple[tree.Tree, float]:
            points, error = self.points(corpus.prepared)
            rows = np.flatnonzero(is_neighbor)
            return tree.build(points, rows, self.scale, tree.leaves_for(len(rows))), error

        # Most k leave the same rows in.
        return corpus.cache.get((TreeScreen, self.placement.name, is_neighbor.sum()), build)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._tree(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None and not batches.is_mirrored
        x, most = batches.x, batches.evaluator.sizes.listed_pairs
        (built, y_error) = self._tree(batches.y, cutoffs.k)
        (queries, x_error) = self.points(x.prepared)
        # Queries that follow each other then walk the same branches.
        order = in_order_of(tree.leaf_of(built, queries), len(built.axes))[0]
        order = order[x.prepared.is_defined[order]] if len(built.rows) else order[:0]
        key_boxes = np.empty((0, 2, 0))
        if len(batches.allowed.windows):  # A missing key is close to none.
            parts = np.nan_to_num(batches.allowed.y_keys[built.rows].view(float), nan=np.inf)
            key_boxes = tree.node_boxes(parts, len(built.axes))
        room = 2 * max(len(built.rows), most // 4)
        found = Candidates(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
        highs = self.placement.distances_of(cutoffs.x)
        resolution = self.placement.resolution + 2 * (x_error + y_error)
        pairs_of_a_query = np.maximum(batches.allowed.stop - batches.allowed.first, 0).mean()
        while len(order):
            done, count = tree.search(
                built, queries, order[:QUERIES_AT_ONCE], self.scale,
                float(self.placement.geometry.p),
                resolution, highs, cutoffs.k is not None, batches.allowed, key_boxes, found,
            )  # fmt: skip
            for span in spans(count, most):
                yield from listed(batches, cutoffs, found.i[span], found.j[span])
            advance(done * pairs_of_a_query)
            order = order[done:]
