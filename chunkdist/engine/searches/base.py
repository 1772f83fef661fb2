"""`Searcher`: what every way to search is given; and `SearchLoop`, which its tasks run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from chunkdist.engine.batches import Shelf
from chunkdist.engine.evaluators import Evaluator, OnDemand
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import SearchReducer, Wanted
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens import LARGE_K, Sample, tiling_for_search
from chunkdist.engine.screens.costs import Job
from chunkdist.engine.screens.placement import ROUND_KEYS
from chunkdist.engine.screens.products import ProductScreen
from chunkdist.engine.searches.equal_queries import EqualQueries
from chunkdist.engine.tiles import DenseTiling, ListedTiling, Tiling
from chunkdist.engine.work import Work
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import DENSE, Sizes
from chunkdist.storage.scratch import Scratch

ANY_QUERIES, MOST_MIRRORED = 2**31, 32
Reuse = Literal["never", "rounds", "corpus", "index"]
"""Whether the corpus is searched again: by the same queries, by others, or by any as an index."""


@dataclass(frozen=True, eq=False)
class SearchLoop(TileLoop[Any, Records]):
    """The tile loop of a search. It looks up more about each edge while the corpus is at hand."""

    reducer: SearchReducer
    details: Collection[str]
    most_entries: int
    carried_keys: Collection[str]

    @property
    def can_mirror(self) -> bool:
        """Whether each tile of a search among rows could serve its rows and its columns."""
        is_symmetric = self.schedule.is_self and bool(self.evaluator.kernel.metric.symmetric)
        # A tile's columns take its scores one by one, each of which may move k others.
        k = (self.reducer.wanted and self.reducer.wanted.k) or 0
        is_slow = isinstance(self.tiling, DenseTiling) and k > MOST_MIRRORED
        return is_symmetric and self.reducer.can_mirror and self.tiling.can_mirror and not is_slow

    def search(self, x: Rows, y: Rows) -> Records:
        """All results of x against y."""
        if not (self._goes_by_values(x) and (equal := EqualQueries.among(x))):
            return self.with_details(self.run(x, y), x, y)
        found = replace(self, x_shelf=None).run(equal.distinct, y)
        self.reducer.require_room((counts := equal.entries(found)).sum())
        return self.with_details(equal.for_all(found, counts), x, y)

    def _goes_by_values(self, x: Rows) -> bool:
        """Whether equal queries have equal results, and can all be compared at once."""
        sizes = self.evaluator.sizes
        is_plain = self.reducer.goes_by_values and self.schedule.is_rectangle and not x.keys
        return is_plain and sizes.layout is DENSE and len(x) <= sizes.batch

    def pages(self, x: Rows, y: Rows) -> Iterator[Records]:
        """The results of x against y, handed over whenever the reducer holds all that it may."""
        state, tiles = self.begin(x, y)
        has_more = True
        while has_more:
            has_more = self.feed(state, tiles, lambda: self.reducer.held(state) > self.most_entries)
            yield self.with_details(self.reducer.collect(state), x, y)

    def with_details(self, found: Records, x: Rows, y: Rows) -> Records:
        """Edges with y's labels and carried keys, and with their details and "sign"."""
        if "j" not in found:
            return found
        evaluator, details = self.evaluator, dict[str, np.ndarray]()
        if "count" in self.details:
            details["count"] = np.zeros(len(found), np.int64)
        if "sample size" in self.details:
            details["sample size"] = np.zeros(len(found))
        if evaluator.is_absolute:
            details["sign"] = np.ones(len(found), np.int8)
        if details and len(found):
            i, j = found["i"] - x.positions.start, found["j"] - y.positions.start
            size = evaluator.sizes.batch
            for (down, across), at in pd.Series(i).groupby([i // size, j // size]).indices.items():
                u = evaluator.prepare(x[down * size : (down + 1) * size])
                v = evaluator.prepare(y[across * size : (across + 1) * size])
                pairs = i[at] % size, j[at] % size
                if details.keys() == {"count"}:
                    details["count"][at] = evaluator.counts(u, v, pairs)
                    continue
                sums = evaluator.sums(u, v, pairs)
                if "count" in details:
                    details["count"][at] = sums.count
                if "sample size" in details:
                    details["sample size"][at] = evaluator.kernel.sample_sizes(sums)
                if "sign" in details:
                    details["sign"][at] = np.where(evaluator.finish(sums) < 0, -1, 1)
        for role in self.carried_keys:
            details[role] = y.keys_at(role, found["j"])
        return Records(found.arrays | details, y.labels_at(found["j"]))


@dataclass(frozen=True, eq=False)
class Searcher(Work):
    """A search, and how it is cut into tasks."""

    evaluator: Evaluator
    runner: Runner
    queries: Rows
    corpus: Rows
    """The rows that are searched. Its labels, if it has any here, become those of the edges."""
    schedule: Search
    reducer: SearchReducer
    details: Collection[str]
    """What edges are to say about their pairs: the "count" of features, or the "sample size"."""
    most_entries: int
    """The most results that one task may hold."""
    scratch: Scratch
    cache: Cache
    """What searches of these rows have made so far."""
    reuse: Reuse
    round_keys: Collection[str]
    """The roles of the keys that belong to this search alone."""
    round_scratch: Scratch
    """Where to stage what no later search needs."""
    carried_keys: Collection[str]
    """The roles of the corpus's keys that each edge takes along."""

    title = "Searching"

    @property
    def sizes(self) -> Sizes:
        return self.evaluator.sizes

    @property
    def entries_per_row(self) -> int | None:
        return self.reducer.entries_per_row

    @property
    def rows_that_fit(self) -> int:
        """Queries whose results fit in a task, if that follows from their number."""
        return max(1, self.most_entries // (self.entries_per_row or 1))

    def require_room(self, entries: int) -> None:
        self.reducer.require_room(entries)

    def loop_with(self, tiling: Tiling, corpus_batch: int) -> SearchLoop:
        """A loop that prepares its rows anew in each task."""
        return SearchLoop(
            schedule=self.schedule,
            reducer=self.reducer,
            evaluator=self.evaluator,
            tiling=tiling,
            x_batch=self.sizes.batch,
            y_batch=corpus_batch,
            details=self.details,
            most_entries=self.most_entries,
            carried_keys=self.carried_keys,
        )

    def with_shelves(self, loop: SearchLoop, order: str = "") -> SearchLoop:
        """The loop, leaving prepared rows in the cache as far as they fit. `order` names theirs."""
        corpus = queries = Shelf(self.cache, f"corpus {order}")
        if self.reuse == "index":
            # Other tilings read all of the corpus for each search, or add little to its size.
            is_coded = isinstance(loop.tiling, ProductScreen) and not order
            is_at_hand = self.corpus.is_in_memory and len(self.corpus.partitions) == 1
            frugal = (
                OnDemand(self.evaluator.kernel, self.sizes) if is_coded and is_at_hand else None
            )
            return replace(loop, y_shelf=corpus, y_evaluator=frugal)
        if not self.schedule.is_self:
            queries = Shelf(self.cache, f"queries {order}")
        # dask's pool of processes would have a copy in each, and none would outlast a graph.
        is_pool = self.runner.budget.is_remote and not self.runner.client
        room = 0 if is_pool or self.corpus.is_streamed else self.sizes.prepared_rows
        holds_queries = self.reuse == "rounds" and len(self.corpus) + len(self.queries) <= room
        return replace(
            loop,
            x_shelf=queries if holds_queries else None,
            y_shelf=corpus if len(self.corpus) <= room else None,
        )

    def nothing(self) -> Records:
        found = self.reducer.collect(self.reducer.start(range(0), range(1)))
        found = self.loop_with(ListedTiling(), 1).with_details(
            found, self.queries[:0], self.corpus[:0]
        )
        return self.reducer.finish(found, self.queries[:0])

    def tiling_for(self, corpus: int, wanted: Wanted | None, sample: Sample) -> Tiling:
        """The tiling for queries that meet so many rows. An index's serves any search."""
        evaluator, queries = self.evaluator, len(self.queries)
        if wanted and self.reuse == "index":
            is_large = (wanted.k or 0) >= LARGE_K
            queries, wanted = ANY_QUERIES, Wanted(wanted.k if is_large else 10, np.inf)
        is_restricted = self.schedule.windows or self.queries.keys.keys() & {"by", *ROUND_KEYS}
        job = Job(
            queries=max(queries, 1) if wanted else 1,
            corpus=corpus,
            features=evaluator.sizes.features,
            k=max(1, min((wanted and wanted.k) or 1, corpus)),
            is_self=self.schedule.is_self and self.reuse != "index",
            goes_in_groups=not (is_restricted or self.reuse == "index"),
        )
        kernel = evaluator.preparation, evaluator.kernel.dtype, evaluator.is_absolute
        key, make = (
            (Tiling, *kernel, job, wanted),
            partial(tiling_for_search, evaluator, job, wanted, sample),
        )
        return self.cache.get(key, make)
