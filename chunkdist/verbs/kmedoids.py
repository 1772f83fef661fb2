"""`kmedoids`: k rows that stand for all the others."""

from typing import Unpack

import numpy as np
import pandas as pd

from chunkdist.containers.types import Data, ScoresResult
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.medoids import SHORTLIST, Medoids
from chunkdist.space.request import Needs, Request, whole_number
from chunkdist.space.rounds import counting
from chunkdist.space.space import Space
from chunkdist.verbs.clusters import in_order_of_appearance
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb

FEWEST_CANDIDATES, MOST_CANDIDATES = 256, 2048  # Of a group, in a round.
ROW_BYTES = 700  # That the calling process holds.


class _Options(Measuring, Grouping, Storing): ...


@verb
def kmedoids(
    data: Data,
    k: int,
    metric: MetricLike = "euclidean",
    *,
    seed: int = 0,
    **options: Unpack[_Options],
) -> ScoresResult:
    """`k` clusters around rows of the data, which no swap for another row can improve, as in PAM.

    It is computed at once.

    Parameters
    ----------
    {shared}
    k : int
        The number of clusters; with `by`, in each group that has so many rows.
    seed : int
        It chooses the medoids to start from. Another may end at a lower total distance.
    by : name, list of names, or one key a row, optional
        Cluster each group on its own.

    Returns
    -------
    DataFrame or Dataset
        ``cluster``, from 0 in the order of their first rows and −1 for gaps; the ``distance`` to
        the row's medoid; and ``medoid``, which is true for those. Labelled like `data`.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> found = chunkdist.kmedoids(np.array([[0.0], [1.0], [2.0], [9.0]]), 2)
    >>> found.index[found["medoid"]].tolist()
    [1, 3]
    """
    k, seed = whole_number("k", k), whole_number("seed", seed, least=0)
    needs = Needs(Search, rounds=True, tells_copies_apart=True)
    request = Request.of(data, None, metric, needs, options)
    request.require_distance()
    request.require_whole_groups()
    return run(request, _kmedoids, k=k, seed=seed)


def _kmedoids(space: Space, k: int, seed: int) -> ScoresResult:
    require_symmetric(space)
    groups = np.where(space.usable_rows(), space.groups(), -1)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(groups >= 0))
    turns = np.full(len(groups), -1)  # Each row's place in a random order of its group.
    turns[order] = pd.Series(order).groupby(groups[order]).cumcount()
    if k > (longest := turns.max() + 1):
        where = " in the largest group" if "by" in space.x.rows.keys else ""
        raise ValueError(
            f"k={k} is more than the {longest} rows that can be medoids{where}. Lower k."
        )
    rows, first = np.full((groups.max() + 1, k), -1), np.flatnonzero((turns >= 0) & (turns < k))
    rows[groups[first], turns[first]] = first
    medoids = Medoids(space.in_float64().leaving(ROW_BYTES * len(groups)), groups, rows)
    start, size, tried_in_vain = k, FEWEST_CANDIDATES, 0
    with counting(space, "Swapping", longest) as reach:
        while tried_in_vain < longest:
            size = min(size, longest - tried_in_vain)
            is_due = (turns >= 0) & ((turns - start) % longest < size)
            swaps = medoids.improve(np.flatnonzero(is_due & (medoids.slot_of < 0)))
            start, tried_in_vain = start + size, 0 if swaps else tried_in_vain + size
            size = FEWEST_CANDIDATES if swaps > SHORTLIST // 2 else min(2 * size, MOST_CANDIDATES)
            reach(tried_in_vain)
    is_medoid, distances = medoids.slot_of >= 0, medoids.distances[0]
    slots = np.where(is_medoid, medoids.slot_of, medoids.slots[0])  # A medoid may have a twin.
    return space.per_row(
        cluster=in_order_of_appearance(np.where(slots >= 0, groups * k + slots, -1)),
        distance=np.where(slots >= 0, distances, np.nan).astype(space.settings.dtype),
        medoid=is_medoid,
    )
