"""CSV files as a dask DataFrame."""

import unicodedata
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from fsspec import AbstractFileSystem

from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.folders import folder_columns
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.parts import Part, convert, joined, runs_of
from chunkdist.cli.readers.survey import CellCounts, Schema
from chunkdist.cli.readers.text_table import TextTable
from chunkdist.runtime.budget import Budget, memory_bytes
from chunkdist.runtime.cluster import active_client
from chunkdist.runtime.collections import lazy_frame
from chunkdist.runtime.progress import progress_bar
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.checksums import checksum
from chunkdist.storage.location import Location
from chunkdist.storage.lock import LockedFolder
from chunkdist.storage.scratch import Scratch, temporary_folder

BLOCK_CHARACTERS = 2**22
CHARACTER_BYTES = 48  # At the peak of a block of one-digit cells that each need a look.
COLUMN_BYTES = 15_000  # Arrow's own cost for each column of a block, however short.
PARTITION_BYTES = 2**24
SENT_BYTES = 2**24  # This much may travel in a cluster's graph, and so needs no shared folder.


def read_csv(
    fs: AbstractFileSystem, paths: list[str], options: ReadOptions, cleanup: ExitStack
) -> Any:
    """Read the text now: no column's type is known until its last cell has been seen."""
    reader = Reader(fs, paths, options, cleanup)
    block, places = next(reader.blocks())
    folders = folder_columns(paths, options, places)
    for name in [*options.named, *(options.text or ())]:
        # As in the library, a second input may do without the label; and a key may be for it alone.
        is_optional = name in options.keys or (name == options.label and options.role != "input")
        if name not in places and name not in folders and not is_optional:
            shown = ", ".join(repr(known[:40]) for known in block.names[:20])
            raise ValueError(
                f"{block.path} has no column {name!r}. Its header starts {shown}; if that is not "
                "the header, pass --skip-rows."
            )
    survey = CellCounts([*places], options)
    guess = survey.guess(block, places)
    while True:  # Once, unless later rows prove the guess wrong.
        parts = reader.parts(guess, survey)
        survey.refuse_misfits(schema := survey.schema())
        if schema == guess:
            break
        guess = schema
        parts.clear()
    survey.warn_of_doubts(schema)
    common = shared(schema), shared(folders)
    runs = runs_of(parts, min(PARTITION_BYTES, reader.budget.task_bytes // 16))
    calls = [Call(joined, *common, *run) for run in runs]
    return lazy_frame(calls, parts[0].frame(schema, folders).iloc[:0].copy())


def bytes_to_hold(budget: Budget) -> int:
    """How much of the input stays in memory. The rest is staged."""
    resident = budget.max_resident_bytes
    return min(resident, SENT_BYTES) if active_client() else resident


class Reader:
    """One pass over the files of one input."""

    def __init__(
        self, fs: AbstractFileSystem, paths: list[str], options: ReadOptions, cleanup: ExitStack
    ) -> None:
        self.fs, self.paths, self.options, self.cleanup = fs, paths, options, cleanup
        memory = None if options.memory is None else memory_bytes(options.memory)
        self.budget = Budget.of_this_process(memory).with_threads_that_fit()

    def blocks(self) -> Iterator[tuple[TextBlock, dict[str, int]]]:
        """Each with the position of every column to read."""
        size = min(BLOCK_CHARACTERS, max(self.budget.task_bytes // CHARACTER_BYTES, 2**16))
        first, has_rows = None, False
        for path in self.paths:
            table = TextTable(self.fs, path, self.options, size)
            places = _places(table, self.options)
            first = places if first is None else first
            if differing := places.keys() ^ first.keys():
                names = f"{self.paths[0]} and {path}"
                raise ValueError(f"Only one of {names} has column {min(differing)!r}.")
            for block in table.blocks():
                has_rows = True
                yield block, {name: places[name] for name in first}
        if not has_rows:
            raise ValueError(f"{self.paths[0]} has a header but no rows.")

    def parts(self, schema: Schema, survey: CellCounts) -> list[Part]:
        """Convert blocks on every core, while this thread reads the next."""
        done: list[Part] = []
        running: deque[Future[tuple[Part, CellCounts]]] = deque()
        room = bytes_to_hold(self.budget)
        affordable = self.budget.memory // (COLUMN_BYTES * max(len(schema.kinds), 1))
        threads = max(1, min(self.budget.threads, affordable))

        def task(
            block: TextBlock, places: dict[str, int], scratch: Scratch | None
        ) -> tuple[Part, CellCounts]:
            part, found = convert(block, places, schema, survey)
            return part.staged(scratch) if scratch else part, found

        def finish_oldest() -> None:
            part, found = running.popleft().result()
            survey.add(found)
            done.append(part)
            if bar is not None:
                bar.update(part.numbers.shape[0])

        with ThreadPoolExecutor(threads) as pool, ExitStack() as stack:
            if (bar := progress_bar("CSV", self.options.progress, unit=" rows")) is not None:
                stack.enter_context(bar)
            for block, places in self.blocks():
                room -= block.most_bytes(len(places))
                running.append(pool.submit(task, block, places, self.scratch if room < 0 else None))
                if len(running) > threads:
                    finish_oldest()
            while running:
                finish_oldest()
        return done

    @cached_property
    def scratch(self) -> Scratch:
        options = self.options
        home = temporary_folder(options.scratch, options.storage_options)
        if options.out:
            # A job that was killed outright finds its folder again, and so removes it in the end.
            out = Location.of(options.out, options.storage_options)
            name = f".chunkdist-csv-{checksum(f'{out} {options.role}'.encode())[:16]}"
            home = (home if options.scratch else out.parent) / name
            self.cleanup.callback(LockedFolder(home, out, private=True).remove)
        scratch = Scratch.inside(home)
        self.cleanup.callback(scratch.remove)
        scratch.create()
        scratch.require_shared()
        return scratch


def _places(table: TextTable, options: ReadOptions) -> dict[str, int]:
    """The position of each column to read, under the user's spelling of its name."""
    # pandas and R leave the first name empty when they write row labels.
    names = [name or (f"column{n + 1}" if n else "") for n, name in enumerate(table.names)]
    exact, folded = set(names), [*map(_fold, names)]
    for name in [*options.named, *(options.text or ())]:
        if name not in exact and folded.count(_fold(name)) == 1:
            names[folded.index(_fold(name))] = name
    keep = {"", *options.named, *(options.text or ())} if options.columns else set(names)
    for name, count in Counter(names).items():
        if count > 1 and name in keep:
            raise ValueError(
                f"{table.path} has {count} columns named {name!r}. Rename one; or pass "
                "--no-header or --skip-rows if that line is not the header."
            )
    return {name: n for n, name in enumerate(names) if name in keep}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
