"""Blocks of queries against the whole corpus."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkdist.engine.batches import Batches
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.row_sums import CountWithin
from chunkdist.engine.schedules import Search, passes_through
from chunkdist.engine.screens.products import ProductScreen
from chunkdist.engine.searches.base import TITLE, Found, ResultBlocks, Searcher
from chunkdist.engine.tilings import ListedTiling, Tiling
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample, spread_sample, stretches
from chunkdist.rows.staging import staged_copy
from chunkdist.runtime.grid import Block, Grid, cuts_by_load, spans
from chunkdist.runtime.tasks import Call, shared, tree
from chunkdist.storage.store import Store

TREE_VISITS = 1000  # A query's work in a tree, as a number of pairs.
EXPECTED_HITS = 100  # In the sample, for a block that is just too full.
LEAST_SAMPLE_STEP = 8


@dataclass(frozen=True, eq=False)
class AllPairs(Searcher[Found]):
    @cached_property
    def tiling(self) -> Tiling:
        sampled = self.queries if self.corpus.is_streamed and len(self.queries) else self.corpus
        sample = partial(quick_sample, sampled, runner=self.runner)
        return self.tiling_for(len(self.corpus), self.reducer.wanted, sample)

    @cached_property
    def _indexed_corpus(self) -> Batches | None:
        def make() -> Batches:
            size = self.sizes.index_batch(len(self.corpus), not self.tiling.visits_all_pairs)
            return self._made_ready(Batches(self.corpus, self.evaluator, size, len(self.corpus)))

        return None if self.memo is None else self.memo.get(("batches", self.sizes.is_sparse), make)

    def fill_memo(self) -> object:
        return self._indexed_corpus

    @cached_property
    def loop(self) -> TileLoop[Any, Found]:
        sizes, tiling = self.sizes, self.tiling
        if self._indexed_corpus:
            y_batch = self._indexed_corpus.size
        elif isinstance(tiling, ListedTiling):
            y_batch = sizes.listed_batch
        else:
            y_batch = (
                sizes.corpus_batch(len(self.corpus)) if tiling.visits_all_pairs else sizes.batch
            )
        return TileLoop(self.schedule, self.reducer, self.evaluator, tiling, sizes.batch, y_batch)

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

    def _corpus_blocks(self, grid: Grid) -> list[tuple[range, Call[Rows]]]:
        corpus, batch, visited = self.corpus, self.loop.y_batch, self._visited
        if passes_through(corpus, self.sizes):
            cuts = corpus.cuts(len(corpus))
        else:
            is_coded = self.memo is not None and isinstance(self.tiling, ProductScreen)
            block = self.sizes.corpus_block(len(self.queries), len(grid), visited, is_coded)
            share = block / visited
            rows = max(1, int(np.ceil(share * len(corpus))))
            in_whole_batches = 2 * rows > batch or self.memo is not None
            cuts = spans(len(corpus), -(-rows // batch) * batch if in_whole_batches else rows)
        return [(corpus.positions[cut], corpus[cut].deferred()) for cut in cuts]

    def _shared_corpus(self, grid: Grid) -> Batches | None:
        """Prepared once, where all tasks are to run now and in this process."""
        is_worth_it = len(grid) > 1 and self.sizes.holds_prepared(len(self.corpus))
        if not is_worth_it or self.runner.budget.is_remote or self.corpus.is_streamed:
            return None
        return self._made_ready(self.loop.y_batches(self.corpus, keep=len(self.corpus)))

    def _made_ready(self, batches: Batches) -> Batches:
        tiling, wanted = self.tiling, self.reducer.wanted

        def make_ready(rows: range) -> None:
            tiling.make_ready(batches.get(rows), wanted.k if wanted else None)

        calls = [Call(make_ready, rows, work=1) for rows in batches.covering(self.corpus.positions)]
        self.runner.run(calls, "Preparing")
        return batches

    def blocks(self, grid: Grid, is_lazy: bool, store: Store | None = None) -> ResultBlocks[Found]:
        if len(grid) > 1 and passes_through(self.corpus, self.sizes):
            # Pass 1 left it to stream past one block of queries, but the results need several.
            staged = staged_copy(self.corpus, self.scratch, self.runner)
            return replace(self, corpus=staged).blocks(grid, is_lazy)
        prepared = self._indexed_corpus or (None if is_lazy else self._shared_corpus(grid))
        loop, corpus_blocks = shared(self.loop), self._corpus_blocks(grid)

        def result(block: Block, queries: Call[Rows]) -> Call[Found]:
            work = [self.schedule.count(block.rows, columns) for columns, _ in corpus_blocks]
            calls = [
                Call(TileLoop.run, loop, queries, corpus, prepared, work=pairs)
                for pairs, (columns, corpus) in zip(work, corpus_blocks)
                if pairs or columns.stop == len(self.corpus)
            ]
            return tree(self.reducer.merge, calls)

        def work(block: Block) -> int:
            return self.schedule.count(block.rows, self.corpus.positions)

        return ResultBlocks(grid, self.queries, result, work)

    def _blocks_now(self) -> ResultBlocks[Found]:
        rows, cuts = self.block_rows(), []
        if self.queries.is_streamed:
            cuts = self.queries.cuts(rows)
        grid = Grid.of_spans(cuts) if cuts else Grid.regular((len(self.queries),), rows)
        return self.blocks(grid, is_lazy=False)

    @property
    def _can_mirror(self) -> bool:
        return self.loop.can_mirror and self.runner.in_process

    def in_memory(self) -> Found:
        if self._can_mirror:
            return self._mirrored_in_place()
        return self._blocks_now().gather(self.runner, check=self.reducer.room_check())

    def each_part(self, take: Callable[[Found], None]) -> None:
        if self._can_mirror and len(self.queries) <= self.rows_that_fit * self.sizes.budget.threads:
            take(self._mirrored_in_place())
            return
        blocks = self._blocks_now()
        calls = (blocks.both(block)[0] for block in blocks.grid)
        work = sum(work for _, work in blocks.with_work())
        self.runner.run_waves(self.runner.waves(calls, 2), lambda _, part: take(part), TITLE, work)

    def _mirrored_in_place(self) -> Found:
        """Rows among themselves, on threads. Each tile serves its rows and its columns."""
        size = self.sizes.self_search_batch(len(self.corpus))
        loop = replace(self.loop.mirrored(), x_batch=size, y_batch=size)
        fits = self.sizes.holds_prepared(len(self.corpus))
        batches = loop.y_batches(self.corpus, keep=len(self.corpus) if fits else 2)
        rounds = Search.tournament(batches.covering(self.corpus.positions))
        return loop.run_in_place(batches, batches, rounds, self.runner, TITLE)

    def sampled_cuts(self) -> list[slice]:
        queries, corpus, sizes = self.queries, self.corpus, self.sizes
        rows, wanted = self.block_rows(), self.reducer.wanted
        if min(rows, len(queries)) * len(corpus) <= self.most_entries:
            return spans(len(queries), rows)
        assert wanted is not None
        one_in = max(self.most_entries // EXPECTED_HITS, LEAST_SAMPLE_STEP**2)
        affordable = max(16, sizes.budget.max_resident_bytes // (16 * sizes.features))
        down = min(len(queries), affordable, max(16, int(len(queries) / one_in**0.5)))
        across = min(len(corpus), affordable, -(-len(queries) * len(corpus) // (one_in * down)))
        some_queries, some_corpus = (
            Rows.of(spread_sample(side, count, sizes, self.runner, seed), side.dtype)
            for seed, (side, count) in enumerate([(queries, down), (corpus, across)])
        )
        runner = self.runner.local()
        local_sizes = replace(sizes, budget=runner.budget, requested_rows=None)
        counting = AllPairs(
            replace(self.evaluator, sizes=local_sizes), runner, some_queries, some_corpus,
            Search(), CountWithin(wanted.limit), down, self.scratch, None,
        )  # fmt: skip
        hits = counting._blocks_now().gather(runner, "Sampling").sums
        edges = stretches(len(queries), down)
        so_far = np.r_[0, np.cumsum(hits * np.diff(edges) * (len(corpus) / across))]
        return cuts_by_load(edges, so_far, self.most_entries, rows)
