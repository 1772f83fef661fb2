"""A screen for few dimensions: a k-d tree over each batch of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.costs import share_leaves
from chunkdist.engine.screens.placement import (
    ROUND_KEYS,
    Placement,
    can_be_neighbor,
    has_copies,
    later_copies,
)
from chunkdist.engine.screens.shortlists import Corpus, is_unrestricted, shortlisted, suits_groups
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, Tiling, listed
from chunkdist.kernels.prepared import PreparedRows
from chunkdist.loops import tree
from chunkdist.loops.candidates import Candidates
from chunkdist.loops.numerics import quietly
from chunkdist.loops.select import NO_HANDICAPS, NO_IDS, Allowed
from chunkdist.loops.shortlists import NORMS
from chunkdist.loops.sorting import in_order_of
from chunkdist.loops.tree_search import Leaves, Walk, in_leaves, search, sole_ids
from chunkdist.rows.rows import COMPONENT, POSITION
from chunkdist.runtime.cache import Cache, cached
from chunkdist.runtime.progress import advance

QUERIES_AT_ONCE = 2**14
PROBE_STEP = 32  # One in so many rows of a sample searches the rest.
NO_COPIES, NO_BOXES = np.empty(0, np.int64), np.empty((0, 2, 0))


@dataclass(eq=False)
class _Built:
    """A tree over some rows of a batch, and the forms in which searches read their points."""

    placement: Placement
    batch: PreparedRows
    tree: tree.Tree
    copies: np.ndarray
    cache: Cache = field(default_factory=Cache)

    @classmethod
    def over(
        cls, placement: Placement, batch: PreparedRows, rows: np.ndarray, copies: np.ndarray
    ) -> "_Built":
        points, leaves = placement.coordinates(batch)[0], tree.leaves_for(len(rows))
        return cls(placement, batch, tree.build(points, rows, placement.gap_scale, leaves), copies)

    @cached
    def leaves(self) -> tuple[Leaves, float]:
        """The points in float64, and how far rounding may have moved any."""
        points, error = self.placement.coordinates(self.batch)
        return in_leaves(self.tree, points, self.copies), error

    def rounded(self, corpus: Batch) -> Corpus:
        """The points in float32. `corpus` is the same batch, with its keys."""
        make = partial(Corpus.of, self.placement, corpus, self.tree.rows, self.tree.axes)
        return self.cache.get(Corpus, make)


@dataclass(frozen=True, eq=False)
class TreeScreen(Tiling):
    """A screen that walks a k-d tree: for groups of queries where it can, and else for each."""

    placement: Placement

    can_mirror = False
    visits_all_pairs = False

    def _tree(self, corpus: Batch, k: int | None) -> "_Built":
        has_round_keys = corpus.keys.keys() & ROUND_KEYS  # One tree then serves all rounds.
        is_neighbor = can_be_neighbor(corpus, None if has_round_keys else k)
        # Copies with different keys can all be neighbours, but a query needs only k of them.
        chains_copies = bool(k and corpus.keys.keys() - {POSITION}) and has_copies(corpus)

        def build() -> _Built:
            rows = np.flatnonzero(is_neighbor)
            copies = later_copies(corpus, rows) if chains_copies else NO_COPIES
            if chains_copies:
                rows = np.setdiff1d(rows, copies[copies >= 0], assume_unique=True)
            return _Built.over(self.placement, corpus.prepared, rows, copies)

        # Most k leave the same rows in.
        key = TreeScreen, self.placement.name, np.count_nonzero(is_neighbor), chains_copies
        return corpus.cache.get(key, build)

    def _walk(
        self, error: float, k: int, clique: int, allowed: Allowed, key_boxes: np.ndarray
    ) -> Walk:
        p, resolution = float(self.placement.geometry.p), self.placement.resolution + 2 * error
        # Other norms have only a bound from below in the tree, and windows may cut a clique apart.
        clique = clique if p in NORMS and not len(key_boxes) else 0
        plain = NO_HANDICAPS, NO_HANDICAPS, NO_IDS, False
        return Walk(self.placement.gap_scale, p, resolution, k, clique, allowed, key_boxes, *plain)

    @quietly
    def leaves_visited(self, sample: PreparedRows, k: int) -> tuple[float, int]:
        """How many leaves a search for k neighbours in a sample visits, and how many it has."""
        (points, _), rows = self.placement.coordinates(sample), np.flatnonzero(sample.is_defined)
        queries, rest = rows[::PROBE_STEP].copy(), np.delete(rows, np.s_[::PROBE_STEP])
        leaves, _ = _Built.over(self.placement, sample, rest, NO_COPIES).leaves()
        walk = self._walk(0, k, 0, Allowed.everything(len(points), len(points)), NO_BOXES)
        highs, found = (
            np.full((len(points), k), np.inf),
            Candidates.with_room(2 * len(points) * (k + 2)),
        )
        done, _, measured = search(leaves, points, queries, walk, highs, found)
        return measured / max(done, 1), len(leaves.rows)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._tree(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None and not batches.is_mirrored
        built, x = self._tree(batches.y, cutoffs.k), batches.x.prepared
        homes = tree.leaf_of(built.tree, self.placement.coordinates(x)[0])
        # Queries that follow each other then walk the same branches.
        order = in_order_of(homes, len(built.tree.axes))[0]
        if not x.is_defined.all():
            order = order[x.is_defined[order]]
        if not len(built.tree.rows):
            return
        is_plain = not (len(built.copies) or cutoffs.clique) and is_unrestricted(batches, cutoffs)
        if (
            is_plain
            and suits_groups(self.placement.geometry, cutoffs.k or 0)
            and share_leaves(len(x), len(batches.y))
        ):
            how = built.rounded(batches.y), order, homes
            order = yield from shortlisted(self.placement, batches, cutoffs, *how)
        yield from self.one_by_one(batches, cutoffs, order)

    def one_by_one(self, batches: Meeting, cutoffs: Cutoffs, order: np.ndarray) -> Iterator[Tile]:
        """Tiles for these queries, each of which walks the tree on its own, in float64."""
        if not len(order):
            return
        x, allowed, most = batches.x, batches.allowed, batches.evaluator.sizes.listed_pairs
        leaves, y_error = self._tree(batches.y, cutoffs.k).leaves()
        queries, x_error = self.placement.coordinates(x.prepared)
        key_boxes = _key_boxes(leaves, allowed.y_keys) if len(allowed.windows) else NO_BOXES
        walk = self._walk(x_error + y_error, cutoffs.k or 0, cutoffs.clique, allowed, key_boxes)
        walk = walk._replace(
            x_handicaps=self.placement.handicaps_of(x),
            y_handicaps=self.placement.handicaps_of(batches.y),
            sole_ids=sole_ids(leaves, allowed.y_ids) if COMPONENT in x.keys else NO_IDS,
            is_per_id=cutoffs.is_per_component,
        )
        found = Candidates.with_room(2 * max(len(batches.y), most // 4) + 2)
        highs = self.placement.distances_of(cutoffs.x)
        while len(order):
            done, count, _ = search(leaves, queries, order[:QUERIES_AT_ONCE], walk, highs, found)
            yield from listed(batches, cutoffs, found.i[:count], found.j[:count])
            advance(done * batches.pairs_of_a_row)
            order = order[done:]


def _key_boxes(leaves: Leaves, keys: np.ndarray) -> np.ndarray:
    """Each node's bounds of the two parts of each key. A row that has copies may have any."""
    parts = np.nan_to_num(keys.view(float), nan=np.inf)  # A missing key is close to none.
    bounds = []
    for side, unbounded in enumerate((-np.inf, np.inf)):
        parts[np.flatnonzero(leaves.copies >= 0)] = unbounded
        bounds.append(tree.node_boxes(parts, leaves.tree.rows, len(leaves.rows))[:, side])
    return np.stack(bounds, axis=1)
