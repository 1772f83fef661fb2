"""A search on copies of the rows in another order, in which each query's partners lie together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from chunkdist.engine.searches.base import Searcher
from chunkdist.engine.work import Part
from chunkdist.rows.arranging import Arranged
from chunkdist.rows.records import Records
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.rows.staging import sendable
from chunkdist.runtime.grid import Grid, spans
from chunkdist.runtime.tasks import shared
from chunkdist.storage.scratch import Scratch

SORTED_BACK_COPIES = 4  # Of a block's results: as read, joined and sorted, and what malloc keeps.
Copy = TypeVar("Copy", bound=Arranged)


class Finder(ABC):
    """The sorted corpus, and where each query's partners are in it. Tasks get it whole."""

    @abstractmethod
    def find(self, queries: Rows) -> Iterator[Records]:
        """The finished results of some sorted queries, by the first positions of both sides."""


class Plan(NamedTuple):
    """The sorted queries, and how much work they are."""

    queries: Rows
    name: str
    """Says which order they are in."""
    starts: list[int]
    """The first rows of blocks that should not be joined."""
    at: np.ndarray
    pairs_so_far: np.ndarray
    """The most pairs of the queries before each of `at`."""


@dataclass(frozen=True, eq=False)
class Rearranged(Searcher):
    """A task searches for some of the sorted queries, whose first positions may be anywhere."""

    goes_by_blocks = False

    @abstractmethod
    def plan(self) -> Plan:
        """Sort the rows, unless an earlier search has."""

    @abstractmethod
    def finder(self) -> Finder: ...

    def prepare(self) -> Plan:
        return self.plan()

    def sorted_copy(
        self, order: Hashable, sort: Callable[[Rows, Scratch], Copy], of_corpus: bool
    ) -> Copy:
        """The corpus or the queries in this order. Rounds share the copy, but not their keys."""
        rows = self.corpus if of_corpus else self.queries.with_labels(None)
        if not of_corpus and self.reuse in ("corpus", "index"):
            return sort(rows, self.round_scratch)
        lasting = {role: own for role, own in rows.keys.items() if role not in self.round_keys}
        key = order, of_corpus, bool(rows.label_partitions)
        copy = self.cache.get(key, partial(sort, replace(rows, keys=lasting), self.scratch))
        if lasting.keys() == rows.keys.keys() or not len(copy.rows):
            return copy
        firsts = copy.rows.keys[POSITION].read()[:, 0]
        keys = {
            role: sendable(rows.keys[role].read()[firsts], self.round_scratch, self.runner.budget)
            for role in rows.keys.keys() - lasting.keys()
        }
        return replace(copy, rows=copy.rows.with_keys(keys))

    def block_rows(self) -> int:
        most = max(1, self.rows_that_fit // SORTED_BACK_COPIES)
        return self.sizes.requested_rows or self.sizes.even(len(self.queries), most)

    def parts(self) -> list[Part]:
        plan, finder, parts = self.plan(), self.finder(), []
        handle = shared(finder)
        for block in Grid.of_starts(plan.starts, len(plan.queries)):
            for cut in spans(block.rows.stop, self.rows_that_fit, block.rows.start):
                before, after = np.interp([cut.start, cut.stop], plan.at, plan.pairs_so_far)
                name, work = f"{plan.name} {cut}", after - before + cut.stop - cut.start
                arguments = handle, plan.queries[cut]
                parts.append(Part(name, self.queries.positions, work, type(finder).find, arguments))
        return parts
