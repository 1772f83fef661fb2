"""CSV files and workbooks as Arrow tables."""

import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.converting import convert
from chunkdist.cli.readers.excel import sheet_as_text
from chunkdist.cli.readers.files import Files
from chunkdist.cli.readers.folders import folder_values, with_values
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.survey import CellCounts, Schema
from chunkdist.cli.readers.text import read_text
from chunkdist.cli.readers.text_table import TextTable
from chunkdist.runtime.budget import Budget

COLUMN_BYTES = 15_000  # Arrow's own cost for each column of a block, however short.
Blocks = Iterator[tuple[TextBlock, dict[str, int]]]
"""Each with the position of every column to read."""


def read_csv(files: Files) -> Any:
    return _read(files, partial(read_text, files))


def read_excel(files: Files) -> Any:
    texts = {path: sheet_as_text(files, path) for path in files.paths}
    options = replace(files.options, delimiter="\t", quotes=True)
    return _read(replace(files, options=options), lambda path: [texts[path]])


def _read(files: Files, pieces_of: Callable[[str], Iterable[str]]) -> Any:
    """Read the text now: no column's type is known until its last cell has been seen."""
    options = files.options
    block, places = next(_blocks(files, pieces_of))
    folders = dict(zip(files.paths, folder_values(files, places)))
    for name in [*options.named, *options.text]:
        # As in the library, a second input may do without the label; and a key may be for it alone.
        is_optional = name in options.keys or (name == options.label and options.role != "input")
        if name not in places and name not in folders[block.path] and not is_optional:
            shown = ", ".join(repr(known[:40]) for known in block.names[:20])
            raise ValueError(
                f"{block.path} has no column {name!r}. Its header starts {shown}; if that is not "
                "the header, pass --skip-rows."
            )
    survey = CellCounts([*places], options)
    # The first block, as plain text, gives a guess.
    survey.add(convert(block, places, Schema(dict.fromkeys(places, "skip")), survey)[1])
    guess, schema = None, survey.schema()
    while schema != guess:  # Once, unless later rows prove the guess wrong.
        guess, parts = schema, None
        survey.count_afresh()
        tables = _converted(_blocks(files, pieces_of), guess, survey, files.spooler.budget)
        parts = files.spooler.spool(with_values(table, folders[path]) for path, table in tables)
        survey.refuse_misfits(schema := survey.schema())
    survey.warn_of_doubts(schema)
    return parts and parts.to_dask()


def _blocks(files: Files, pieces_of: Callable[[str], Iterable[str]]) -> Blocks:
    first, has_rows = None, False
    for path in files.paths:
        table = TextTable(iter(pieces_of(path)), path, files.options)
        places = _places(table, files.options)
        first = places if first is None else first
        files.require_same_columns(first, path, places)
        for block in table.blocks():
            has_rows = True
            yield block, {name: places[name] for name in first}
    if not has_rows:
        raise ValueError(f"{files.paths[0]} has a header but no rows.")


def _converted(
    blocks: Blocks, schema: Schema, survey: CellCounts, budget: Budget
) -> Iterator[tuple[str, pa.Table]]:
    """Each block's file and table. Every core converts, while this thread reads the next block."""
    affordable = budget.memory // (COLUMN_BYTES * max(len(schema.kinds), 1))
    threads = max(1, min(budget.threads, affordable))
    running: deque[tuple[str, Future[tuple[pa.Table, CellCounts]]]] = deque()

    def oldest() -> tuple[str, pa.Table]:
        path, future = running.popleft()
        table, found = future.result()
        survey.add(found)
        return path, table

    with ThreadPoolExecutor(threads) as pool:
        for block, places in blocks:
            running.append((block.path, pool.submit(convert, block, places, schema, survey)))
            if len(running) > threads:
                yield oldest()
        while running:
            yield oldest()


def _places(table: TextTable, options: ReadOptions) -> dict[str, int]:
    """The position of each column to read, under the user's spelling of its name."""
    # pandas and R leave the first name empty when they write row labels.
    names = [name or (f"column{n + 1}" if n else "") for n, name in enumerate(table.names)]
    exact, folded = set(names), [*map(_fold, names)]
    for name in [*options.named, *options.text]:
        if name not in exact and folded.count(_fold(name)) == 1:
            names[folded.index(_fold(name))] = name
    keep = {"", *options.named, *options.text} if options.columns else set(names)
    for name, count in Counter(names).items():
        if count > 1 and name in keep:
            raise ValueError(
                f"{table.path} has {count} columns named {name!r}. Rename one; or pass "
                "--no-header or --skip-rows if that line is not the header."
            )
    return {name: n for n, name in enumerate(names) if name in keep}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
