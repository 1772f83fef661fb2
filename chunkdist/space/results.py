"""`Result`: work that is then gathered, handed to dask or stored, as the call asked."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.containers.lining_up import hashes_of
from chunkdist.containers.table import BlockTables
from chunkdist.engine.sinks import StoredTable, fill
from chunkdist.engine.work import OfBlock, OfRows, Part, Work
from chunkdist.kernels.kernel import Definition
from chunkdist.kernels.settings import Settings
from chunkdist.rows.included import Included
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.rows.shuffle import Bucket, Piece, Shuffle, packs
from chunkdist.rows.source import Contents
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, same, shared
from chunkdist.space.checkpoints import Checkpoints
from chunkdist.space.inputs import Input
from chunkdist.space.tables import Columns, EdgeTable, RowTable
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store

Form = RowTable | EdgeTable
FEW_RECORDS = 2**18  # These are joined in less time than threads take to start.


@dataclass(frozen=True, eq=False)
class Output:
    """Where the results of a call go: to `store`, to dask, or else into memory."""

    data: Input
    """The input whose rows they belong to, and whose kind of container they take."""
    metric: Definition
    settings: Settings
    sizes: Sizes
    runner: Runner
    scratch: Scratch
    store: Store | None
    is_lazy: bool
    included: Included | None
    """The corpus's columns that go beside each edge."""

    def stored(self) -> Any:
        """The finished result in `store`, opened lazily."""
        assert self.store is not None
        stored = self.store.result()
        if "j" in getattr(stored, "columns", ["j"]):  # It has no entry for each row.
            return stored
        return self.data.table.stored_rows(stored)

    def hashes(self) -> list[Call[np.ndarray]]:
        """The hashes by which a dask DataFrame's rows are recognised when it is computed again."""
        rows = self.data.source_rows
        return rows.calls(hashes_of, self.sizes) if len(rows) else []

    def grid(self, most_rows: int) -> Grid:
        """Blocks of ``chunks=`` rows, or else of at most `most_rows` and within partitions."""
        rows, requested = self.data.rows, self.sizes.requested_rows
        shape = (len(rows),) if self.store else self.data.table.samples.known_shape
        if requested or len(shape) != 1 or not shape[0]:
            return Grid.regular(shape, requested or most_rows)
        return Grid.of_spans(rows.cuts(most_rows))


@dataclass(frozen=True, eq=False)
class Result:
    """Work with its destination. Nothing is computed until a method says what becomes of it."""

    work: Work
    output: Output
    name: str = ""
    """Says what is computed, so that a stopped job's next run can take up its finished parts."""
    targets: Rows | None = None
    """For a search, the labels of the corpus."""
    has_p_values: bool = False

    # For a further round

    def gather(self, last_step: Callable[[Records], Records] = same) -> Records:
        """All of the records, in memory and in order, after a step that may take some at a time."""
        work, count = self.work, 0
        found: dict[object, Records] = {}

        def keep(key: object, records: Records) -> None:
            nonlocal count
            work.require_room(count := count + len(records))
            found[key] = records

        if (whole := work.in_place()) is not None:
            return last_step(whole)
        if not work.goes_by_blocks or self.output.store:
            self.each(lambda page: keep(len(found), page))
            return last_step(Records.join([work.nothing(), *found.values()]).in_order())
        calls, like = work.calls(grid := work.grid()), work.nothing()
        runner = self.output.runner
        can_share = not runner.budget.is_remote and calls[1:] and like.labels is None
        if can_share and (entries := work.entries_per_row):
            sizes = [len(block.rows) * entries for block in grid]
            return self._side_by_side(calls, sizes, last_step, like)
        runner.run_all(calls, keep, work.title)
        if not can_share or count < FEW_RECORDS:
            return last_step(Records.join([found[call] for call in calls]))
        sizes = [len(found[call]) for call in calls]
        return self._side_by_side(
            [Call(partial(found.pop, call)) for call in calls], sizes, last_step, like
        )

    def _side_by_side(
        self,
        calls: list[Call[Records]],
        sizes: list[int],
        last_step: Callable[[Records], Records],
        like: Records,
    ) -> Records:
        """The records of blocks, each at most of its size, which threads copy into place."""
        *starts, size = accumulate(sizes, initial=0)
        arrays = last_step(like).arrays.items()
        whole = Records({name: np.empty((size, *own.shape[1:]), own.dtype) for name, own in arrays})

        def put(start: int, records: Records) -> slice:
            span = slice(start, start + len(records))
            for name, array in last_step(records).arrays.items():
                whole[name][span] = array
            return span

        filled: list[slice] = []
        puts = [Call(put, start, call) for start, call in zip(starts, calls)]
        self.output.runner.run_all(puts, lambda _, span: filled.append(span), self.work.title)
        if sum(span.stop - span.start for span in filled) == size:
            return whole
        return Records.join([whole.take(span) for span in sorted(filled, key=attrgetter("start"))])

    def each(self, take: Callable[[Records], None]) -> None:
        """Hand the records over a part at a time, in any order, and keep none of them."""
        if (whole := self.work.in_place()) is not None:
            take(whole)
            return
        work, runner, parts, count = self.work, self.output.runner, self.work.parts(), 0

        def receive(call: Call, pages: list[Records]) -> None:
            nonlocal count
            for page in pages:
                count += len(page)
                take(page)

        if self.output.store:
            shuffle = self._shuffle(Grid.of_starts([], len(work.queries)))
            calls = [
                Call(_read_each, shuffle, pack, work=1)
                for pack in packs(self._dealt(parts, shuffle), shuffle.most)
            ]
            runner.run_all(calls, receive, "Reading")
        else:
            runner.run_all([part.call(list) for part in parts], receive, work.title)
        work.report(count)

    # For the user

    def per_row(
        self, blanks: Mapping[str, Any], derive: Callable[[Columns], Columns] | None = None
    ) -> Any:
        """A column or a table with an entry for each row, in the kind of the input.

        `blanks` names the arrays to use, with the value for a row that has no result.
        """
        output, table = self.output, self.output.data.table
        form = RowTable(blanks, derive, output.store is not None)
        if output.store:
            labels = self.work.queries.label_type
            self._store(form, with_index=not labels or labels.empty.nlevels == 1)
            return output.stored()
        tables = self._tables(form)
        if tables.is_lazy and table.needs_lining_up:
            tables = replace(tables, hashes=output.hashes(), of_partition=self._of_partition(form))
        names = list(tables.like.columns)
        return table.scores(tables) if names[1:] else table.column(tables, names[0])

    def edges(
        self, is_ranked: bool = False, dress: Callable[[BlockTables], Any] = BlockTables.frame
    ) -> Any:
        """An edge table; or unless it is stored, what `dress` makes of that."""
        metric, settings = self.output.metric, self.output.settings
        assert self.targets is not None, "Search with_details."
        if (included := self.output.included) and (self.output.store or self.output.is_lazy):
            included = included.without_objects()
        table = EdgeTable(
            value_name=metric.value_name,
            dtype=settings.dtype,
            is_ranked=is_ranked,
            features=settings.size,
            p_values=metric.family.p_values if self.has_p_values else None,
            targets=self.targets,
            included=included,
            is_stored=self.output.store is not None,
        )
        if not self.output.store:
            return dress(self._tables(table))
        self._store(table, with_index=False)
        return self.output.stored()

    # Blocks

    def _tables(self, form: Form) -> BlockTables:
        queries = self.work.queries
        if not self.output.is_lazy:
            whole = Grid(tuple((length,) for length in self.output.data.table.samples.known_shape))
            table = form.make(self.gather(partial(form.begun, queries)), queries)
            return BlockTables(whole, [table], like=table)
        grid, table_of = self._blocks(form)
        empty = form.make(self.work.nothing(), queries[:0])
        return BlockTables(grid, [*map(table_of, grid)], empty)

    def _store(self, form: Form, with_index: bool) -> None:
        work, runner, store = self.work, self.output.runner, self.output.store
        assert store is not None
        size = 4 * len(work.queries) * (work.entries_per_row or 0) if work.goes_by_blocks else 0
        grid, table_of = self._blocks(form)
        store.begin({"block_rows": grid.chunks[0]}, [], size)
        is_computed = not self._goes_by_blocks
        blocks = [(b, len(b.rows) if is_computed else work.work_in(b)) for b in grid]
        title = "Writing" if is_computed else work.title
        fill(StoredTable(store, runner, with_index), blocks.copy, table_of, runner, title)

    @property
    def _goes_by_blocks(self) -> bool:
        """A stored result of unknown size is computed first, and cut into blocks that fit after."""
        return self.work.goes_by_blocks and bool(self.work.entries_per_row or self.output.is_lazy)

    def _blocks(self, form: Form) -> tuple[Grid, Callable[[Block], Call[pd.DataFrame]]]:
        """The blocks of a lazy or stored result. Those of a stored job's earlier run prevail."""
        work, output, queries = self.work, self.output, self.work.queries
        planned = output.store and output.store.plan.get("block_rows")
        grid = Grid((tuple(planned),)) if planned else None
        if not grid and (work.entries_per_row or output.sizes.requested_rows or not len(queries)):
            grid = output.grid(work.block_rows())
        if not self._goes_by_blocks:
            grid, of_block = self._computed_now(grid)
            queries = queries.only_labels()
        else:
            if not grid:
                within_partitions = queries.cuts(len(queries))
                starts = (cut.start for cut in [*work.lazy_cuts(), *within_partitions])
                grid = Grid.of_starts(starts, len(queries))
            of_block = work.blocks(grid, output.is_lazy)
        handle = shared(form)

        def table_of(block: Block) -> Call[pd.DataFrame]:
            rows = queries[block.span].deferred()
            return Call(_make_table, handle, of_block(block, rows), rows)

        return grid, table_of

    def _computed_now(self, grid: Grid | None) -> tuple[Grid, OfBlock]:
        """Run all parts, and deal their results into the blocks; or into ones that just fit."""
        work, output, parts = self.work, self.output, self.work.parts()
        shuffle = self._shuffle(output.grid(work.block_rows()))
        if grid and output.store:  # Only a repair finds some of its blocks there, and no parts.
            missing = [b.rows for b in grid if StoredTable.lacks(output.store, b)]
            starts, stops = [r.start for r in missing], [r.stop for r in missing]
            parts = [
                p
                for p in parts
                if bisect_left(starts, p.rows.stop) > bisect_right(stops, p.rows.start)
            ]
        pieces = self._dealt(parts, shuffle)
        work.report(sum(map(len, pieces)))
        if grid:
            shuffle = shuffle._replace(borders=np.union1d(shuffle.borders, grid.borders))
        buckets = shuffle.buckets(pieces, output.runner, splits_large=not grid)
        if not grid:
            starts = [pack[0].keys.start for pack in packs(buckets, shuffle.most)]
            grid = Grid.of_starts(starts[1:], len(work.queries))
        firsts, handle, empty = (
            [each.keys.start for each in buckets],
            shared(shuffle),
            work.nothing(),
        )

        def of_block(block: Block, rows: Call[Rows]) -> Call[Records]:
            own = buckets[
                bisect_left(firsts, block.rows.start) : bisect_left(firsts, block.rows.stop)
            ]
            return Call(_read_in_order, handle, own, empty, work=len(block.rows))

        return grid, of_block

    def _shuffle(self, grid: Grid) -> Shuffle:
        work, scratch = self.work, self.output.scratch
        label_bytes = work.queries.label_bytes + (self.targets.label_bytes if self.targets else 0)
        names = self.targets.label_names if self.targets else []
        scratch.create()
        return Shuffle(
            "i", grid.borders, self.output.sizes.sorted_edges(label_bytes), scratch, names
        )

    def _dealt(self, parts: list[Part], shuffle: Shuffle) -> list[Piece]:
        output, title = self.output, self.work.title
        if output.store:
            return Checkpoints(output.store, self.name, shuffle).run(parts, output.runner, title)
        fit = output.sizes.budget.max_gather_bytes // output.sizes.edge_bytes(0)
        deal = shared(partial(shuffle.deal, to_hold=min(fit, shuffle.most) // max(len(parts), 1)))
        return list(
            chain.from_iterable(output.runner.run([part.call(deal) for part in parts], title))
        )

    # For lining up with a dask DataFrame

    def _of_partition(self, form: RowTable) -> Callable[[Contents], Columns] | None:
        data = self.output.data
        function = self.work.of_any_rows() if data.rows.is_streamed and not data.keys else None
        return function and partial(_columns_of, form, function, data.rows.dtype, data.kept)


def _make_table(form: Form, found: Records, rows: Rows) -> pd.DataFrame:
    return form.make(found, rows)


def _read_each(shuffle: Shuffle, pieces: list[Piece]) -> list[Records]:
    return [shuffle.read([piece]) for piece in pieces]


def _read_in_order(shuffle: Shuffle, buckets: list[Bucket], empty: Records) -> Records:
    pieces = [piece for bucket in buckets for piece in bucket.pieces]
    return shuffle.read(pieces).in_order() if pieces else empty


def _columns_of(
    form: RowTable, function: OfRows, dtype: np.dtype, kept: np.ndarray | None, contents: Contents
) -> Columns:
    keys = {role: Rows.of(words, words.dtype) for role, words in (contents.keys or {}).items()}
    rows = Rows.of(contents.values, dtype).with_keys(keys)
    return form.columns(
        function(rows if kept is None else rows.only_features(kept)), rows.positions
    )
