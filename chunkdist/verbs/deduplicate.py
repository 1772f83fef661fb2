"""`deduplicate`: keep each row unless one that was kept before is close to it."""

from collections.abc import Callable
from typing import Unpack

import numpy as np

from chunkdist.containers.types import Data, ScoresResult
from chunkdist.engine.closest import CountWithin, NearestK
from chunkdist.engine.schedules import Search
from chunkdist.loops.components import drop_later, keep_nearest
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, number
from chunkdist.space.rounds import counting, search_some
from chunkdist.space.space import Space
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb

FEW_PAIRS, PAIRS_A_ROW = 2**16, 32  # Listing so many costs less than another round.
SAMPLED_PAIRS = 16  # Close pairs in a sample, where all rows have just too many.


class _Options(Measuring, Grouping, Storing): ...


@verb
def deduplicate(
    data: Data, threshold: float, metric: MetricLike = "euclidean", **options: Unpack[_Options]
) -> ScoresResult:
    """Go through the rows in order, and keep each unless a kept one is within `threshold`.

    So every row that is dropped has a kept one that close. It is computed at once.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, of a duplicate.

    Returns
    -------
    DataFrame or Dataset
        ``keep``; and ``original``, the position of the closest earlier kept row, or a kept row's
        own. Rows with gaps are kept. Labelled like `data`.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.deduplicate(np.array([[0.0], [0.9], [1.8], [2.0]]), 1)
        keep  original
    0   True         0
    1  False         0
    2   True         2
    3  False         2
    """
    threshold = number("threshold", threshold)
    needs = Needs(Search, rounds=True, tells_copies_apart=True)
    request = Request.of(data, None, metric, needs, options)
    return run(request, _deduplicate, threshold=threshold)


def _deduplicate(space: Space, threshold: float) -> ScoresResult:
    require_symmetric(space)
    count = len(space.x.rows)
    sieve = _Sieve(space.leaving(40 * count), threshold)
    with counting(space, "Sifting", count) as reach:
        sieve.settle(np.arange(count), reach)
    return space.per_row(keep=sieve.is_kept, original=sieve.originals)


class _Sieve:
    """The rows that no kept row has dropped so far, and each other row's closest original."""

    def __init__(self, space: Space, threshold: float) -> None:
        count, self.space, self.close_pairs = (
            len(space.x.rows),
            space,
            space.keeping_within(threshold),
        )
        self.is_kept, self.originals = np.ones(count, bool), np.arange(count)
        self.scores = np.full(count, np.inf)

    def settle(self, rows: np.ndarray, reach: Callable[[float], object]) -> None:
        """Decide on consecutive rows, which have met all kept rows before them.

        Where they have many close pairs, the first half goes first. What that keeps then drops most
        of the second, so that the copies in a heap never meet each other.
        """
        undecided = rows[self.is_kept[rows]]
        if self._have_many_pairs(undecided):
            first, second = np.split(rows, [undecided[len(undecided) // 2] - rows[0]])
            self.settle(first, reach)
            closest = NearestK(1, self.close_pairs.limit)
            self._drop(search_some(self.space, closest, second, first[self.is_kept[first]]))
            self.settle(second, reach)
            return
        if len(undecided):
            dropped_before = rows[~self.is_kept[rows] & (rows > undecided[0])]
            pairs = search_some(
                self.space, self.close_pairs, undecided, undecided, each_pair_once=True
            )
            drop_later(self.is_kept, pairs["i"], pairs["j"])
            self._drop(
                Records.edges(pairs["j"], pairs["i"], pairs["score"]).take(self.is_kept[pairs["i"]])
            )
            if len(dropped_before):  # They may have a closer original among these.
                kept = undecided[self.is_kept[undecided]]
                pairs = search_some(self.space, self.close_pairs, dropped_before, kept)
                self._drop(pairs.take(pairs["j"] < pairs["i"]))
        reach(rows[-1] + 1)

    def _drop(self, edges: Records) -> None:
        """Drop each i, which is close to the kept row j."""
        self.is_kept[edges["i"]] = False
        keep_nearest(self.scores, self.originals, edges["i"], edges["j"], edges["score"])

    def _have_many_pairs(self, rows: np.ndarray) -> bool:
        """Whether a sample says so. The answer changes only the time and the memory."""
        sizes, count = self.space.sizes, len(rows)
        most = FEW_PAIRS + min(PAIRS_A_ROW * count, sizes.block_edges(0) * sizes.budget.threads)
        if count * (count - 1) // 2 <= most:
            return False
        size = max(int(count * (SAMPLED_PAIRS / most) ** 0.5), 128)
        some = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
        counter = CountWithin(self.close_pairs.limit)
        found = search_some(self.space, counter, some, some, each_pair_once=True)
        return bool(found["count"].sum() * (count / size) ** 2 > most)
