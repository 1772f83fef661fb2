"""Screens: tilings that prove most pairs to be too far, and list only the rest.

The listed pairs are computed directly, so that no answer depends on which screen ran.
"""

from collections.abc import Callable

import numpy as np

from chunkdist.metrics.kernel import Kernel
from chunkdist.runtime.sizes import Sizes
from chunkdist.tiles.screens.frame import Frame
from chunkdist.tiles.screens.products import ProductScreen
from chunkdist.tiles.screens.tree import TreeScreen
from chunkdist.tiles.tilings import DenseTiling, ListedTiling, Tiling

FEW_QUERIES = 6  # Making the corpus ready for a screen costs as much as these, computed directly.
FEW_TERMS = 2**20
MOST_TREE_DIMENSIONS = 12
MOST_SCREENED_FEATURES = 2**16  # Sums of more products of bytes could overflow.


def tiling_for_search(
    kernel: Kernel,
    sizes: Sizes,
    queries: int,
    corpus: int,
    limit: float | None,
    sample: Callable[[int], np.ndarray],
) -> Tiling:
    """The fastest way to search, for scores up to `limit` or else for the nearest k.

    `sample` gives about so many rows of the data.
    """
    geometry = None if kernel.omits or sizes.in_panels else kernel.geometry()
    dense = DenseTiling(min(sizes.tile, kernel.largest_tile or sizes.tile))
    if geometry is None or sizes.features > MOST_SCREENED_FEATURES:
        return dense
    # A tree has to open more boxes with each dimension, and rivals a slower loop where p is not 2.
    least_for_tree = 2**sizes.features * (400 if geometry.p == 2 else 60)
    suits_tree = sizes.features <= 3 or (
        sizes.features <= MOST_TREE_DIMENSIONS and corpus >= least_for_tree
    )
    suits_tree &= not geometry.is_product
    if geometry.p != 2 and not suits_tree:
        return dense
    if queries < FEW_QUERIES or queries * corpus * (sizes.features + 16) < FEW_TERMS:
        return ListedTiling()
    if suits_tree:
        return TreeScreen(Frame.of(kernel, geometry, sample(64)))
    return ProductScreen.of(kernel, geometry, queries, corpus, limit, sample)
