"""`clusters`: DBSCAN, from the few close pairs that say who is joined to whom."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from chunkdist.containers.types import ColumnResult, Data, Frame
from chunkdist.engine.closest import CountWithin, NearestK
from chunkdist.engine.reducers import SearchReducer, Wanted
from chunkdist.engine.schedules import Search
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile
from chunkdist.kernels.prepared import Pairs
from chunkdist.loops.best import NOBODY
from chunkdist.loops.components import are_apart, join, keep_nearest, roots
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, number, whole_number
from chunkdist.space.space import Space
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb

CORE = "core"
"""The key that says whether a row has enough close rows to extend a cluster."""

FEW_SAMPLES = 32


class _Options(Measuring, Grouping, Storing): ...


@verb
def clusters(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    min_samples: int = 1,
    **options: Unpack[_Options],
) -> "ColumnResult | Frame":
    """DBSCAN: rows that a chain of close pairs joins. By default, the groups of near-duplicates.

    A row that is close to core rows, but is none itself, joins the nearest. It is computed at once.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, of a close pair.
    min_samples : int
        A core row has at least this many close rows, itself included.

    Returns
    -------
    1-D array, Series or DataArray
        Clusters are numbered from 0 in the order of their first rows. Noise and rows with gaps
        have −1. With `out` (``x.parquet``), a dask DataFrame with the column ``cluster``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.clusters(np.array([[0.0], [9.0], [1.0], [2.0]]), 1)
    array([0, 1, 0, 0])
    """
    threshold, min_samples = (
        number("threshold", threshold),
        whole_number("min_samples", min_samples),
    )
    request = Request.of(data, None, metric, Needs(Search, rounds=min_samples > 1), options)
    return run(request, _clusters, threshold=threshold, min_samples=min_samples)


def _clusters(space: Space, threshold: float, min_samples: int) -> "ColumnResult | Frame":
    require_symmetric(space)
    limit, is_core = space.limit(threshold), space.usable_rows()
    if min_samples > 1:
        # Looking for just so many neighbours spares the rest of a crowd.
        is_few = min_samples <= FEW_SAMPLES
        counter = NearestK(min_samples - 1, limit, _count_edges) if is_few else CountWithin(limit)
        found, counts = space.search(counter).gather(), np.zeros(len(is_core), int)
        counts[found["i"]] = found["count"]
        is_core &= counts + 1 >= min_samples
    forest = Forest(len(is_core))

    def add(links: Records) -> None:
        forest.add(links, is_core[links["i"]], is_core[links["j"]])

    space.search(Links(limit, min_samples), keys={CORE: is_core}, each_pair_once=True).each(add)
    return space.per_row(cluster=forest.clusters(is_core))


def _count_edges(edges: Records, queries: Rows) -> Records:
    counts = np.bincount(edges["i"] - queries.positions.start, minlength=len(queries))
    return Records.for_each(queries.positions, count=counts)


class Forest:
    """Core nodes in joined sets, and for each other node its nearest core node."""

    def __init__(self, nodes: int) -> None:
        self.parents = np.arange(nodes)
        self.least, self.nearest = np.full(nodes, np.inf), np.full(nodes, NOBODY)

    def add(self, edges: Records, i_is_core: np.ndarray, j_is_core: np.ndarray) -> np.ndarray:
        """Take in these edges, and say which of them changed anything."""
        i, j, scores = edges["i"], edges["j"], edges["score"]
        if i_is_core.all() and j_is_core.all():
            return join(self.parents, i, j)
        changed = np.zeros(len(i), bool)
        at = np.flatnonzero(i_is_core & j_is_core)
        changed[at] = join(self.parents, i[at], j[at])
        at = np.flatnonzero(i_is_core != j_is_core)
        border, core = np.where(i_is_core[at], [j[at], i[at]], [i[at], j[at]])
        changed[at] = keep_nearest(self.least, self.nearest, border, core, scores[at])
        return changed

    def clusters(self, is_core: np.ndarray) -> np.ndarray:
        """Each node's cluster, numbered in the order of their first nodes; −1 for none."""
        own, has_core = roots(self.parents), self.nearest < NOBODY
        nearest = own[np.where(has_core, self.nearest, 0)]
        return in_order_of_appearance(np.select([is_core, has_core], [own, nearest], -1))


def in_order_of_appearance(clusters: np.ndarray) -> np.ndarray:
    """Each row's cluster, numbered from 0 in the order of their first rows; −1 stays."""
    numbers, members = np.full(len(clusters), -1), np.flatnonzero(clusters >= 0)
    numbers[members] = pd.factorize(clusters[members])[0]
    return numbers


@dataclass
class Linked:
    """The state of `Links`: the pairs that it has kept, and what they have joined."""

    forest: Forest
    """A forest whose nodes are the rows, and after them the columns."""
    row_shift: int
    column_shift: int
    links: list[Records]

    def nodes(self, batches: Meeting, i: np.ndarray, j: np.ndarray) -> Pairs:
        return batches.x.positions[i] + self.row_shift, batches.y.positions[j] + self.column_shift


@dataclass(frozen=True)
class Links(SearchReducer[Linked]):
    """Pairs within `limit` that make the same clusters as all of those would, in any order."""

    limit: float
    min_samples: int

    ranks_pairs = True

    @property
    def wanted(self) -> Wanted:
        return Wanted(None, self.limit)

    def start(self, rows: range, columns: range) -> Linked:
        forest = Forest(len(rows) + len(columns))
        return Linked(forest, -rows.start, len(rows) - columns.start, [Records.edges()])

    def cutoffs(self, state: Linked, batches: Meeting) -> Cutoffs | None:
        def are_of_use(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            return are_apart(state.forest.parents, *state.nodes(batches, i, j))

        cutoffs = super().cutoffs(state, batches)
        # The rows of such a clique are all core, and each is linked to its last.
        return cutoffs and cutoffs._replace(are_of_use=are_of_use, clique=self.min_samples)

    def update(self, state: Linked, tile: Tile) -> None:
        x, y = tile.batches.x, tile.batches.y
        i, j, scores = tile.pairs_within(self.limit)
        nodes = Records.edges(*state.nodes(tile.batches, i, j), scores)
        kept = np.flatnonzero(state.forest.add(nodes, x.keys[CORE][i, 0], y.keys[CORE][j, 0]))
        if len(kept):
            state.links.append(
                Records.edges(x.positions[i[kept]], y.positions[j[kept]], scores[kept])
            )

    def collect(self, state: Linked) -> Records:
        return Records.join(state.links)

    def merge(self, a: Records, b: Records) -> Records:
        return Records.join([a, b])
