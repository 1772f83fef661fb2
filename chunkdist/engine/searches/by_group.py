"""``by=``: with rows in order of their keys, each query meets only the run that holds its group."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkdist.engine.batches import Batches
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import Reducer
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens import tiling_for_small_groups
from chunkdist.engine.searches.base import Found
from chunkdist.engine.searches.rearranged import Finder, Plan, Rearranged
from chunkdist.engine.tilings import ListedTiling, Tiling
from chunkdist.rows.groups import LARGE_GROUP, Grouped, GroupRun, in_groups
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample
from chunkdist.runtime.grid import spans
from chunkdist.runtime.memo import Memo

TINY_GROUP = 24  # Up to here, listing a group's pairs costs less than any tile or screen.


@dataclass(frozen=True, eq=False)
class _GroupFinder(Finder[Found]):
    corpus: Grouped
    large: TileLoop[Any, Found]
    small: TileLoop[Any, Found]
    tiny: TileLoop[Any, Found]
    memo: Memo | None
    """An index's, in which its large groups stay prepared."""

    def _prepared(self, loop: TileLoop, run: GroupRun, rows: Rows) -> Batches | None:
        if self.memo is None or len(rows) < LARGE_GROUP or run.groups > 1:
            return None
        key = run.low, loop.y_batch, loop.evaluator.sizes.is_sparse
        return self.memo.get(key, partial(loop.y_batches, rows, keep=len(rows)))

    def find(self, queries: Rows) -> Found:
        found, keys = [], queries.keys["by"].read()[:, 0]
        for run, own, partners in self.corpus.partners_of(keys):
            loop = self.large if run.groups == 1 else self.small
            loop = self.tiny if run.group_size <= TINY_GROUP else loop
            x = queries[own]
            if x.positions == partners.positions and loop.can_mirror:
                loop = loop.mirrored()
            part = loop.run(x, partners, self._prepared(loop, run, partners))
            found.append(part.renumbered(x.first_positions, partners.first_positions))
        nothing = self.large.reducer.nothing(queries, self.corpus.rows)
        return type(nothing).end_to_end(found or [nothing])


@dataclass(frozen=True, eq=False)
class ByGroup(Rearranged[Found]):
    @cached_property
    def _corpus(self) -> Grouped:
        if self.memo is None:
            return in_groups(self.corpus_to_sort, self.sizes, self.runner, self.scratch)
        return self.memo.get(
            "groups", partial(in_groups, self.corpus_to_sort, self.sizes, self.runner, None)
        )

    def _plan(self) -> Plan:
        queries, sizes = self._corpus, self.sizes
        if not self.schedule.is_self:
            queries = in_groups(self.queries.with_labels(None), sizes, self.runner, self.scratch)
        starts = [each.rows.start for each in queries.rows.partitions]
        at, pairs = [0], [0.0]
        for run in queries.runs:
            size = self._corpus.largest_between(run.low, run.high)
            at.append(run.rows.stop)
            pairs.append(len(run.rows) * size)
            # A large group is a search of its own, which has to be shared out.
            rows = sizes.query_block(len(run.rows), int(size), len(run.rows), False)
            if rows < len(run.rows) and size > len(queries.rows) / (8 * sizes.budget.slots):
                starts += [cut.start for cut in spans(run.rows.stop, rows, run.rows.start)]
        return Plan(queries.rows, starts, np.array(at), np.cumsum(pairs))

    def finder(self, schedule: Search, reducer: Reducer) -> Finder:
        corpus, sizes, evaluator = self._corpus, self.sizes, self.evaluator
        longest = max((len(run.rows) for run in corpus.runs if run.groups == 1), default=1)
        sample = partial(quick_sample, corpus.rows, runner=self.runner)
        large: Tiling = ListedTiling()
        small: Tiling = ListedTiling()
        if longest > TINY_GROUP:
            large = self.tiling_for(longest, reducer.wanted, sample)
        if any(run.groups > 1 and run.group_size > TINY_GROUP for run in corpus.runs):
            small = tiling_for_small_groups(evaluator, reducer.wanted, sample)
        loop = TileLoop(schedule, reducer, evaluator, small, sizes.batch, sizes.batch)
        batch = sizes.corpus_batch(longest) if large.visits_all_pairs else sizes.batch
        loops = (
            replace(loop, tiling=large, y_batch=batch),
            loop,
            replace(loop, tiling=ListedTiling()),
        )
        return _GroupFinder(corpus, *loops, self.memo)
