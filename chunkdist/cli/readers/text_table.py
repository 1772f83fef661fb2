"""One text file as column names and blocks of rows. No row is padded, or dropped in silence.

Arrow is fast, but takes only tidy rows, and lets a stray quote swallow those after it. So the
first piece of a file, and any that is untidy, goes through Python's csv module first.
"""

import csv
import io
import re
import warnings
from collections import deque
from collections.abc import Iterator
from itertools import islice, repeat

import pyarrow.compute as pc

from chunkdist.cli.readers import header
from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.header import Row
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.text import MAX_LINE

SAMPLE_LINES = 200
MAX_COLUMNS = 100_000
BLANK_ROWS = "skipped rows whose cells are all empty."


class TextTable:
    """One pass over one file."""

    def __init__(self, pieces: Iterator[str], path: str, options: ReadOptions) -> None:
        self.path, self.options, self._pieces = path, options, pieces
        self.line = (options.skip_rows or 0) + 1
        self._unread = deque(io.StringIO(next(pieces, "")))
        sample = [line[:-1] for line in islice(filter(str.strip, self._unread), SAMPLE_LINES)]
        if not sample:
            raise ValueError(f"{path} is empty.")
        self.delimiter = options.delimiter or header.find_delimiter(sample, path)
        may_be_vectors = self.delimiter == " " and not options.header
        self.declared = header.declared_vectors(sample) if may_be_vectors else None
        self.has_words = may_be_vectors and bool(self.declared or header.are_vectors(sample))
        self.is_quoted = not self.has_words if options.quotes is None else options.quotes
        self._first_rows = self._below_the_header([*self._split_unread()])
        if len(self.names) > MAX_COLUMNS:
            raise ValueError(
                f"{path}: {len(self.names):,} columns are over the limit of {MAX_COLUMNS:,} for "
                "CSV. Use Zarr or .npy."
            )

    def _split_unread(self) -> Iterator[Row]:
        """The rows that start in the unread lines. The last may run on into the next piece."""
        taken: list[str] = []

        def next_line() -> str:
            self._unread = self._unread or deque(io.StringIO(next(self._pieces, "")))
            taken.append(line := self._unread.popleft() if self._unread else "")
            is_padded = self.delimiter == " " and line.endswith(" \n")
            return line.rstrip(" \n") + "\n" if is_padded else line

        csv.field_size_limit(MAX_LINE)
        quote, stop = '"' if self.is_quoted else None, self.line + len(self._unread)
        lines = iter(next_line, "")
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=quote, skipinitialspace=True, strict=True
        )
        while self.line < stop:
            try:
                cells = next(reader)
            except csv.Error as error:
                raise ValueError(
                    f"{self.path}, line {self.line}: a quoted cell does not end properly. Correct "
                    "the quotes; or pass --no-quotes if they are ordinary characters, or "
                    f"--delimiter if it is not {self.delimiter!r}."
                ) from error
            yield Row(self.line, "".join(taken), cells)
            self.line += len(taken)
            taken.clear()

    def _below_the_header(self, rows: list[Row]) -> list[Row]:
        """Set `names`, and return the rows below them."""
        filled = [*islice((row for row in rows if not row.is_blank), SAMPLE_LINES)]
        if not filled:
            raise ValueError(f"{self.path} is empty.")
        if not self.has_words and self.options.header is not False:
            at, self.names = header.find_header(filled, self.delimiter, self.path, self.options)
            if at:
                message = f"{self.path}: skipped the lines above line {filled[at].line}."
                warnings.warn(message, stacklevel=1)
            return rows[rows.index(filled[at]) + 1 :]
        start = filled[bool(self.declared)]
        width = len(start.cells) if self.has_words else max(header.reach(r.cells) for r in filled)
        self.names = [f"column{n + 1}" for n in range(width)]
        if self.options.header is None:
            self.names[0] = ""
            message = f"{self.path}: read as word vectors. If it has a header, pass --header."
            warnings.warn(message, stacklevel=1)
        return rows[rows.index(start) :]

    def blocks(self) -> Iterator[TextBlock]:
        last, rows = None, 0
        for block in self._all_blocks():
            if block.lines:
                rows += len(block.lines)
                yield (last := block)
        if self.declared and rows < self.declared:
            message = f"{self.path} has {rows:,} of the {self.declared:,} rows that it declares."
            warnings.warn(message, stacklevel=1)
        if last and not (self.has_words or self.options.keep_total):
            first_cell = last.table({0: "string"})[0][-1].as_py().strip()
            if re.match(r"(?i)(grand )?(totals?|sum)(\s|:|$)", first_cell):
                raise ValueError(
                    f"{last.where(-1)}: the last row, {first_cell!r}, looks like a total. Delete "
                    "it, or pass --keep-total if it is data."
                )

    def _all_blocks(self) -> Iterator[TextBlock]:
        yield self._tidied(self._first_rows)
        while text := "".join(self._unread) or next(self._pieces, ""):
            self._unread.clear()
            separated = f"{self.delimiter}\n"  # Spreadsheets and fastText may end each line so.
            block = self._as_it_is(text) or self._as_it_is(text.replace(separated, "\n"))
            if not block:
                self._unread.extend(io.StringIO(text))
            yield block or self._tidied([*self._split_unread()])

    def _as_it_is(self, text: str) -> TextBlock | None:
        """The block, if each line is a filled row with the right number of cells."""
        delimiter, mark = self.delimiter, re.escape(self.delimiter)
        if delimiter == " " and (text[0] == " " or any(s in text for s in ("  ", " \n", "\n "))):
            return None
        lines = unquoted = text.split("\n")[:-1]
        if self.is_quoted and '"' in text:
            plain_rows = rf'^(({header.QUOTED}|[^"{mark}\n]*)[{mark}\n])*$'
            if not pc.match_substring_regex(text, plain_rows).as_py():
                return None
            unquoted = "".join(text.split('"')[::2]).split("\n")[:-1]
        are_even = {*map(str.count, unquoted, repeat(delimiter))} == {len(self.names) - 1}
        if not (are_even and all(map(str.strip, lines, repeat(f' \t\xa0"{delimiter}')))):
            return None
        numbers, self.line = range(self.line, self.line + len(lines)), self.line + len(lines)
        return TextBlock(text, self.path, numbers, self.names, delimiter, self.is_quoted)

    def _tidied(self, rows: list[Row]) -> TextBlock:
        """The rows without blank ones, padding, or empty cells beyond the header's."""
        width, lines, text = len(self.names), [], io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\n")
        for row in rows:
            if row.is_blank:
                if row.text.strip(" \n"):
                    warnings.warn(f"{self.path}: {BLANK_ROWS}", stacklevel=1)
                continue
            if len(row.cells) < width or "".join(row.cells[width:]).strip():
                raise ValueError(
                    f"{self.path}, line {row.line}: {len(row.cells)} cells, starting "
                    f"{row.text[:-1][:40]!r}, under a header of {width}, starting "
                    f"{self.names[0][:40]!r}. Correct the line; or pass --delimiter if it is not "
                    f"{self.delimiter!r}, or --skip-rows if that is not the header."
                )
            if self.options.quotes is None and "\n" in row.text[:-1]:
                self._refuse_swallowed_rows(row)
            if '"' in row.text:
                writer.writerow(row.cells[:width])
            else:  # This is several times as fast.
                text.write(self.delimiter.join(row.cells[:width]) + "\n")
            lines.append(row.line)
        content = text.getvalue()
        return TextBlock(content, self.path, lines, self.names, self.delimiter, is_quoted=True)

    def _refuse_swallowed_rows(self, row: Row) -> None:
        """Two stray quotes look like a cell of several lines, each of which is a whole row."""
        counts = {line.count(self.delimiter) for line in row.text.split("\n") if line}
        has_both = any("\n" in cell and self.delimiter in cell for cell in row.cells)
        if counts == {len(self.names) - 1} and has_both:
            raise ValueError(
                f"{self.path}, line {row.line}: a quoted cell runs over lines that look like "
                "rows. Pass --no-quotes if they are rows, or --quotes if it is one cell."
            )
