"""Ward's tree, in rounds: merge what the clusters' lists allow, and search for new lists."""

from dataclasses import replace
from typing import cast

import numpy as np

from chunkdist.engine.closest import NearestK
from chunkdist.kernels.minkowski import Minkowski
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.sparse import kernel_for
from chunkdist.loops.numerics import quietly
from chunkdist.loops.ward import Clusters, merge_mutual
from chunkdist.metrics import lookup
from chunkdist.rows.records import Records
from chunkdist.rows.rows import COMPONENT, HANDICAP, as_float
from chunkdist.rows.staging import sendable
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.sizes import DENSE, RowLayout
from chunkdist.space.rounds import counting, search_some
from chunkdist.space.space import Space
from chunkdist.storage.scratch import Scratch

LIST = 12
VALUE_BYTES, ROW_BYTES = 40, 600  # With the copies that a round makes.


def ward_tree(space: Space) -> Records:
    """An edge for each merge, between a row of either cluster, with the merge's height."""
    count, features = len(space.x.rows), space.settings.size
    what = f"The centres of {count:,} clusters of {features:,} features"
    require_memory(count * (features * VALUE_BYTES + ROW_BYTES), what, "Use method='single'.")
    rows, centre, scale, unit = _points(space)
    itself = np.arange(count)
    clusters = Clusters(
        rows=rows,
        offsets=np.zeros(rows.shape),
        scale=scale,
        sizes=np.ones(count),
        parents=itself.copy(),
        joined=itself.copy(),
        costs=np.zeros(count),
        formed=np.zeros(count),
        partners=np.repeat(itself[:, None], LIST, axis=1),
        unseen=np.zeros(count),
    )
    alive, is_in_doubt = itself, np.ones(count, bool)
    with counting(space, "Merging", count - 1) as reach:
        while len(alive) > 1:
            if len(doubtful := np.flatnonzero(is_in_doubt[alive])):
                _make_lists(space, clusters, centre, alive, doubtful)
            is_in_doubt = merge_mutual(clusters, alive, alive[doubtful])
            alive = alive[clusters.parents[alive] == alive]
            reach(count - len(alive))
    return Records.edges(clusters.joined[1:], itself[1:], np.sqrt(clusters.costs[1:]) * unit)


@quietly
def _points(space: Space) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Rows, a centre and a scale that give points, in a unit in which no square overflows."""
    kernel = cast(Minkowski, kernel_for(space.request.metric, space.settings, DENSE))
    values = as_float(space.take(np.arange(len(space.x.rows))), space.x.rows.dtype)
    batch = kernel.prepare(values)
    rows, centre, scale = kernel.as_points(batch.rows, batch.centre())
    rows = np.ascontiguousarray(rows, float)
    widest = np.max((rows.max(axis=0) / 2 - rows.min(axis=0) / 2) * scale)
    unit = 2.0 ** np.clip(np.frexp(widest)[1], -1000, 1000)
    return rows, centre, scale / unit, unit


def _make_lists(
    space: Space, clusters: Clusters, centre: np.ndarray, alive: np.ndarray, doubtful: np.ndarray
) -> None:
    """Search for the cheapest merges of the clusters ``alive[doubtful]``."""
    points = clusters.rows[alive]
    points -= centre
    points += clusters.offsets[alive]
    points *= clusters.scale
    sizes, k = clusters.sizes[alive], min(LIST, len(alive) - 1)
    shares, scratch = sizes.min() / sizes, Scratch.inside(space.scratch.folder.parent)
    try:
        centres = _space_of(points, space, scratch)
        if len(doubtful) == len(alive) and sizes.max() == 1:  # Each pair then serves both rows.
            found = centres.search(NearestK(k, np.inf)).gather()
        else:
            keys = {COMPONENT: alive, HANDICAP: np.c_[np.zeros(len(alive)), shares]}
            found = search_some(centres, NearestK(k, np.inf), doubtful, None, keys)
    finally:
        scratch.remove()
    own = alive[doubtful]
    clusters.partners[own] = own[:, None]
    clusters.partners[own, :k] = alive[found["j"]].reshape(-1, k)
    last = 2 * sizes.min() * found["score"][k - 1 :: k] ** 2 / (shares[doubtful] + 1)
    clusters.unseen[own] = last if k < len(alive) - 1 else np.inf


def _space_of(points: np.ndarray, space: Space, scratch: Scratch) -> Space:
    """A Euclidean space of these points, with the resources of another."""
    features = points.shape[1]
    sizes = replace(space.sizes, features=features, layout=RowLayout.of(features))
    return replace(
        space,
        request=replace(space.request, metric=lookup("euclidean")),
        inputs=[space.x.with_rows(sendable(points, scratch, sizes.budget))],
        settings=Settings(features),
        sizes=sizes,
        scratch=scratch,
        cache=Cache(sizes.prepared_rows),
        reuse="never",
    )
