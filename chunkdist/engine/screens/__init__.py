"""Screens: tilings that prove most pairs to be too far, and list only the rest.

The listed pairs are computed directly, so that no answer depends on which screen ran.
"""

from collections.abc import Callable

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.reducers import Wanted
from chunkdist.engine.screens.angles import AngleScreen
from chunkdist.engine.screens.placement import Placement
from chunkdist.engine.screens.postings import PostingsScreen
from chunkdist.engine.screens.products import ProductScreen
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.tiles import DenseTiling, ListedTiling, Tiling
from chunkdist.kernels.prepared import Geometry
from chunkdist.loops.reduce import LONGEST_PACKED
from chunkdist.runtime.sizes import DENSE, LONG, SPARSE

FEW_QUERIES = 6  # Making the corpus ready for a screen costs as much as these, computed directly.
FEW_TERMS = 2**20
MOST_TREE_DIMENSIONS = 12
MOST_SCREENED_FEATURES = 2**16  # Sums of more products of bytes could overflow.


Sample = Callable[[int], np.ndarray]
"""Gives about so many rows of the data."""


def _geometry(evaluator: Evaluator, wanted: Wanted | None) -> Geometry | None:
    """The geometry to screen by, or None if no screen applies."""
    kernel, sizes = evaluator.kernel, evaluator.sizes
    is_too_long = sizes.layout is LONG or sizes.features > MOST_SCREENED_FEATURES
    if wanted is None or is_too_long or kernel.omits or evaluator.is_absolute:
        return None
    return kernel.geometry()


def _is_better_listed(evaluator: Evaluator, wanted: Wanted | None) -> bool:
    """Whether a tile would go pair by pair anyway, also through the pairs that do not count."""
    kernel, sizes = evaluator.kernel, evaluator.sizes
    # A short tile of such rows is summed as listed pairs are, and so rounds unlike a full one.
    is_unpacked = sizes.features > LONGEST_PACKED and sizes.layout is DENSE
    is_unscreened = wanted is not None and not _geometry(evaluator, wanted)
    return not kernel.has_tiles or (is_unpacked and is_unscreened)


def tiling_for_small_groups(evaluator: Evaluator, wanted: Wanted | None, sample: Sample) -> Tiling:
    """Where a row goes with just some dozens or hundreds of its neighbours in the batch."""
    kernel, geometry = evaluator.kernel, _geometry(evaluator, wanted)
    if geometry is not None and geometry.p == 2:
        return ProductScreen.of(kernel, geometry, 1, 1, np.inf, sample)
    return (
        ListedTiling()
        if _is_better_listed(evaluator, wanted)
        else DenseTiling(evaluator.sizes.group_tile)
    )


def tiling_for_search(
    evaluator: Evaluator, queries: int, corpus: int, wanted: Wanted | None, sample: Sample
) -> Tiling:
    """The fastest way to find the wanted pairs."""
    kernel = evaluator.kernel
    sizes = evaluator.sizes
    geometry = _geometry(evaluator, wanted)
    dense = DenseTiling(sizes.tile)
    if _is_better_listed(evaluator, wanted):
        return ListedTiling()
    if sizes.layout is SPARSE and wanted and not evaluator.is_absolute:
        return PostingsScreen(dense)
    if geometry is None or wanted is None:
        return dense
    # A tree has to open more boxes with each dimension, and rivals a slower loop where p is not 2.
    least_for_tree = 2**sizes.features * (400 if geometry.p == 2 else 60)
    suits_tree = sizes.features <= 3 or (
        sizes.features <= MOST_TREE_DIMENSIONS and corpus >= least_for_tree
    )
    suits_tree &= not geometry.is_product
    if geometry.p != 2 and not suits_tree:
        return dense
    if queries * corpus * (sizes.features + 16) < FEW_TERMS:
        return ListedTiling()
    if queries < FEW_QUERIES:
        sign = -1 if kernel.metric.similarity else 1
        return AngleScreen(geometry, sign) if geometry.unit_rows else ListedTiling()
    if suits_tree:
        return TreeScreen(Placement.of(kernel, geometry, sample(64)))
    return ProductScreen.of(kernel, geometry, queries, corpus, wanted.limit, sample)
