"""`Searcher`: what every way to search is given, and what it offers to the verbs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from chunkdist.engine.edges import Renumber
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.reducers import Reducer, Wanted
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens import Sample, tiling_for_search
from chunkdist.engine.sinks import Gathered, fill
from chunkdist.engine.tilings import Tiling
from chunkdist.rows.parcels import Parcel
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.memo import Memo
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store

TITLE = "Searching"


class Findings(Protocol):
    """What the reducer of a search makes: entries that each belong to a query."""

    def __len__(self) -> int: ...

    def renumbered(self, rows: Renumber, columns: Renumber) -> Self: ...

    def with_targets(self, corpus: Rows) -> Self: ...

    def as_parcel(self) -> Parcel:
        """Its array "i" has the queries."""

    @classmethod
    def from_parcel(cls, parcel: Parcel) -> Self: ...

    @classmethod
    def end_to_end(cls, runs: Sequence[Self]) -> Self: ...


Found = TypeVar("Found", bound=Findings)


@dataclass(frozen=True, eq=False)
class ResultBlocks(Generic[Found]):
    """The calls that give the results for consecutive queries."""

    grid: Grid
    queries: Rows
    result: Callable[[Block, Call[Rows]], Call[Found]]
    """It takes a block and its part of `queries`."""
    work: Callable[[Block], float]

    def both(self, block: Block) -> tuple[Call[Found], Call[Rows]]:
        queries = self.queries[block.span].deferred()
        return self.result(block, queries), queries

    def with_work(self) -> Iterator[tuple[Block, float]]:
        return ((block, self.work(block)) for block in self.grid)

    def gather(self, runner: Runner, title: str = TITLE, check: Callable | None = None) -> Found:
        found = fill(Gathered(check), self.with_work, lambda b: self.both(b)[0], runner, title)
        return type(found[0]).end_to_end(found)


@dataclass(frozen=True, eq=False)
class Searcher(ABC, Generic[Found]):
    evaluator: Evaluator
    runner: Runner
    queries: Rows
    corpus: Rows
    schedule: Search
    reducer: Reducer[Any, Found]
    most_entries: int
    """Of results, in one task."""
    scratch: Scratch
    memo: Memo | None
    """What earlier searches of an index have made of its corpus."""

    @property
    def sizes(self) -> Sizes:
        return self.evaluator.sizes

    @property
    def rows_that_fit(self) -> int:
        """Queries whose results fit in a task, if that follows from their number."""
        return max(1, self.most_entries // (self.reducer.entries_per_row or 1))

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

    @abstractmethod
    def block_rows(self) -> int:
        """The most queries in a block of the result."""

    @abstractmethod
    def sampled_cuts(self) -> list[slice]:
        """Blocks whose results fit in a task, where only a sample can tell."""

    @abstractmethod
    def blocks(self, grid: Grid, is_lazy: bool, store: Store | None = None) -> ResultBlocks[Found]:
        """For a lazy result, or else for one that is computed now and perhaps stored."""

    @abstractmethod
    def each_part(self, take: Callable[[Found], None]) -> None:
        """Hand over the results for some queries at a time, in any order, and keep none."""

    @abstractmethod
    def in_memory(self) -> Found:
        """All results, in order."""
