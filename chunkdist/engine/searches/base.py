"""`Searcher`: what every way to search is given; and `SearchLoop`, which its tasks run."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.engine.batches import BatchReader
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import SearchReducer, Wanted
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens import Sample, tiling_for_search
from chunkdist.engine.tilings import ListedTiling, Tiling
from chunkdist.engine.work import Work
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.memo import Memo
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.storage.scratch import Scratch


@dataclass(frozen=True, eq=False)
class SearchLoop(TileLoop[Any, Records]):
    """The tile loop of a search. It looks up more about each edge while the corpus is at hand."""

    reducer: SearchReducer
    wants_counts: bool
    most_entries: int

    @property
    def can_mirror(self) -> bool:
        """Whether each tile of a search among rows could serve its rows and its columns."""
        is_symmetric = self.schedule.is_self and self.evaluator.kernel.metric.is_symmetric
        return is_symmetric and self.reducer.can_mirror and self.tiling.can_mirror

    def search(self, x: Rows, y: Rows, prepared_y: BatchReader | None = None) -> Records:
        """All results of x against y."""
        return self.with_details(self.run(x, y, prepared_y), x, y)

    def pages(self, x: Rows, y: Rows, prepared_y: BatchReader | None = None) -> Iterator[Records]:
        """The same, handed over whenever the reducer holds as much as a task may."""
        state, tiles = self.begin(x, y, prepared_y)
        has_more = True
        while has_more:
            has_more = self.feed(state, tiles, lambda: self.reducer.held(state) > self.most_entries)
            yield self.with_details(self.reducer.collect(state), x, y)

    def with_details(self, found: Records, x: Rows, y: Rows) -> Records:
        """Edges with the labels that y has, and as needed, each pair's "count" and "sign"."""
        if "j" not in found:
            return found
        evaluator, details = self.evaluator, {}
        if self.wants_counts:
            details["count"] = np.zeros(len(found), np.int64)
        if evaluator.is_absolute:
            details["sign"] = np.ones(len(found), np.int8)
        if details and len(found):
            i, j = found["i"] - x.positions.start, found["j"] - y.positions.start
            size = evaluator.sizes.batch
            for (down, across), at in pd.Series(i).groupby([i // size, j // size]).indices.items():
                u = evaluator.prepare(x[down * size : (down + 1) * size])
                v = evaluator.prepare(y[across * size : (across + 1) * size])
                sums = evaluator.sums(u, v, (i[at] % size, j[at] % size))
                if "count" in details:
                    details["count"][at] = sums.count
                if "sign" in details:
                    details["sign"][at] = np.where(evaluator.finish(sums) < 0, -1, 1)
        return Records(found.arrays | details, y.labels_at(found["j"]))


@dataclass(frozen=True, eq=False)
class Searcher(Work):
    """A search, and how it is cut into tasks."""

    evaluator: Evaluator
    runner: Runner
    queries: Rows
    corpus: Rows
    """Its labels, if it has any here, become those of the edges."""
    schedule: Search
    reducer: SearchReducer
    wants_counts: bool
    """Whether edges say how many features each pair shares."""
    most_entries: int
    """Of results, in one task."""
    scratch: Scratch
    memo: Memo | None
    """What earlier searches of an index have made of its corpus."""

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
        batches = self.sizes.batch, corpus_batch
        limits = self.wants_counts, self.most_entries
        return SearchLoop(self.schedule, self.reducer, self.evaluator, tiling, *batches, *limits)

    def nothing(self) -> Records:
        found = self.reducer.collect(self.reducer.start(range(0), range(1)))
        found = self.loop_with(ListedTiling(), 1).with_details(found, self.queries, self.corpus)
        return self.reducer.finish(found, self.queries[:0])

    def tiling_for(self, corpus: int, wanted: Wanted | None, sample: Sample) -> Tiling:
        """For a query that meets so many rows. An index's serves any queries and threshold."""
        evaluator = self.evaluator
        if self.memo is None or wanted is None:
            return tiling_for_search(evaluator, len(self.queries), corpus, wanted, sample)
        make = partial(
            tiling_for_search, evaluator, 2**31, corpus, Wanted(wanted.k, np.inf), sample
        )
        key = "tiling", evaluator.kernel.dtype, self.sizes.is_sparse, evaluator.is_absolute
        return self.memo.get(key, make)

    @abstractmethod
    def fill_memo(self) -> object:
        """Do now to an index's corpus what its first search would."""
