"""A screen for many queries: a group of them at a time meets points that are rounded to float32."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import ROUND_KEYS, Placement
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, listed
from chunkdist.kernels.prepared import Geometry, PreparedRows
from chunkdist.loops.lanes import LANES
from chunkdist.loops.numerics import FLOAT32, borrow
from chunkdist.loops.shortlists import (
    NORMS,
    SPARE,
    Frame,
    Group,
    Queries,
    Rounded,
    Sifting,
    round_points,
    sift,
)
from chunkdist.loops.tree import node_boxes
from chunkdist.runtime.progress import advance

MOST_WANTED = 200  # Keeping a list in order takes a time that grows with its square.
PAIRS_AT_ONCE = 2**16  # They stay in cache until they are ranked.
TERMS_AT_ONCE = 2**32
PRODUCT_FEATURES = 10  # With fewer, subtracting costs no more than the steps after a product.


class Corpus(NamedTuple):
    """A batch's rounded points, and how far they may have moved before that."""

    rounded: Rounded
    error: float

    @classmethod
    def of(cls, placement: Placement, batch: Batch, rows: np.ndarray, axes: np.ndarray) -> "Corpus":
        """The points of `rows`, which are in the order of a tree that splits along `axes`."""
        values, frame, error = _framed(placement, batch.prepared)
        points = borrow((len(rows) + SPARE, values.shape[1]), FLOAT32)
        squares = round_points(values, rows, frame, points)
        boxes = node_boxes(points, np.arange(len(rows) * (len(axes) > 1)), len(axes))
        ids = batch.ids.take(rows)
        return cls(
            Rounded(points, squares, rows.astype(np.int32), ids, boxes.astype(np.float32), axes),
            error,
        )


def suits_groups(geometry: Geometry, k: int) -> bool:
    """Whether groups of queries can search for so many neighbours in this geometry."""
    is_a_norm = geometry.p in NORMS and not (geometry.is_product or geometry.is_unsigned)
    return is_a_norm and k < MOST_WANTED


def is_unrestricted(batches: Meeting, cutoffs: Cutoffs) -> bool:
    """Whether a query's nearest points are all that it needs, once it leaves out itself."""
    allowed = batches.allowed
    if len(allowed.windows) or (batches.x.keys.keys() | batches.y.keys.keys()) & ROUND_KEYS:
        return False
    return not cutoffs.k or (not allowed.first.any() and allowed.stop.min() == len(batches.y))


def _framed(placement: Placement, batch: PreparedRows) -> tuple[np.ndarray, Frame, float]:
    """Values, the frame that makes points of them, and how far rounding may have moved any."""
    if placement.geometry.matrix is None:
        return batch.rows, Frame(placement.centre / 2, placement.gap_scale), placement.halving_error
    points, error = placement.coordinates(batch)
    return points, Frame(np.zeros(points.shape[1]), 2 * placement.gap_scale), error


def shortlisted(
    placement: Placement,
    batches: Meeting,
    cutoffs: Cutoffs,
    corpus: Corpus,
    order: np.ndarray,
    leaves: np.ndarray,
) -> Generator[Tile, None, np.ndarray]:
    """Tiles for the queries in `order`, which lie in `leaves`. Returns those it could not serve.

    The search has to be `is_unrestricted`.
    """
    (rounded, y_error), allowed, sizes = corpus, batches.allowed, batches.evaluator.sizes
    values, frame, x_error = _framed(placement, batches.x.prepared)
    wanted = cutoffs.k + (len(allowed.x_ids) > 0) if cutoffs.k else 0
    passing = min(
        len(rounded.rows), 96 * wanted + 512 if wanted else sizes.listed_pairs // 16 + 512
    )
    how = Sifting(
        p=float(placement.geometry.p),
        wanted=wanted,
        room=1 << passing.bit_length(),
        error=x_error + y_error,
        resolution=placement.resolution,
    )
    ways = how._replace(by_products=how.p == 2 and values.shape[1] >= PRODUCT_FEATURES), how
    # A query's home is its leaf, or a node above that which holds as many points as it wants.
    levels_up = (wanted * len(rounded.axes) // max(len(rounded.rows), 1)).bit_length()
    levels_up = min(levels_up, len(rounded.axes).bit_length() - 1)
    homes = (leaves + len(rounded.axes)) >> levels_up
    reaches = np.ascontiguousarray(placement.distances_of(cutoffs.x[:, 0]))
    most = min(sizes.listed_pairs, PAIRS_AT_ONCE)
    found, is_left = (
        borrow((2, most + LANES * how.room), np.dtype(int)),
        np.zeros(len(values), bool),
    )
    queries = Queries(np.ascontiguousarray(values), frame, reaches, homes, is_left)
    group = Group.of(values.shape[1], how)
    step = LANES * (1 + TERMS_AT_ONCE * len(rounded.axes) // (LANES * rounded.points.size))
    pairs_of_a_query, start = batches.pairs_of_a_row, 0
    while start < len(order):
        some = order[start : start + step]
        done, count = sift(rounded, queries, some, ways, allowed, group, found)
        yield from listed(batches, cutoffs, found[0, :count], found[1, :count])
        advance(done * pairs_of_a_query)
        start += done
    return order[is_left[order]] if is_left.any() else order[:0]
