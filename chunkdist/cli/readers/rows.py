"""A CSV file as a header and batches of text cells."""

import csv
import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from statistics import median_low

import clevercsv
from fsspec import AbstractFileSystem

from chunkdist.cli.readers.options import Options
from chunkdist.cli.readers.paths import compression

MAX_LINE = 2**24
MAX_COLUMNS = 100_000
BATCH_CELLS = 2**20
BATCH_CHARACTERS = 2**24
SAMPLE_LINES = 200
TOTAL = re.compile(r"\s*(grand )?(totals?|sum)(\s|:|$)", re.IGNORECASE)


class Rows:
    """One pass over one file. Every row must fit the header: none is dropped or padded."""

    def __init__(self, fs: AbstractFileSystem, path: str, options: Options) -> None:
        self.path, self.options = path, options
        self.characters, self.title_could_be_header = 0, False
        lines = islice(self._lines(fs), options.skip_rows, None)
        sample = []
        for line in lines:
            sample.append(line)
            if len(sample) == SAMPLE_LINES or (len(sample) >= 8 and self.characters > 2**22):
                break
        self.delimiter = options.delimiter or _sniff(sample)
        records = self._records(chain(sample, lines))
        head = list(islice(records, max(len(sample), 1)))
        if not head:
            raise ValueError(f"{path} is empty.")

        reach = [_reach(row) for _, row in head]
        if options.header is False:
            self.names = [f"column{n + 1}" for n in range(max(reach))]
        else:
            # A title does not reach as far to the right as the table under it.
            width = median_low(reach[len(reach) // 2 :]) if options.skip_rows is None else 0
            titles = next(n for n, cells in enumerate(reach) if cells >= width)
            start, row = head[titles]
            self.names = [name.strip() for name in row[: reach[titles]]]
            head = head[titles + 1 :]
            if titles:
                self.title_could_be_header = reach[titles - 1] == reach[titles] - 1 > 1
                warnings.warn(f"{path}: skipped the lines above line {start}.", stacklevel=1)
        if "\0" in "".join(self.names):
            raise ValueError(f"{path} has NUL bytes in its header. Try --encoding utf-16-le.")
        self._rest = chain(head, records)

    def batches(self) -> Iterator[tuple[list[int], list[str]]]:
        """Line numbers, and the cells of those lines end to end."""
        width = len(self.names)
        lines: list[int] = []
        cells: list[str] = []
        row: list[str] = []
        full = BATCH_CHARACTERS
        for line, row in self._rest:
            if len(row) < width or (len(row) > width and _reach(row) > width):
                raise ValueError(
                    f"{self.path}, line {line}: {len(row)} cells, starting {row[0][:40]!r}, under "
                    f"a header of {width}, starting {self.names[0][:40]!r}. Correct the line; "
                    f"or pass --delimiter if it is not {self.delimiter!r}, or --skip-rows if "
                    "that is not the header."
                )
            lines.append(line)
            cells += row[:width]
            if len(cells) >= BATCH_CELLS or self.characters >= full:
                yield lines, cells
                lines, cells, full = [], [], self.characters + BATCH_CHARACTERS
        if row and TOTAL.match(row[0]) and not self.options.keep_total:
            raise ValueError(
                f"{self.path}, line {line}: the last row, {row[0]!r}, looks like a total. "
                "Delete it, or pass --keep-total if it is data."
            )
        if lines:
            yield lines, cells

    def _lines(self, fs: AbstractFileSystem) -> Iterator[str]:
        encoding = self.options.encoding or "utf-8"
        packed = compression(self.path)
        try:
            with fs.open(self.path, "rt", compression=packed, encoding=encoding) as file:
                while line := file.readline(MAX_LINE + 1):
                    if len(line) > MAX_LINE:
                        raise ValueError(f"a line is over the limit of {MAX_LINE:,} characters.")
                    self.characters += len(line)
                    yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {encoding} text ({error}). Pass --encoding: "
                "Excel on Windows writes cp1252, or utf-16 for 'Unicode text'."
            ) from error
        except Exception as error:  # Each decompressor has error types of its own.
            raise ValueError(f"Cannot read {self.path}: {error}") from error

    def _records(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_LINE)
        # Without strict, one stray quote would swallow the rows after it.
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = first = (self.options.skip_rows or 0) + 1
        try:
            for row in reader:
                if len(row) > MAX_COLUMNS:
                    raise ValueError(
                        f"{self.path}, line {line}: {len(row):,} columns are over the limit of "
                        f"{MAX_COLUMNS:,} for CSV. Use Zarr or .npy."
                    )
                if any(map(str.strip, row)):
                    yield line, row
                line = first + reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {line}: a quoted cell does not end properly ({error}). "
                f"Correct the quotes, or pass --delimiter if it is not {self.delimiter!r}."
            ) from error


def _sniff(lines: list[str]) -> str:
    sample = "".join(lines)[: 2**15].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


def _reach(row: list[str]) -> int:
    """How many cells there are up to the last filled one."""
    return next(n for n in range(len(row), 0, -1) if row[n - 1].strip())
