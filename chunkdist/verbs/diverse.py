"""`diverse`: rows that are each as far as can be from those before."""

from typing import Unpack

import numpy as np
import pandas as pd

from chunkdist.containers.types import Data
from chunkdist.engine.closest import NearestK
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.rows.picking import picked
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.sizes import SPARSE
from chunkdist.runtime.tasks import Call
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, whole_number
from chunkdist.space.rounds import counting, search_some
from chunkdist.space.space import Space
from chunkdist.verbs.options import Chunked, Measuring, verb

MOST_CANDIDATES, CANDIDATE_CELLS = 2048, 2**19


class _Options(Measuring, Chunked): ...


@verb
def diverse(
    data: Data, k: int, metric: MetricLike = "euclidean", **options: Unpack[_Options]
) -> pd.DataFrame:
    """The first row, and then each time the row that is furthest from all so far.

    Among equals it takes the earlier. Rows with gaps are never picked. It is computed at once.

    Parameters
    ----------
    {shared}
    k : int
        How many rows to pick.

    Returns
    -------
    pandas.DataFrame
        The picks in order, under their labels: the position ``i``, and the ``distance`` or
        ``similarity`` to the closest earlier pick.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> pd.DataFrame({"x": [0, 1, 4, 9]}, index=["a", "b", "c", "d"]).dist.diverse(3)
       i  distance
    a  0       NaN
    d  3       9.0
    c  2       4.0
    """
    k = whole_number("k", k)
    request = Request.of(data, None, metric, Needs(Search, at_once=True, rounds=True), options)
    return run(request, _diverse, k=k)


def _diverse(space: Space, k: int) -> pd.DataFrame:
    require_symmetric(space)
    if k > (count := (is_usable := space.usable_rows()).sum()):
        raise ValueError(f"k={k} is more than the {count} rows that can be picked. Lower k.")
    closest = np.where(is_usable, np.inf, -np.inf)  # Each row's score to its closest pick.
    rounds = [Records({"i": np.flatnonzero(is_usable)[:1], "score": np.array([np.inf])})]
    with counting(space, "Picking", k) as reach:
        while (done := sum(map(len, rounds))) < k:
            reach(done)
            closest[latest := np.sort(rounds[-1]["i"])] = -np.inf
            found = search_some(space, NearestK(1, np.inf), None, latest)
            closest[found["i"]] = np.minimum(closest[found["i"]], found["score"])
            rounds.append(_next_picks(space, closest, k - done))
    picks, metric = Records.join(rounds), space.request.metric
    scores = np.where(picks["score"] == np.inf, np.nan, picks["score"])
    values = (-scores if metric.similarity else scores).astype(space.settings.dtype)
    labels = space.labels_at(space.x, picks["i"])
    index = pd.Index(picks["i"]) if labels is None else labels
    return pd.DataFrame({"i": picks["i"], metric.value_name: values}, index)


def _next_picks(space: Space, closest: np.ndarray, most: int) -> Records:
    """As many picks as the furthest rows alone can show, since the others only ever get closer."""
    width = 256 if space.sizes.layout is SPARSE else space.settings.size
    count = min(max(CANDIDATE_CELLS // width, 8), MOST_CANDIDATES, len(closest) - 1)
    rival_score = np.partition(closest, -count - 1)[-count - 1]
    above, equal = np.flatnonzero(closest > rival_score), np.flatnonzero(closest == rival_score)
    candidates = np.union1d(above, equal[: count - len(above)])
    rival = rival_score, -equal[count - len(above)]
    rows = picked(space.x.rows, candidates, space.sizes, space.runner, space.scratch)
    evaluator = Evaluator.of(space.ranking_kernel, space.sizes)
    arguments = evaluator, rows.deferred(), candidates, closest[candidates], rival, most
    return space.runner.run([Call(_pick_in_turn, *arguments)], "Picking")[0]


def _pick_in_turn(
    evaluator: Evaluator,
    rows: Rows,
    positions: np.ndarray,
    closest: np.ndarray,
    rival: tuple[float, int],
    most: int,
) -> Records:
    """Pick among these rows while one beats the `rival`: a score, and minus a position."""
    prepared, picks, scores = evaluator.prepare(rows), list[int](), list[float]()
    sign, closest = -1 if evaluator.kernel.metric.similarity else 1, closest.copy()
    while len(picks) < most:
        pick = closest.argmax()
        if closest[pick] == -np.inf or (closest[pick], -positions[pick]) < rival:
            break
        picks.append(positions[pick])
        scores.append(closest[pick])
        closest[pick] = -np.inf
        if len(at := np.flatnonzero((closest >= rival[0]) & (closest > -np.inf))):
            sums = evaluator.sums(prepared, prepared, (at, np.full(len(at), pick)))
            closest[at] = np.fmin(closest[at], sign * evaluator.finish(sums))
    return Records({"i": np.array(picks, np.int64), "score": np.array(scores)})
