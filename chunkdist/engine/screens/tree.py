"""A screen for few dimensions: a k-d tree over each batch of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import (
    ROUND_KEYS,
    Placement,
    can_be_neighbor,
    has_copies,
    later_copies,
)
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, Tiling, listed
from chunkdist.kernels.prepared import PreparedRows
from chunkdist.loops import tree
from chunkdist.loops.candidates import Candidates
from chunkdist.loops.numerics import quietly
from chunkdist.loops.select import NO_HANDICAPS, NO_IDS, Allowed
from chunkdist.loops.sorting import in_order_of
from chunkdist.loops.tree_search import Leaves, Walk, in_leaves, search, sole_ids
from chunkdist.rows.rows import COMPONENT, POSITION
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance

QUERIES_AT_ONCE = 2**14
PROBE_STEP = 32  # One in so many rows of a sample searches the rest.
NO_COPIES, NO_BOXES = np.empty(0, np.int64), np.empty((0, 2, 0))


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

    def _leaves(self, corpus: Batch, k: int | None) -> tuple[Leaves, float]:
        """The tree over a batch, and how far rounding may have moved any of its points."""
        has_round_keys = corpus.keys.keys() & ROUND_KEYS  # One tree then serves all rounds.
        is_neighbor = can_be_neighbor(corpus, None if has_round_keys else k)
        # Copies with different keys can all be neighbours, but a query needs only k of them.
        chains_copies = bool(k and corpus.keys.keys() - {POSITION}) and has_copies(corpus)

        def build() -> tuple[Leaves, float]:
            (points, error), rows = self.points(corpus.prepared), np.flatnonzero(is_neighbor)
            copies = later_copies(corpus, rows) if chains_copies else NO_COPIES
            rows = np.setdiff1d(rows, copies[copies >= 0], assume_unique=True)
            return self._over(points, rows, copies), error

        # Most k leave the same rows in.
        key = TreeScreen, self.placement.name, is_neighbor.sum(), chains_copies
        return corpus.cache.get(key, build)

    def _over(self, points: np.ndarray, rows: np.ndarray, copies: np.ndarray) -> Leaves:
        built = tree.build(points, rows, self.scale, tree.leaves_for(len(rows)))
        return in_leaves(built, points, copies)

    def _walk(
        self, error: float, k: int, clique: int, allowed: Allowed, key_boxes: np.ndarray
    ) -> Walk:
        p, resolution = float(self.placement.geometry.p), self.placement.resolution + 2 * error
        # Other norms have only a bound from below in the tree, and windows may cut a clique apart.
        clique = clique if p in (1, 2, np.inf) and not len(key_boxes) else 0
        plain = NO_HANDICAPS, NO_HANDICAPS, NO_IDS, False
        return Walk(self.scale, p, resolution, k, clique, allowed, key_boxes, *plain)

    @quietly
    def leaves_visited(self, sample: PreparedRows, k: int) -> tuple[float, int]:
        """How many leaves a search for k neighbours in a sample visits, and how many it has."""
        (points, _), rows = self.points(sample), np.flatnonzero(sample.is_defined)
        queries = rows[::PROBE_STEP].copy()
        leaves = self._over(points, np.delete(rows, np.s_[::PROBE_STEP]), NO_COPIES)
        walk = self._walk(0, k, 0, Allowed.everything(len(points), len(points)), NO_BOXES)
        highs, found = np.full((len(points), k), np.inf), _room_for(len(points) * (k + 2))
        done, _, measured = search(leaves, points, queries, walk, highs, found)
        return measured / max(done, 1), len(leaves.rows)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._leaves(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None and not batches.is_mirrored
        x, allowed, most = batches.x, batches.allowed, batches.evaluator.sizes.listed_pairs
        (leaves, y_error) = self._leaves(batches.y, cutoffs.k)
        (queries, x_error) = self.points(x.prepared)
        # Queries that follow each other then walk the same branches.
        order = in_order_of(tree.leaf_of(leaves.tree, queries), len(leaves.rows))[0]
        order = order[x.prepared.is_defined[order]] if len(leaves.tree.rows) else order[:0]
        key_boxes = _key_boxes(leaves, allowed.y_keys) if len(allowed.windows) else NO_BOXES
        walk = self._walk(x_error + y_error, cutoffs.k or 0, cutoffs.clique, allowed, key_boxes)
        walk = walk._replace(
            x_handicaps=self.placement.handicaps_of(x),
            y_handicaps=self.placement.handicaps_of(batches.y),
            sole_ids=sole_ids(leaves, allowed.y_ids) if COMPONENT in x.keys else NO_IDS,
            is_per_id=cutoffs.is_per_component,
        )
        found, highs = (
            _room_for(max(len(batches.y), most // 4)),
            self.placement.distances_of(cutoffs.x),
        )
        pairs_of_a_query = np.maximum(allowed.stop - allowed.first, 0).mean()
        while len(order):
            done, count, _ = search(leaves, queries, order[:QUERIES_AT_ONCE], walk, highs, found)
            for span in spans(count, most):
                yield from listed(batches, cutoffs, found.i[span], found.j[span])
            advance(done * pairs_of_a_query)
            order = order[done:]


def _room_for(rows: int) -> Candidates:
    room = 2 * rows + 2
    return Candidates(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))


def _key_boxes(leaves: Leaves, keys: np.ndarray) -> np.ndarray:
    """Each node's bounds of the two parts of each key. A row that has copies may have any."""
    parts = np.nan_to_num(keys.view(float), nan=np.inf)  # A missing key is close to none.
    bounds = []
    for side, unbounded in enumerate((-np.inf, np.inf)):
        parts[np.flatnonzero(leaves.copies >= 0)] = unbounded
        bounds.append(tree.node_boxes(parts, leaves.tree.rows, len(leaves.rows))[:, side])
    return np.stack(bounds, axis=1)
