"""Blocks of queries against the whole corpus."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch, BatchReader
from chunkdist.engine.closest import CountWithin
from chunkdist.engine.schedules import Search, passes_through
from chunkdist.engine.screens.products import ProductScreen
from chunkdist.engine.searches.base import Searcher, SearchLoop
from chunkdist.engine.tiles import ListedTiling, Tiling
from chunkdist.engine.work import OfBlock, OfRows, Part
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample, spread_sample, stretches
from chunkdist.rows.staging import staged_copy
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.grid import Block, Grid, cuts_by_load, spans
from chunkdist.runtime.sizes import LEAST_QUERIES
from chunkdist.runtime.tasks import Call, shared, tree

MOST_LOADS = 2**20  # Estimates that the calling process holds, for as many stretches of queries.
LIKELY_ENTRIES = 24  # For a query within a threshold, until its search shows how many.
TREE_VISITS = 400  # A query's work in a tree, as a number of pairs.


class CorpusPart(NamedTuple):
    """A block of queries against a part of the corpus."""

    columns: range
    pairs: int
    loop: Call[SearchLoop]
    corpus: Call[Rows]


@dataclass(frozen=True, eq=False)
class AllPairs(Searcher):
    """A task compares a block of queries with the corpus, or with a part of it."""

    @cached_property
    def tiling(self) -> Tiling:
        sampled = self.queries if self.corpus.is_streamed and len(self.queries) else self.corpus
        sample = partial(quick_sample, sampled, runner=self.runner)
        return self.tiling_for(len(self.corpus), self.reducer.wanted, sample)

    @cached_property
    def loop(self) -> SearchLoop:
        sizes, tiling = self.sizes, self.tiling
        if self.reuse == "index":  # The size that it was prepared in, whatever this call's is.
            first = partial(sizes.index_batch, len(self.corpus), not tiling.visits_all_pairs)
            y_batch = self.cache.get((Batch, self.evaluator.preparation), first)
        elif isinstance(tiling, ListedTiling):
            y_batch = sizes.passing_batch
        else:
            y_batch = sizes.batch
            if tiling.visits_all_pairs:
                y_batch = sizes.corpus_batch(len(self.corpus), len(self.queries))
        return self.loop_with(tiling, y_batch)

    @property
    def _visited(self) -> int:
        """How many pairs' worth of work a query is."""
        if self.tiling.visits_all_pairs:
            return len(self.corpus)
        return min(len(self.corpus), TREE_VISITS * -(-len(self.corpus) // self.loop.y_batch))

    def block_rows(self) -> int:
        queries = len(self.queries)
        is_triangle = self.schedule.first_column is not None
        most = self.rows_that_fit if self.reducer.entries_per_row else max(queries, 1)
        if passes_through(self.corpus, self.sizes) and queries <= most:
            return max(1, queries)
        return self.sizes.query_block(queries, self._visited, most, is_triangle)

    def grid(self) -> Grid:
        """Smaller blocks than a lazy result's, if threads share the prepared corpus."""
        is_shared = not self.runner.budget.is_remote and self.with_shelves(self.loop).y_shelf
        if not is_shared or self.queries.is_streamed or self.sizes.requested_rows:
            return super().grid()
        queries, entries = len(self.queries), self.entries_per_row or LIKELY_ENTRIES
        if len(self.corpus) > (32 + entries) * queries:
            return super().grid()  # Preparing the corpus takes longer, so that is shared out.
        rows = self.sizes.cached_queries(queries, self._visited, entries)
        if not self.tiling.visits_all_pairs:  # A block's queries should share leaves.
            rows = max(
                rows, self.sizes.even(queries, len(self.corpus), LEAST_QUERIES, per_thread=1)
            )
        return Grid.regular((queries,), min(rows, self.block_rows()))

    def _corpus_cuts(self, query_blocks: int) -> list[slice]:
        corpus, batch, visited = self.corpus, self.loop.y_batch, self._visited
        if passes_through(corpus, self.sizes):
            return corpus.cuts(len(corpus))
        is_coded = self.reuse == "index" and isinstance(self.tiling, ProductScreen)
        block = self.sizes.corpus_block(len(self.queries), query_blocks, visited, is_coded)
        rows = max(1, math.ceil(block / visited * len(corpus)))
        in_whole_batches = 2 * rows > batch or self.reuse == "index"
        return spans(len(corpus), -(-rows // batch) * batch if in_whole_batches else rows)

    def prepare(self, query_blocks: int = 1) -> SearchLoop:
        """The loop for tasks that share the prepared corpus. Threads prepare it now, together."""
        loop, wanted = self.with_shelves(self.loop), self.reducer.wanted

        def make_ready(batches: BatchReader, rows: range) -> None:
            loop.tiling.make_ready(batches.get(rows), wanted.k if wanted else None)

        def make_all_ready() -> object:
            parts = [loop.y_batches(self.corpus[cut]) for cut in self._corpus_cuts(query_blocks)]
            calls = [
                Call(make_ready, part, rows, work=1)
                for part in parts
                for rows in part.covering(part.rows.positions)
            ]
            return self.runner.run(calls, "Preparing")

        if loop.y_shelf and not (self.runner.budget.is_remote or loop.tiling.prepares_corpus):
            self.cache.get((AllPairs.prepare, loop.tiling), make_all_ready)
        return loop

    def work_in(self, block: Block) -> int:
        return self.schedule.count(block.rows, self.corpus.positions)

    def _meetings(self, grid: Grid, is_lazy: bool) -> Callable[[Block], list[CorpusPart]]:
        """For each block, the parts of the corpus that it has pairs with; or else the last."""
        if len(grid) > 1 and passes_through(self.corpus, self.sizes):
            # Pass 1 left it to stream past one block of queries, but the results need several.
            staged = staged_copy(self.corpus, self.scratch, self.runner)
            return replace(self, corpus=staged)._meetings(grid, is_lazy)
        is_shared = self.reuse != "never" or (len(grid) > 1 and not self.runner.budget.is_remote)
        outlives_cache = is_lazy and self.reuse != "index"
        loop = shared(self.prepare(len(grid)) if is_shared and not outlives_cache else self.loop)
        parts = [self.corpus[cut] for cut in self._corpus_cuts(len(grid))]
        corpus_blocks = [(part.positions, part.deferred()) for part in parts]

        def meetings(block: Block) -> list[CorpusPart]:
            found = [
                CorpusPart(columns, self.schedule.count(block.rows, columns), loop, corpus)
                for columns, corpus in corpus_blocks
            ]
            return [each for each in found if each.pairs] or found[-1:]

        return meetings

    def blocks(self, grid: Grid, is_lazy: bool) -> OfBlock:
        meetings = self._meetings(grid, is_lazy)

        def of_block(block: Block, queries: Call[Rows]) -> Call[Records]:
            calls = [
                Call(SearchLoop.search, m.loop, queries, m.corpus, work=m.pairs)
                for m in meetings(block)
            ]
            return Call(self.reducer.finish, tree(self.reducer.merge, calls), queries)

        return of_block

    def parts(self) -> list[Part]:
        if self.entries_per_row:
            return super().parts()
        # Nothing has to be merged, so a task can hand its results over as it finds them.
        grid, parts = self.grid(), []
        meetings = self._meetings(grid, is_lazy=False)
        for block in grid:
            queries = self.queries[block.span].deferred()
            for columns, pairs, loop, corpus in meetings(block):
                name, arguments = f"{block.rows} {columns}", (loop, queries, corpus)
                parts.append(Part(name, block.rows, pairs, SearchLoop.pages, arguments))
        return parts

    def of_any_rows(self) -> OfRows | None:
        if self.schedule.is_self or self.corpus.is_streamed:
            return None
        return partial(_search_any_rows, self.loop, self.corpus)

    def in_place(self) -> Records | None:
        """Rows among themselves, on threads. Each tile serves its rows and its columns."""
        # A state that is larger than its result has to fit in memory= too.
        is_too_large = (
            not self.reducer.keeps_its_state
            and len(self.queries) > self.rows_that_fit * self.sizes.budget.threads
        )
        if is_too_large or not (self.loop.can_mirror and self.runner.in_process):
            return None
        corpus, size = self.corpus, self.sizes.self_search_batch(len(self.corpus))
        loop = replace(self.loop.mirrored(), x_batch=size, y_batch=size)
        loop = self.with_shelves(loop) if self.reuse == "rounds" else loop
        fits = len(corpus) <= self.sizes.prepared_rows
        batches = loop.y_batches(corpus, keep=len(corpus) if fits else 2)
        rounds = Search.tournament(batches.covering(corpus.positions))
        found = loop.run_in_place(batches, batches, rounds, self.runner, self.title)
        return self.reducer.finish(loop.with_details(found, corpus, corpus), self.queries)

    def lazy_cuts(self) -> list[slice]:
        """Blocks sized from two samples, since either side may have a few rows with many pairs."""
        queries, corpus, rows = self.queries, self.corpus, self.block_rows()
        if min(rows, len(queries)) * len(corpus) <= self.most_entries:
            return spans(len(queries), rows)
        one_in, step = max(8, math.isqrt(self.most_entries)), -(-len(queries) // MOST_LOADS)
        few_queries = self._sample(queries, one_in)
        steps = np.diff(-(-stretches(len(queries), len(few_queries)) // step))
        loads = np.repeat(self._hits(few_queries, corpus, 1) * step, steps)
        if len(few_queries) < len(queries):
            few_rows = self._sample(corpus, one_in)
            loads = np.maximum(
                loads, self._hits(queries, few_rows, step) * len(corpus) / len(few_rows)
            )
        cuts = cuts_by_load(np.r_[0, np.cumsum(loads)], self.most_entries, max(1, rows // step))
        return [slice(cut.start * step, min(cut.stop * step, len(queries))) for cut in cuts]

    def _sample(self, rows: Rows, one_in: int) -> Rows:
        affordable = self.sizes.budget.max_gather_bytes // (16 * self.sizes.features)
        count = min(len(rows), max(16, min(len(rows) // one_in, affordable)))
        return Rows.of(spread_sample(rows, count, self.sizes, self.runner), rows.dtype)

    def _hits(self, queries: Rows, corpus: Rows, step: int) -> np.ndarray:
        """How many pairs are within the limit, for each `step` queries."""
        assert self.reducer.wanted is not None
        counting = replace(
            self,
            queries=replace(queries.with_labels(None), keys={}),
            corpus=replace(corpus.with_labels(None), keys={}),
            schedule=Search(),
            reducer=CountWithin(self.reducer.wanted.limit),
            cache=Cache(self.sizes.prepared_rows),
            reuse="never",
            carried_keys=(),
        )
        hits = np.zeros(-(-len(queries) // step))

        def add(call: Call, pages: list[Records]) -> None:
            for page in pages:
                np.add.at(hits, page["i"] // step, page["count"])

        self.runner.run_all([part.call(list) for part in counting.parts()], add, "Sampling")
        return hits


def _search_any_rows(loop: SearchLoop, corpus: Rows, queries: Rows) -> Records:
    step = max(1, loop.most_entries // (loop.reducer.entries_per_row or 1))
    blocks = (queries[span] for span in spans(max(len(queries), 1), step))
    return Records.join([loop.reducer.finish(loop.search(x, corpus), x) for x in blocks])
