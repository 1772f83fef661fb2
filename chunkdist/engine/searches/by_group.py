"""``by=``: with rows in order of their keys, each query meets only the run that holds its group."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from chunkdist.engine.screens import tiling_for_small_groups
from chunkdist.engine.searches.base import SearchLoop
from chunkdist.engine.searches.rearranged import Finder, Plan, Rearranged
from chunkdist.engine.tiles import ListedTiling, Tiling
from chunkdist.rows.groups import Grouped, in_groups
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample
from chunkdist.runtime.grid import spans
from chunkdist.storage.scratch import Scratch

TINY_GROUP = 24  # Up to here, listing a group's pairs costs less than any tile or screen.


@dataclass(frozen=True, eq=False)
class _GroupFinder(Finder):
    corpus: Grouped
    large: SearchLoop
    small: SearchLoop
    tiny: SearchLoop

    def find(self, queries: Rows) -> Iterator[Records]:
        keys = queries.keys["by"].read()[:, 0]
        for run, own, partners in self.corpus.partners_of(keys):
            loop = self.large if run.groups == 1 else self.small
            loop = self.tiny if run.group_size <= TINY_GROUP else loop
            x = queries[own]
            if x.positions == partners.positions and loop.can_mirror:
                loop = loop.mirrored()
            for page in loop.pages(x, partners):
                page = loop.reducer.finish(page.renumbered(j=partners.first_positions), x)
                yield page.renumbered(i=x.first_positions)


@dataclass(frozen=True, eq=False)
class ByGroup(Rearranged):
    """A search that sorts by group."""

    def _in_groups(self, of_corpus: bool) -> Grouped:
        in_memory = of_corpus and self.reuse == "index"

        def sort(rows: Rows, scratch: Scratch) -> Grouped:
            return in_groups(rows, self.sizes, self.runner, scratch, in_memory=in_memory)

        return self.sorted_copy(ByGroup, sort, of_corpus)

    @cached_property
    def _corpus(self) -> Grouped:
        return self._in_groups(of_corpus=True)

    def plan(self) -> Plan:
        queries = self._corpus if self.schedule.is_self else self._in_groups(of_corpus=False)
        sizes = self.sizes
        starts = [each.rows.start for each in queries.rows.partitions]
        at, pairs = [0], [0.0]
        for run in queries.runs:
            size = self._corpus.largest_between(run.low, run.high)
            at.append(run.rows.stop)
            pairs.append(len(run.rows) * size)
            # A large group is a search of its own, which has to be shared out.
            rows = sizes.query_block(len(run.rows), int(size), len(run.rows), is_triangle=False)
            if rows < len(run.rows) and size > len(queries.rows) / (8 * sizes.budget.slots):
                starts += [cut.start for cut in spans(run.rows.stop, rows, run.rows.start)]
        return Plan(queries.rows, queries.name, starts, np.array(at), np.cumsum(pairs))

    def finder(self) -> Finder:
        reducer = self.reducer
        corpus, sizes, evaluator = self._corpus, self.sizes, self.evaluator
        longest = max((len(run.rows) for run in corpus.runs if run.groups == 1), default=1)
        sample = partial(quick_sample, corpus.rows, runner=self.runner)
        large: Tiling = ListedTiling()
        small: Tiling = ListedTiling()
        if longest > TINY_GROUP:
            large = self.tiling_for(longest, reducer.wanted, sample)
        if any(run.groups > 1 and run.group_size > TINY_GROUP for run in corpus.runs):
            small = tiling_for_small_groups(evaluator, reducer.wanted, sample)
        batch = sizes.corpus_batch(longest, longest) if large.visits_all_pairs else sizes.batch
        # An index's queries meet other parts of its small groups each time, which would pile up.
        return _GroupFinder(
            corpus=corpus,
            large=self._loop(large, batch, is_kept=self.reuse != "never"),
            small=self._loop(small, sizes.batch, is_kept=self.reuse == "rounds"),
            tiny=self._loop(ListedTiling(), sizes.batch, is_kept=self.reuse == "rounds"),
        )

    def _loop(self, tiling: Tiling, batch: int, is_kept: bool) -> SearchLoop:
        loop = self.loop_with(tiling, batch)
        return self.with_shelves(loop, order="by group") if is_kept else loop
