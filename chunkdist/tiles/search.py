"""The tile loop as a search: blocks of queries against the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic

import numpy as np

from chunkdist.metrics.kernel import Kernel
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample, spread_sample, stretches
from chunkdist.runtime.grid import Block, Grid, spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, shared, tree
from chunkdist.tiles.batches import Batches
from chunkdist.tiles.evaluators import Evaluator
from chunkdist.tiles.loop import TileLoop
from chunkdist.tiles.reducers import CountWithin, Reducer, Result, State
from chunkdist.tiles.schedules import Search, passes_through
from chunkdist.tiles.screens import tiling_for_search
from chunkdist.tiles.sinks import Gathered, fill
from chunkdist.tiles.tilings import ListedTiling, Tiling

TITLE = "Neighbours"
TREE_VISITS = 1000  # A query's work in a tree, as a number of pairs.
EXPECTED_HITS = 100  # In the sample, for a block that is just too full.
LEAST_SAMPLE_STEP = 8


@dataclass(frozen=True, eq=False)
class SearchTasks(Generic[State, Result]):
    kernel: Kernel
    sizes: Sizes
    runner: Runner
    queries: Rows
    corpus: Rows
    schedule: Search
    reducer: Reducer[State, Result]
    k: int | None = None
    limit: float | None = None
    """The greatest score that the reducer keeps, if it does not keep the nearest `k`."""

    @cached_property
    def tiling(self) -> Tiling:
        sampled = self.queries if self.corpus.is_streamed and len(self.queries) else self.corpus
        sample = partial(quick_sample, sampled, runner=self.runner)
        lengths = len(self.queries), len(self.corpus)
        return tiling_for_search(self.kernel, self.sizes, *lengths, self.limit, sample)

    @cached_property
    def loop(self) -> TileLoop[State, Result]:
        sizes = self.sizes
        if isinstance(self.tiling, ListedTiling):
            corpus_batch = sizes.cached_batch
        else:
            corpus_batch = (
                sizes.corpus_batch(len(self.corpus))
                if self.tiling.visits_all_pairs
                else sizes.batch
            )
        evaluator = Evaluator.of(self.kernel, sizes)
        return TileLoop(
            self.schedule, self.reducer, evaluator, self.tiling, sizes.batch, corpus_batch
        )

    @cached_property
    def handle(self) -> Call[TileLoop[State, Result]]:
        return shared(self.loop)

    @property
    def _visited(self) -> int:
        """How many pairs' worth of work a query is."""
        trees = -(-len(self.corpus) // self.sizes.batch)
        return (
            len(self.corpus)
            if self.tiling.visits_all_pairs
            else min(len(self.corpus), TREE_VISITS * trees)
        )

    def block_rows(self, most: int) -> int:
        """Queries in a block, if results leave room for `most`."""
        if passes_through(self.corpus, self.sizes) and len(self.queries) <= most:
            return max(1, len(self.queries))
        is_triangle = self.schedule.first_column is not None
        return self.sizes.query_block(len(self.queries), self._visited, most, is_triangle)

    def _corpus_blocks(self, grid: Grid) -> list[tuple[range, Call[Rows]]]:
        corpus, batch = self.corpus, self.loop.y_batch
        if passes_through(corpus, self.sizes):
            cuts = corpus.cuts(len(corpus))
        else:
            share = (
                self.sizes.corpus_block(len(self.queries), len(grid), self._visited) / self._visited
            )
            rows = max(1, int(np.ceil(share * len(corpus))))
            cuts = spans(len(corpus), -(-rows // batch) * batch if 2 * rows > batch else rows)
        return [(corpus.positions[cut], corpus[cut].deferred()) for cut in cuts]

    def _shared_corpus(self, grid: Grid) -> Batches | None:
        """Prepared once, where all tasks are to run now and in this process."""
        is_worth_it = len(grid) > 1 and self.sizes.holds_prepared(len(self.corpus))
        if not is_worth_it or self.runner.budget.is_remote or self.corpus.is_streamed:
            return None
        batches = self.loop.y_batches(self.corpus, keep=len(self.corpus))
        self._make_ready(batches)
        return batches

    def _make_ready(self, batches: Batches) -> None:
        def make_ready(rows: range) -> None:
            self.tiling.make_ready(batches.get(rows), self.k)

        calls = [Call(make_ready, rows, work=1) for rows in batches.covering(self.corpus.positions)]
        self.runner.run(calls, "Preparing")

    def blocks(self, grid: Grid, is_lazy: bool) -> "SearchBlocks[Result]":
        prepared = None if is_lazy else self._shared_corpus(grid)
        return SearchBlocks(self, grid, self._corpus_blocks(grid), prepared)

    def mirrored_in_place(self) -> Result:
        """Rows among themselves, on threads. Each tile serves its rows and its columns."""
        size = self.sizes.self_search_batch(len(self.corpus))
        schedule = replace(self.schedule, first_column=1, is_mirrored=True)
        loop = replace(self.loop, schedule=schedule, x_batch=size, y_batch=size)
        fits = self.sizes.holds_prepared(len(self.corpus))
        batches = loop.y_batches(self.corpus, keep=len(self.corpus) if fits else 2)
        rounds = Search.tournament(batches.covering(self.corpus.positions))
        return loop.run_in_place(batches, batches, rounds, self.runner, TITLE)

    def cuts_for_edges(self, most_edges: int, rows: int) -> list[slice]:
        """Blocks of at most `rows` queries that, by a sample, each find at most `most_edges`."""
        queries, corpus, sizes = self.queries, self.corpus, self.sizes
        if min(rows, len(queries)) * len(corpus) <= most_edges:
            return spans(len(queries), rows)
        assert self.limit is not None
        one_in = max(most_edges // EXPECTED_HITS, LEAST_SAMPLE_STEP**2)
        affordable = max(16, sizes.budget.max_resident_bytes // (8 * sizes.features))
        down = min(len(queries), affordable, max(16, int(len(queries) / one_in**0.5)))
        across = min(len(corpus), affordable, -(-len(queries) * len(corpus) // (one_in * down)))
        some_queries, some_corpus = (
            Rows.of(spread_sample(side, count, sizes, self.runner, seed), side.dtype)
            for seed, (side, count) in enumerate([(queries, down), (corpus, across)])
        )
        runner = self.runner.local()
        counting: SearchTasks = replace(
            self,
            sizes=replace(sizes, budget=runner.budget, requested_rows=None),
            runner=runner,
            queries=some_queries,
            corpus=some_corpus,
            schedule=Search(),
            reducer=CountWithin(self.limit),  # type: ignore[arg-type]
        )
        grid = Grid.regular((down,), counting.block_rows(down))
        hits = np.concatenate(counting.blocks(grid, is_lazy=False).gather(title="Sampling"))
        edges = stretches(len(queries), down)
        so_far = np.r_[0, np.cumsum(hits * np.diff(edges) * (len(corpus) / across))]
        cuts, start = [], 0
        while start < len(queries):
            room = np.interp(start, edges, so_far) + most_edges
            stop = len(queries) if room >= so_far[-1] else int(np.interp(room, so_far, edges))
            cuts.append(slice(start, start := min(max(stop, start + 1), start + rows)))
        return cuts


@dataclass(frozen=True, eq=False)
class SearchBlocks(Generic[Result]):
    search: SearchTasks
    grid: Grid
    corpus_blocks: list[tuple[range, Call[Rows]]]
    prepared_corpus: Batches | None

    def queries(self, block: Block) -> Call[Rows]:
        return self.search.queries[block.span].deferred()

    def result(self, block: Block, queries: Call[Rows] | None = None) -> Call[Result]:
        search, queries = self.search, queries or self.queries(block)
        work = [search.schedule.count(block.rows, columns) for columns, _ in self.corpus_blocks]
        calls = [
            Call(TileLoop.run, search.handle, queries, corpus, self.prepared_corpus, work=pairs)
            for pairs, (columns, corpus) in zip(work, self.corpus_blocks)
            if pairs or columns.stop == len(search.corpus)
        ]
        return tree(search.reducer.merge, calls)

    def with_work(self) -> Iterator[tuple[Block, float]]:
        return (
            (block, self.search.schedule.count(block.rows, self.search.corpus.positions))
            for block in self.grid
        )

    def gather(self, sink: Gathered[Result] | None = None, title: str = TITLE) -> list[Result]:
        return fill(sink or Gathered(), self.with_work, self.result, self.search.runner, title)
