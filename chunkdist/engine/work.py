"""`Work`: what is to be computed for each of some rows, cut into tasks but not yet run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, Grid, spans
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, shared

T = TypeVar("T")
OfRows = Callable[[Rows], Records]
OfBlock = Callable[[Block, Call[Rows]], Call[Records]]
"""Takes a block and its rows, and gives the call for their results, in order."""


class Part(NamedTuple):
    """One task's share of the work: ``pages(*arguments)`` gives its results, some at a time."""

    name: str
    """Which share it is. A later run that has a part of this name may take over its results."""
    rows: range
    """The rows that its results may belong to."""
    work: float
    pages: Callable[..., Iterable[Records]]
    arguments: tuple[Any, ...]

    def call(self, consume: Callable[[Iterable[Records]], T] | Call) -> Call[T]:
        """``consume(pages)`` in the same task, so that it may take one page at a time."""
        return Call(_hand_over, consume, self.pages, *self.arguments, work=self.work)


def _hand_over(consume: Callable[[Iterable[Records]], T], pages: Callable, *arguments: Any) -> T:
    return consume(pages(*arguments))


class Work(ABC):
    """A computation, as `parts` whose results come in any order; and if it can, as `blocks`."""

    title: str
    """What its progress bar is called."""
    queries: Rows
    """The rows that the results belong to."""

    @abstractmethod
    def nothing(self) -> Records:
        """The result for no rows."""

    @abstractmethod
    def block_rows(self) -> int:
        """The most rows in a block of the result."""

    @property
    def entries_per_row(self) -> int | None:
        """The size of a row's result, counted in edges; None if that depends on the data."""
        return 1

    @property
    def goes_by_blocks(self) -> bool:
        """Whether each block's results can be computed on their own."""
        return True

    def blocks(self, grid: Grid, is_lazy: bool) -> OfBlock:
        raise NotImplementedError

    def work_in(self, block: Block) -> float:
        return len(block.rows)

    def grid(self) -> Grid:
        """Blocks for results that are computed now."""
        if self.queries.is_streamed and len(self.queries):
            return Grid.of_spans(self.queries.cuts(self.block_rows()))
        return Grid.regular((len(self.queries),), self.block_rows())

    def lazy_cuts(self) -> list[slice]:
        """Blocks whose results should fit in a task, though their size depends on the data."""
        return spans(len(self.queries), self.block_rows())

    def calls(self, grid: Grid) -> list[Call[Records]]:
        """A call for each block's results, to be run now."""
        of_block = self.blocks(grid, is_lazy=False)
        return [of_block(block, self.queries[block.span].deferred()) for block in grid]

    def parts(self) -> list[Part]:
        grid = self.grid()
        blocks = zip(grid, self.calls(grid))
        return [Part(str(block.rows), block.rows, 0, _one_page, (call,)) for block, call in blocks]

    def prepare(self) -> object:  # noqa: B027
        """Do now what the tasks would begin with, and could share."""

    def in_place(self) -> Records | None:
        """All results, if this process's threads gain from writing them into one place."""
        return None

    def of_any_rows(self) -> OfRows | None:
        """What gives rows their results, if those follow from their values and keys alone."""
        return None

    def require_room(self, entries: int) -> None:  # noqa: B027
        """Refuse to hold so many results in one process."""

    def report(self, entries: int) -> None:  # noqa: B027
        """Hear how many results all `parts` had."""


def _one_page(records: Records) -> list[Records]:
    return [records]


@dataclass(frozen=True, eq=False)
class BlockByBlock(Work):
    """One result for each row, from a call for each block."""

    title: str
    queries: Rows
    sizes: Sizes
    empty: Records
    of_block: OfBlock
    function: OfRows | None = None

    @classmethod
    def mapping(cls, title: str, rows: Rows, sizes: Sizes, function: OfRows) -> "BlockByBlock":
        of_block = partial(_applied, shared(function))
        return cls(title, rows, sizes, function(rows.no_data()[:0]), of_block, function)

    def nothing(self) -> Records:
        return self.empty

    def block_rows(self) -> int:
        rows = self.queries
        return self.sizes.row_results_block(len(rows), rows.label_bytes, rows.is_streamed)

    def blocks(self, grid: Grid, is_lazy: bool) -> OfBlock:
        return self.of_block

    def of_any_rows(self) -> OfRows | None:
        return self.function


def _applied(function: Call[OfRows], block: Block, rows: Call[Rows]) -> Call[Records]:
    return Call(_compute_rows, function, rows, work=len(block.rows))


def _compute_rows(function: OfRows, rows: Rows) -> Records:
    return function(rows)
