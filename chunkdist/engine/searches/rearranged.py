"""A search on copies of the rows in another order, in which each query's partners lie together.

Each task searches for some of the sorted queries. Its results go back to the blocks of their first
positions through buckets, so that the result is in the order that it always has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from chunkdist.engine.reducers import Reducer
from chunkdist.engine.row_sums import CountWithin, RowSums
from chunkdist.engine.schedules import Search
from chunkdist.engine.searches.base import TITLE, Found, ResultBlocks, Searcher
from chunkdist.rows.parcels import Parcel
from chunkdist.rows.partitions import InMemory
from chunkdist.rows.returning import Destination, Sorted
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.runtime.grid import Block, Grid, cuts_by_load, spans
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.store import Store

SAMPLE_STEPS = 16, 512  # One query in so many is sampled: the more, the less room a task has.
HITS_IN_A_FULL_BLOCK = 1000
SORTED_BACK_COPIES = 4  # Of a block's results: as read, joined and sorted, and what malloc keeps.


class Finder(ABC, Generic[Found]):
    """Tasks get it whole. It holds the sorted corpus, and knows where a query's partners are."""

    @abstractmethod
    def find(self, queries: Rows) -> Found:
        """For some of the sorted queries, by the first positions of both sides."""


class Plan(NamedTuple):
    queries: Rows
    """Sorted."""
    starts: list[int]
    """Of blocks that should not be joined."""
    at: np.ndarray
    pairs_so_far: np.ndarray
    """The most pairs of the queries before each of `at`."""


@dataclass(frozen=True, eq=False)
class Rearranged(Searcher[Found]):
    @abstractmethod
    def _plan(self) -> Plan:
        """Sort the rows."""

    @abstractmethod
    def finder(self, schedule: Search, reducer: Reducer) -> Finder: ...

    @cached_property
    def plan(self) -> Plan:
        return self._plan()

    @property
    def _labels_stay(self) -> bool:
        """Labels that are at hand are looked up in the end, which also keeps their types."""
        are_here = all(isinstance(each, InMemory) for each in self.corpus.label_partitions)
        return are_here and not self.runner.budget.is_remote

    @property
    def corpus_to_sort(self) -> Rows:
        return self.corpus.with_labels(None) if self._labels_stay else self.corpus

    def fill_memo(self) -> object:
        return self.plan

    def _work(self, cut: slice) -> float:
        ends = np.interp([cut.start, cut.stop], self.plan.at, self.plan.pairs_so_far)
        return float(ends[1] - ends[0]) + cut.stop - cut.start

    def _cuts(self, more: list[slice]) -> list[slice]:
        length = len(self.plan.queries)
        starts = [*self.plan.starts, *(cut.start for cut in more)]
        return [block.span for block in Grid.of_starts(starts, length) if block.rows]

    def _search_cuts(self, are_kept_apart: bool) -> list[slice]:
        """`are_kept_apart` says that all results need not fit in memory, so each task's have to."""
        length = len(self.plan.queries)
        if self.reducer.entries_per_row or not are_kept_apart or self._sample is None:
            pieces = self._cuts([])
            most = self.rows_that_fit
            return [part for cut in pieces for part in spans(cut.stop, most, cut.start)]
        at, _, entries = self._sample
        so_far = np.r_[0, np.cumsum(entries)]
        return self._cuts(cuts_by_load(np.r_[at, length], so_far, self.most_entries, length))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Some queries: where they are now and were at first, and the results they stand for."""
        wanted, queries = self.reducer.wanted, self.plan.queries
        if wanted is None or self.plan.pairs_so_far[-1] <= self.most_entries:
            return None
        step = int(np.clip(self.most_entries // HITS_IN_A_FULL_BLOCK, *SAMPLE_STEPS))
        schedule = Search(windows=self.schedule.windows)
        finder = shared(self.finder(schedule, CountWithin(wanted.limit)))
        cuts = self._cuts([])
        calls = [Call(_count, finder, queries[cut], step, work=self._work(cut)) for cut in cuts]
        first_positions, hits = np.hstack(self.runner.run(calls, "Sampling"))
        at = np.concatenate([np.arange(cut.start, cut.stop, step) for cut in cuts])
        return at, first_positions, hits * np.diff(at, append=len(queries))

    def block_rows(self) -> int:
        most = max(1, self.rows_that_fit // SORTED_BACK_COPIES)
        return self.sizes.requested_rows or self.sizes.even(len(self.queries), most)

    def sampled_cuts(self) -> list[slice]:
        length = len(self.queries)
        if self._sample is None:
            return [slice(0, length)]
        _, first_positions, entries = self._sample
        order = np.argsort(first_positions)
        at = np.r_[0, first_positions[order] + 1, length]
        so_far = np.cumsum(entries[order])
        return cuts_by_load(at, np.r_[0, so_far, so_far[-1]], self.most_entries, length)

    def _entries(self) -> float:
        if self.reducer.entries_per_row:
            return len(self.queries) * self.reducer.entries_per_row
        return self.plan.pairs_so_far[-1] if self._sample is None else self._sample[2].sum()

    def _empty(self) -> Found:
        return self.reducer.nothing(self.queries, self.corpus)

    def blocks(self, grid: Grid, is_lazy: bool, store: Store | None = None) -> ResultBlocks[Found]:
        fits = self._entries() <= self.most_entries
        destination = Destination.of(grid, None if fits else self.scratch, store)
        finder = shared(self.finder(self.schedule, self.reducer))
        handle = shared(destination)
        calls = [
            Call(_find_and_sort, finder, self.plan.queries[cut], handle, work=self._work(cut))
            for cut in self._search_cuts(are_kept_apart=True)
        ]
        sources = Call(_listed, *calls) if is_lazy else shared(self.runner.run(calls, TITLE))
        empty = self._empty()
        labels = shared(self.corpus.only_labels() if self._labels_stay else None)

        def result(block: Block, queries: Call[Rows]) -> Call[Found]:
            arguments = sources, block.rows, handle, empty, labels
            return Call(_collected, *arguments, work=len(block.rows))

        return ResultBlocks(grid, self.queries.only_labels(), result, lambda b: len(b.rows))

    def each_part(self, take: Callable[[Found], None]) -> None:
        finder = shared(self.finder(self.schedule, self.reducer))
        cuts = self._search_cuts(False)
        calls = (Call(_find, finder, self.plan.queries[cut], work=self._work(cut)) for cut in cuts)
        waves, work = self.runner.waves(calls, 8), sum(map(self._work, cuts))
        self.runner.run_waves(waves, lambda _, part: take(part), TITLE, work)

    def in_memory(self) -> Found:
        parts, check = [self._empty()], self.reducer.room_check()

        def take(part: Found) -> None:
            check(part)
            parts.append(part)

        self.each_part(take)
        kind = type(parts[0])
        found = kind.from_parcel(kind.end_to_end(parts).as_parcel())
        return found.with_targets(self.corpus) if self._labels_stay else found


def _listed(*sources: Sorted) -> list[Sorted]:
    return list(sources)


def _collected(
    sources: list[Sorted], rows: range, destination: Destination, empty: Found, corpus: Rows | None
) -> Found:
    found = empty.from_parcel(destination.collect(sources, rows, empty.as_parcel()))
    return found if corpus is None else found.with_targets(corpus)


def _find(finder: Finder[Found], queries: Rows) -> Found:
    return finder.find(queries)


def _find_and_sort(finder: Finder, queries: Rows, destination: Destination) -> Sorted:
    return destination.sort(queries, lambda: finder.find(queries).as_parcel())


def _count(finder: Finder[RowSums], queries: Rows, step: int) -> np.ndarray:
    """For every so many queries, its first position and how many pairs it has."""
    some = Parcel.of_rows(queries.with_labels(None)).take(slice(None, None, step))
    found = finder.find(some.as_rows())
    first_positions = some.arrays[POSITION][:, 0]
    order, hits = np.argsort(first_positions), np.zeros(len(some), np.int64)
    hits[order[np.searchsorted(first_positions[order], found.i)]] = found.sums
    return np.array([first_positions, hits])
