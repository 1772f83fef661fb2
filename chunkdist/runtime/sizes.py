"""The one place that decides how large blocks, batches, tiles and panels are."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from dask.utils import format_bytes

from chunkdist.runtime.budget import Budget

TILE = 384  # Rows on each side of a tile; a multiple of every register tile.
LARGEST_TILE = 1024
PANEL = 8192  # Longer rows are summed a panel of features at a time.
MATRIX_BLOCK = 4096  # Rows on each side of a matrix's block, at most.
CACHE_CELLS = 2**18  # Values that a linear pass works on at a time.
CELL_BYTES = 48  # For a value as read, prepared, centred and packed.
PAIR_BYTES = 256  # For a tile's entry, with the most sums and temporaries of any metric.
EDGE_BYTES = 160  # At the peak, with the candidates for it or the copies that sorting makes.
ROW_RESULT_BYTES = 200  # For one row's results, with the copies made in storing them.
LABEL_COPIES = 3  # Of a label in a result: as picked, in the table, and as it is stored.
SEARCH_TASK_WORK = 2**40  # Terms in a search task: some seconds, which a killed job loses.
LEAST_TASK_WORK = 2**28  # Terms that make a task worth its cost, and its waits for Python's lock.
LEAST_QUERIES = 2048  # Fewer would spend much of a task on preparing the corpus.
CORPUS_BATCH_CELLS = 2**22
SPARSE_CORPUS_BATCH = 2**16
PREPARING = 64  # Preparing a row costs about as much as this many pairs.
SORTING_COPIES = 16  # As read, joined, sorted and written, and as much that malloc keeps.
BUCKET_BYTES, FEW_BUCKETS = 2**23, 256
LEAST_SEARCH_BATCH = 512  # With fewer rows, preparing a batch costs more than searching it.
FEW_BLOCKS = 64  # Up to here, the panels of a matrix's long rows are shared out among tasks.


def _divide_up(total: int, size: int) -> int:
    return -(-total // size)


class RowLayout(Enum):
    """The form in which a job's tasks read its rows."""

    DENSE = "whole, with every value"
    SPARSE = "whole, with only the values that they store"
    LONG = "a panel of features at a time"
    BITS = "whole, with 32 truth values in each word"

    @staticmethod
    def of(features: int, *, is_sparse: bool = False, whole_rows: bool = False) -> "RowLayout":
        """The layout for rows this long. `whole_rows` says that they may not be cut."""
        if is_sparse:
            return SPARSE
        return LONG if features > PANEL and not whole_rows else DENSE


DENSE, SPARSE, LONG, BITS = RowLayout


@dataclass(frozen=True)
class Sizes:
    """Sizes for rows of `features` values, such that a task stays within its share of memory."""

    budget: Budget
    features: int
    """The length of a row; for sparse rows, only the values that it stores; for bits, its words."""
    layout: RowLayout = DENSE
    requested_rows: int | None = None
    """The user's ``chunks=``."""

    def require_whole_rows_to_fit(self, name: str) -> None:
        size, threads = 2 * CELL_BYTES * self.features, self.budget.threads
        if self.layout is not LONG and self.features > PANEL and size > self.budget.task_bytes:
            raise MemoryError(
                f"{name} needs whole vectors in memory, and two of {self.features:,} values take "
                f"{format_bytes(size)} on each of {threads} threads. Raise memory= above "
                f"{format_bytes(size * threads)}, or use a metric such as 'pearson'."
            )

    @property
    def covariance_bytes(self) -> int:
        return CELL_BYTES * self.features**2

    @property
    def holds_covariance(self) -> bool:
        return self.covariance_bytes <= self.budget.task_bytes

    # Inside a task

    @cached_property
    def tile(self) -> int:
        """Rows on each side of a tile."""
        affordable = max(16, math.isqrt(self.budget.task_bytes // PAIR_BYTES))
        if self.layout is LONG:
            return min(affordable, MATRIX_BLOCK // 2)
        return min(affordable, TILE, self._rows_in_a_quarter)

    @property
    def large_tile(self) -> int:
        """The tile of a matrix, where a large one leaves Python less of the time."""
        affordable = min(self.batch, math.isqrt(self.budget.task_bytes // PAIR_BYTES))
        return max(self.tile, min(LARGEST_TILE, affordable // 64 * 64))

    @property
    def search_tile(self) -> int:
        """The tile of a search, whose scores are read again, and so have to stay in cache."""
        return min(self.large_tile, 2 * TILE) if self.layout is DENSE else self.tile

    @property
    def group_tile(self) -> int:
        """The tile where pairs lie along the diagonal, and a large one would be mostly waste."""
        return min(self.tile, TILE // 2)

    @cached_property
    def batch(self) -> int:
        """Rows that are read and prepared at once: a whole number of tiles."""
        return self.tile * (
            1 if self.layout is LONG else max(1, self._rows_in_a_quarter // self.tile)
        )

    @property
    def cached_batch(self) -> int:
        """The same, for rows that are used once, and so had better stay in cache."""
        rows = self.tile if self.layout is LONG else _divide_up(CACHE_CELLS, self.features)
        return min(self.batch, rows)

    @property
    def passing_batch(self) -> int:
        """The same, for rows that each meet few others, where a batch costs little but Python."""
        return min(self.batch, 4 * self.cached_batch)

    @property
    def _rows_in_a_quarter(self) -> int:
        return max(1, self.budget.task_bytes // 4 // (CELL_BYTES * self.features + 64))

    @property
    def listed_pairs(self) -> int:
        """The most pairs in a tile that lists them."""
        return max(256, min(self.budget.task_bytes // 4 // PAIR_BYTES, 2**18))

    def panel(self, rows: int) -> int:
        """Features read at once, for this many rows."""
        if self.layout is not LONG:
            return self.features
        rows = max(rows, 2)
        # Panels of few rows are wider, since each costs some Python. A power of two would make
        # the rows compete for the same places in the cache.
        wanted = 1000 * max(12, 4 * CACHE_CELLS // rows // 1000)
        return max(64, min(wanted, self.budget.task_bytes // 2 // (CELL_BYTES * rows)))

    # Blocks

    def even(self, rows: int, most: int, least: int = 0, per_thread: int = 2) -> int:
        """A size of at most `most` that splits `rows` evenly; down to `least`, for every thread."""
        blocks, slots = _divide_up(rows, most), self.budget.slots
        if least:  # As many for each thread, or some would idle through the last turn.
            turns = max(_divide_up(blocks, slots), min(per_thread, rows // (least * slots)))
            blocks = max(blocks, min(turns * slots, rows // least))
        return max(1, _divide_up(rows, max(blocks, 1)))

    def linear_block(self, length: int, across: int, is_streamed: bool, pairs: int = 0) -> int:
        """The block of a pass that reads each value once, along `length` rows or features."""
        least = max(1, 2**22 // (across + 4 + min(pairs // PREPARING, 2 * across)))
        most = max(1, 2**26 // max(across, 1))
        return most if is_streamed else self.even(length, most, least, 1 if pairs else 2)

    def row_results_block(self, rows: int, label_bytes: int, is_streamed: bool) -> int:
        """The rows in a block of a result that has one entry a row."""
        if self.requested_rows or self.layout is LONG:
            return self.requested_rows or self.tile
        affordable = self.budget.task_bytes // 2 // (ROW_RESULT_BYTES + LABEL_COPIES * label_bytes)
        return max(1, min(self.linear_block(rows, self.features, is_streamed), affordable))

    def sorted_block(self, rows: int | None, row_bytes: int) -> int:
        """The rows of a task that sorts: all that it can hold, or its share of so many `rows`."""
        most = max(1, self.budget.task_bytes // SORTING_COPIES // row_bytes)
        return most if rows is None else self.even(rows, most, max(1, 2**22 // row_bytes))

    def bucket(self, rows: int, row_bytes: int) -> int:
        """Rows to aim for in a bucket: few enough for the cache, while buckets stay few."""
        most = min(self.sorted_block(None, row_bytes) // 2, self.batch)
        return max(1, min(most, max(BUCKET_BYTES // row_bytes, rows // FEW_BUCKETS)))

    def labels_block(self, label_bytes: int) -> int:
        """The labels in a block that is staged or stored."""
        affordable = max(2**20, self.budget.task_bytes // 4) // (LABEL_COPIES * max(label_bytes, 8))
        return max(1, min(affordable, 2**18))

    @cached_property
    def matrix_side(self) -> int:
        """Rows on each side of a matrix's square block."""
        if self.layout is LONG:
            return self.tile
        return max(16, min(MATRIX_BLOCK, math.isqrt(self.budget.task_bytes // 64)))

    def matrix_blocks(self, rows: int, columns: int) -> tuple[int, int]:
        """The shape of a matrix's blocks: square, unless one side is short."""
        side = self.matrix_side
        if self.requested_rows:
            return self.requested_rows, self.requested_rows
        if self.layout is LONG:
            return self.even(rows, side), self.even(columns, side)
        short, long = sorted((rows, columns))
        across = self.even(short, side)
        along = across if short == long else self.even(long, side**2 // across, 8 * TILE)
        return (across, along) if rows < columns else (along, across)

    def condensed_block(self, rows: int) -> int:
        """A block that is copied into place at once; from the cache, unless it has to be sent."""
        is_small = not self.budget.is_remote and rows <= 16 * self.large_tile
        most = min(self.matrix_side, self.large_tile if is_small else MATRIX_BLOCK)
        return self.requested_rows or self.even(rows, most, 2 * TILE)

    def streamed_matrix_block(self, short_side: int, longest_partition: int) -> int:
        """Rows of a streamed input, against all of the other in one block."""
        return max(1, min(self.matrix_side**2 // short_side, self.batch, longest_partition))

    def shared_tile(self, rows: int, is_triangle: bool) -> int:
        """The tile of threads that fill one matrix: large if it is, small for few, long rows."""
        size, threads, largest = self.tile, self.budget.threads, self.large_tile
        # Each thread gets as many rows of tiles. Half of a tile on the diagonal is waste.
        turns = max(8 if is_triangle else 5, _divide_up(rows, threads * largest))
        if (evenly := _divide_up(rows, threads * turns)) > size:
            return min(_divide_up(evenly, 32) * 32, largest)
        while size % 64 == 0 and rows < 3 * self.budget.threads * size:
            if size * self.features <= 2**15:
                break
            size //= 2
        return size

    def tile_shape(self, rows: int, columns: int, tile: int) -> tuple[int, int]:
        """A matrix's tile. Where one side is short, a longer one keeps Python's share small."""
        short = max(1, min(rows, columns))
        along = max(tile, min(tile * tile // short, self.passing_batch))
        if self.layout is LONG or max(rows, columns) <= tile:
            return tile, tile
        return (along, tile) if rows > columns else (tile, along)

    def in_whole_steps(self, rows: int, step: int) -> int:
        """The rows of one of several tasks for each thread, as a multiple of `step`."""
        return step * max(1, rows // step // (8 * self.budget.threads))

    def edge_bytes(self, label_bytes: int) -> int:
        return EDGE_BYTES + LABEL_COPIES * label_bytes

    def block_edges(self, label_bytes: int) -> int:
        """How many edges one task may hold."""
        return max(1, self.budget.task_bytes // 4 // self.edge_bytes(label_bytes))

    def sorted_edges(self, label_bytes: int) -> int:
        """How many edges one task may deal into buckets, or put in order."""
        return max(1, self.block_edges(label_bytes) // 2)

    def query_block(self, queries: int, corpus: int, most: int, is_triangle: bool) -> int:
        """The queries in a block, if results leave room for `most` queries in a task."""
        if is_triangle:  # Early blocks have more work than late ones, which many blocks even out.
            most = min(most, max(queries // (6 * self.budget.slots), LEAST_QUERIES))
        least = LEAST_QUERIES * (8 if self.budget.is_remote else 1)  # Each block reads the corpus.
        for_time = max(SEARCH_TASK_WORK // self._search_work(1, corpus), least)
        size = self.even(queries, max(1, min(self.batch, most, for_time)), LEAST_QUERIES)
        return self.requested_rows or size

    def cached_queries(self, queries: int, corpus: int, entries: int) -> int:
        """The queries in a block whose results stay in cache, and which gives all threads work."""
        most = max(16 * CACHE_CELLS // (self.features + 8 * entries + 16), LEAST_QUERIES)
        least = max(LEAST_TASK_WORK // self._search_work(1, corpus + 250 * entries), 64)
        return self.even(queries, most, min(least, most), per_thread=1)

    def corpus_block(self, queries: int, query_blocks: int, corpus: int, is_coded: bool) -> int:
        """The rows of the corpus in a task: fewer than all if threads would idle, or tasks last.

        One that `is_coded` lies ready as bytes, so that a query is often over before threads start.
        """
        work = self._search_work(queries // query_blocks + (0 if is_coded else PREPARING), corpus)
        worth_a_task = work // LEAST_TASK_WORK
        for_threads = min(_divide_up(self.budget.slots, query_blocks), worth_a_task)
        return _divide_up(corpus, max(for_threads, work // SEARCH_TASK_WORK, 1))

    def _search_work(self, queries: int, corpus: int) -> int:
        return max(1, queries * corpus * (self.features + 16))

    def corpus_batch(self, corpus: int, queries: int = 0) -> int:
        """The batch of a corpus: long enough to tighten cutoffs, and short enough to share out."""
        if (
            self.layout is SPARSE
        ):  # Each query walks each batch anew, with sums that should stay in cache.
            return min(self.batch, self.even(corpus, SPARSE_CORPUS_BATCH))
        # Each batch lists k candidates anew, so threads share the preparing only for few queries.
        least = LEAST_QUERIES if queries < 2 * LEAST_QUERIES else 0
        most = max(CORPUS_BATCH_CELLS // self.features, 4 * LEAST_QUERIES)
        rows = self.even(corpus, most, least, per_thread=1)
        return min(self.batch, _divide_up(rows, self.tile) * self.tile)

    def with_threads_for_a_search(self) -> "Sizes":
        """The sizes with fewer threads, if so many would leave each too short a batch."""
        if self.budget.is_remote or self.layout is LONG:
            return self
        affordable = self.budget.memory // (4 * CELL_BYTES * self.features * LEAST_SEARCH_BATCH)
        threads = min(self.budget.threads, max(affordable, 2))
        return replace(self, budget=replace(self.budget, threads=threads))

    def needs_cells(self, queries: int, corpus: int) -> bool:
        """Whether a tree for each batch of the corpus would leave too many for a query to visit."""
        return corpus > 2 * self.batch and queries > self.batch // 2

    def index_batch(self, corpus: int, is_tree: bool) -> int:
        """The batch of a corpus that stays prepared, and that threads share for a few queries."""
        if is_tree or self.layout is LONG:
            return corpus if is_tree else self.batch
        if self.layout is SPARSE:
            return self.corpus_batch(corpus)
        # Every batch costs each query some Python, so they are few. While one is prepared, it may
        # take a task's whole share of memory.
        least = _divide_up(2 * CORPUS_BATCH_CELLS, self._search_work(1, 1))
        rows = self.even(corpus, 4 * self.batch, least, per_thread=1)
        return _divide_up(rows, self.tile) * self.tile

    @property
    def prepared_rows(self) -> int:
        """How many rows a process's threads can keep prepared between them."""
        return self.batch * self.budget.threads

    def self_search_batch(self, rows: int) -> int:
        """The batch of threads that share a search, in which batches meet in pairs."""
        threads = min(self.budget.threads, rows // (4 * self.tile))
        count = 2 * max(threads, _divide_up(rows, 2 * self.batch)) if rows > self.tile else 1
        return _divide_up(rows, count)
