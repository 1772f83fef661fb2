"""Screens: tilings that prove most pairs to be too far, and list only the rest.

The listed pairs are computed directly, so that no answer depends on which screen ran.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.reducers import Wanted
from chunkdist.engine.screens import costs
from chunkdist.engine.screens.angles import AngleScreen
from chunkdist.engine.screens.bits import BitScreen
from chunkdist.engine.screens.costs import Job
from chunkdist.engine.screens.flat import FlatScreen
from chunkdist.engine.screens.placement import Placement
from chunkdist.engine.screens.postings import PostingsScreen
from chunkdist.engine.screens.products import ProductScreen
from chunkdist.engine.screens.shortlists import suits_groups
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.tiles import DenseTiling, ListedTiling, Tiling
from chunkdist.kernels.kernel import SHORT_ROW, Kernel
from chunkdist.kernels.prepared import Geometry
from chunkdist.loops.numerics import quietly
from chunkdist.loops.reduce import LONGEST_PACKED
from chunkdist.loops.shortlists import MOST_FEATURES
from chunkdist.loops.tree import LEAF
from chunkdist.runtime.sizes import BITS, DENSE, LONG, SPARSE

LARGE_K = 128  # From here on, tiles may rank pairs even if they round unlike listed ones.
PROBED_ROWS, PROBE_COST = 1056, 1e6
MOST_SCREENED_FEATURES = 2**16  # Sums of more products of codes could overflow.


Sample = Callable[[int], np.ndarray]
"""Gives about so many rows of the data."""


def _geometry(evaluator: Evaluator, wanted: Wanted | None) -> Geometry | None:
    """The geometry to screen by, or None if no screen applies."""
    kernel, sizes = evaluator.kernel, evaluator.sizes
    is_too_long = sizes.layout is LONG or sizes.features > MOST_SCREENED_FEATURES
    if wanted is None or is_too_long or kernel.omits or not (geometry := kernel.geometry()):
        return None
    return replace(geometry, is_unsigned=evaluator.is_absolute)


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
        return ProductScreen.of(
            kernel, geometry, Job(1, 100, kernel.size, 1), Wanted(None, np.inf), sample
        )
    return (
        ListedTiling()
        if _is_better_listed(evaluator, wanted)
        else DenseTiling(evaluator.sizes.group_tile)
    )


def tiling_for_search(
    evaluator: Evaluator, job: Job, wanted: Wanted | None, sample: Sample
) -> Tiling:
    """The fastest way to find the wanted pairs."""
    kernel = evaluator.kernel
    sizes = evaluator.sizes
    geometry = _geometry(evaluator, wanted)
    dense = DenseTiling(sizes.search_tile)
    if _is_better_listed(evaluator, wanted):
        return ListedTiling()
    if sizes.layout is SPARSE and wanted and not evaluator.is_absolute:
        return PostingsScreen(dense)
    if sizes.layout is BITS and wanted and kernel.metric.bit_gap is not None:
        return BitScreen.of(kernel, kernel.metric.bit_gap, dense)
    if geometry is None or wanted is None:
        return dense
    if not (suits_groups(geometry, job.k) and job.features <= MOST_FEATURES):
        job = job._replace(goes_in_groups=False)
    ways: list[tuple[float, Callable[[], Tiling]]] = []
    if geometry.p == 2:
        screen = partial(ProductScreen.of, kernel, geometry, job, wanted, sample)
        ways += (job.products(), screen), (job.listing(), partial(_listing, kernel, geometry, job))
    has_direct_tiles = geometry.matrix is None and sizes.features <= LONGEST_PACKED
    if geometry.p != 2 or (has_direct_tiles and (kernel.rounds_tiles_as_pairs or job.k >= LARGE_K)):
        ways.append((job.dense(), lambda: dense))
    # Other norms have tiles for a few queries, whose values must not change for many.
    if job.goes_in_groups and (geometry.p == 2 or kernel.rounds_tiles_as_pairs):
        ways.append((job.flat(), lambda: FlatScreen(Placement.of(kernel, geometry, sample(64)))))
    cost, make = min(ways, key=itemgetter(0))
    return _tree_if_cheaper(kernel, geometry, job, cost, sample) or make()


def _listing(kernel: Kernel, geometry: Geometry, job: Job) -> Tiling:
    """Every pair directly; but for angles, not before a cheaper look at a large corpus."""
    is_large = job.listing() > costs.SCREEN_START
    if geometry.unit_rows and is_large and not geometry.is_unsigned:
        return AngleScreen(geometry, -1 if kernel.metric.similarity else 1)
    return ListedTiling()


def _tree_if_cheaper(
    kernel: Kernel, geometry: Geometry, job: Job, cost: float, sample: Sample
) -> TreeScreen | None:
    """A tree's cost goes by how many dimensions the data fill, which a sample has to show."""
    if geometry.is_product or geometry.is_unsigned or job.features > SHORT_ROW:
        return None
    at_best = job.tree(2, PROBED_ROWS // LEAF, LEAF)
    if job.features <= 3:
        return TreeScreen(Placement.of(kernel, geometry, sample(64))) if at_best < cost else None
    if (cost - at_best) * job.queries < 4 * PROBE_COST:
        return None
    rows = sample(PROBED_ROWS)
    screen, k = TreeScreen(Placement.of(kernel, geometry, rows)), job.k * len(rows) // job.corpus
    visited = screen.leaves_visited(quietly(kernel.prepare)(rows), min(max(k, 2), LEAF))
    return screen if job.tree(*visited, LEAF) < cost else None
