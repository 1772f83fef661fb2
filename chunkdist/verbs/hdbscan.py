"""`hdbscan`: clusters of any shape and density, from the tree of mutual reachability."""

from typing import Unpack

import numpy as np

from chunkdist.containers.types import Data, ScoresResult
from chunkdist.engine.schedules import Search
from chunkdist.loops.components import join, roots
from chunkdist.loops.hierarchy import Merges, chosen_clusters, condensed_tree
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, whole_number
from chunkdist.space.space import Space
from chunkdist.space.spanning import spanning_forest
from chunkdist.verbs.clusters import in_order_of_appearance
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb


class _Options(Measuring, Grouping, Storing): ...


@verb
def hdbscan(
    data: Data,
    min_cluster_size: int,
    metric: MetricLike = "euclidean",
    *,
    min_samples: int | None = None,
    **options: Unpack[_Options],
) -> ScoresResult:
    """Exact HDBSCAN: the clusters that last longest as the density rises. It is computed at once.

    Parameters
    ----------
    {shared}
    min_cluster_size : int
        The fewest rows in a cluster, from 2 up.
    min_samples : int, optional
        How many rows, with itself, show the density around a row. By default `min_cluster_size`.
        More make more rows noise, and take longer.

    Returns
    -------
    DataFrame or Dataset
        ``cluster``, from 0 in the order of their first rows and −1 for noise or gaps; and
        ``probability``, a row's density as a share of its cluster's greatest. Labelled like `data`.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> x = np.array([[0.0], [1.0], [3.0], [20.0], [21.0], [22.0], [90.0]])
    >>> chunkdist.hdbscan(x, 3, min_samples=1)["cluster"].tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """
    size = whole_number("min_cluster_size", min_cluster_size, least=2)
    samples = size if min_samples is None else whole_number("min_samples", min_samples)
    request = Request.of(data, None, metric, Needs(Search, rounds=True), options)
    request.require_distance()
    return run(request, _hdbscan, min_cluster_size=size, min_samples=samples)


def _hdbscan(space: Space, min_cluster_size: int, min_samples: int) -> ScoresResult:
    require_symmetric(space)
    count = len(space.x.rows)
    if min_samples > count:
        raise ValueError(
            f"min_samples={min_samples} is more than the {count} rows. Lower it; by default it is "
            "min_cluster_size."
        )
    edges = _one_tree_a_group(spanning_forest(space, min_samples - 1), space.groups())
    merges = Merges.of(edges["i"], edges["j"], edges["score"], count)
    del edges
    tree = condensed_tree(merges, count, min_cluster_size)
    clusters = chosen_clusters(tree)[tree.homes]
    peaks, probabilities = tree.peaks[clusters], (clusters >= 0).astype(space.settings.dtype)
    is_below_peak = (clusters >= 0) & (tree.densities < peaks)
    np.divide(tree.densities, peaks, out=probabilities, where=is_below_peak)
    return space.per_row(cluster=in_order_of_appearance(clusters), probability=probabilities)


def _one_tree_a_group(forest: Records, groups: np.ndarray) -> Records:
    """The forest, with edges of infinite height between a group's trees. Windows part those."""
    parents = np.arange(len(groups))
    join(parents, forest["i"], forest["j"])
    trees = np.flatnonzero(roots(parents) == np.arange(len(groups)))
    _, firsts, at = np.unique(groups[trees], return_index=True, return_inverse=True)
    links = Records.edges(trees[firsts[at]], trees, np.full(len(trees), np.inf))
    return Records.join([forest, links.take(links["i"] != links["j"])])
