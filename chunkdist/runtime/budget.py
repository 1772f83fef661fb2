"""How much memory a job has, and the block sizes that follow from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from typing import Any

import dask
import dask.base
import dask.local
import dask.system
import psutil
from dask.utils import format_bytes, parse_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT

STRIP = 384  # Rows on each side of a cache tile; a multiple of every register tile.
PANEL = 8192  # Longer rows are summed a panel of features at a time.
SIDE = 4096  # Rows on each side of a task's block, at most.
CACHE_CELLS = 2**18  # Values that a linear pass works on at a time.
CELL_BYTES = 48  # For a value as read, prepared, centred and packed.
PAIR_BYTES = 256  # For a cache tile's entry, with the most sums and temporaries of any metric.
GRAPH_BYTES = 4_000_000  # Data that may travel inside a cluster's graph.


def active_client() -> Client | None:
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def free_memory() -> int:
    """Bytes that this process may still take, within a container's limit."""
    return min(psutil.virtual_memory().available, MEMORY_LIMIT - psutil.Process().memory_info().rss)


def require_memory(size: int, what: str, remedy: str) -> None:
    if size > 2**24 and size > (free := free_memory()):
        raise MemoryError(
            f"{what} would take {format_bytes(size)}, and {format_bytes(free)} is free. {remedy}"
        )


@dataclass(frozen=True)
class Budget:
    """The memory and threads of each process that works on a job."""

    memory: int
    threads: int
    processes: int = 1
    cluster: bool = False

    @classmethod
    def of(cls, memory: Any, in_process: bool) -> "Budget":
        if memory is not None:
            memory = _bytes(memory)
        client = None if in_process else active_client()
        if client is None:
            serial = (
                dask.config.get("scheduler", None)
                and dask.base.get_scheduler() is dask.local.get_sync
            )
            threads = 1 if serial else dask.config.get("num_workers", None) or dask.system.CPU_COUNT
            return cls(memory or MEMORY_LIMIT // 4, threads)
        workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
        threads = max((worker["nthreads"] for worker in workers), default=1)
        limit = min((worker["memory_limit"] or MEMORY_LIMIT for worker in workers), default=2**32)
        return cls(memory or limit // 3, threads, max(len(workers), 1), cluster=True)

    @property
    def task(self) -> int:
        return self.memory // self.threads

    @property
    def slots(self) -> int:
        """Tasks that run at once."""
        return self.threads * self.processes

    @property
    def kept(self) -> int:
        """An input up to this size may stay in memory for the whole job."""
        return self.memory // 8

    @property
    def gathered(self) -> int:
        """An input up to this size may be brought to the calling process."""
        return min(self.kept, GRAPH_BYTES) if self.cluster else self.kept


def _bytes(memory: Any) -> int:
    try:
        size = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size < 1024:
        raise ValueError(f"memory={memory!r} is not a usable size. Give one such as '2GB'.")
    return size


@dataclass(frozen=True)
class Plan:
    """Block sizes for rows of `features` values, such that a task stays within its share."""

    budget: Budget
    features: int
    whole_rows: bool

    def check(self, name: str) -> None:
        size, threads = 2 * CELL_BYTES * self.features, self.budget.threads
        if self.whole_rows and self.features > PANEL and size > self.budget.task:
            raise MemoryError(
                f"{name} needs whole vectors in memory, and two of {self.features:,} values take "
                f"{format_bytes(size)} on each of {threads} threads. Raise memory= above "
                f"{format_bytes(size * threads)}, or use a metric such as 'pearson'."
            )

    @property
    def holds_covariance(self) -> bool:
        return CELL_BYTES * self.features**2 <= self.budget.task

    @cached_property
    def wide(self) -> bool:
        """Whether rows are read a panel of features at a time."""
        return self.features > PANEL and not self.whole_rows

    @cached_property
    def strip(self) -> int:
        """Rows on each side of a tile that is computed in one piece."""
        affordable = max(16, math.isqrt(self.budget.task // PAIR_BYTES))
        return min(affordable, SIDE // 2) if self.wide else min(affordable, STRIP, self._rows_in(4))

    @cached_property
    def batch(self) -> int:
        """Rows prepared at once: a whole number of strips."""
        return self.strip if self.wide else max(1, self._rows_in(4) // self.strip) * self.strip

    def _rows_in(self, parts: int) -> int:
        return max(1, self.budget.task // parts // (CELL_BYTES * self.features + 64))

    def panel(self, rows: int) -> int:
        """Features read at once, for this many rows."""
        if not self.wide:
            return self.features
        return max(64, min(PANEL, self.budget.task // 2 // (CELL_BYTES * max(rows, 1))))

    @cached_property
    def side(self) -> int:
        """Rows on each side of a task's square block."""
        return self.strip if self.wide else max(16, min(SIDE, math.isqrt(self.budget.task // 64)))

    def even(self, rows: int, most: int, least: int = 0) -> int:
        """A block size of at most `most` that splits `rows` evenly, and busies every thread."""
        blocks = -(-rows // most)
        if least:
            blocks = max(blocks, min(2 * self.budget.slots, rows // least))
        return -(-rows // max(blocks, 1))

    def blocks(self, rows: int, columns: int) -> tuple[int, int]:
        """The shape of a matrix's blocks: square, unless one side is short."""
        if self.wide:
            return self.even(rows, self.side), self.even(columns, self.side)
        short, long = sorted((rows, columns))
        across = self.even(short, self.side)
        along = across if short == long else self.even(long, self.side**2 // across, 8 * STRIP)
        return (across, along) if rows < columns else (along, across)


def spans(length: int, step: int, start: int = 0) -> list[slice]:
    return [slice(at, min(at + step, length)) for at in range(start, length, step)]


@dataclass(frozen=True)
class Grid:
    """Samples laid out along some dimensions, cut into blocks of consecutive rows."""

    chunks: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: tuple[int, ...], rows: int) -> "Grid":
        chunks = []
        for length in reversed(shape):
            chunks.append(tuple(span.stop - span.start for span in spans(length, max(rows, 1))))
            rows //= length
        return cls(tuple(reversed(chunks)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(sizes[0] for sizes in self.chunks)

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks))

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], slice, tuple[int, ...]]]:
        """Each block's index, rows and shape."""
        indices = product(*(range(len(sizes)) for sizes in self.chunks))
        shapes = list(product(*self.chunks))
        for index, shape, stop in zip(indices, shapes, accumulate(map(math.prod, shapes))):
            yield index, slice(stop - math.prod(shape), stop), shape
