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

from chunkdist.cli.readers import header
from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.header import Row
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.text import MAX_LINE

SAMPLE_LINES = 200
MAX_COLUMNS = 100_000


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
            return re.sub(" +$", "", line) if self.delimiter == " " and line[-2:] == " \n" else line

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
            # fastText ends each line with a space.
            if count := self._tidy_rows(
                text := text.replace(" \n", "\n") if self.has_words else text
            ):
                lines, self.line = range(self.line, self.line + count), self.line + count
                yield TextBlock(text, self.path, lines, self.names, self.delimiter, self.is_quoted)
            else:
                self._unread.extend(io.StringIO(text))
                yield self._tidied([*self._split_unread()])

    def _tidy_rows(self, text: str) -> int:
        """The number of rows, if Arrow would read them as they are; otherwise 0."""
        if self.delimiter == " " and (
            text[0] == " " or any(s in text for s in ("  ", " \n", "\n "))
        ):
            return 0
        if self.is_quoted and '"' in text:
            ends = rf"{re.escape(self.delimiter)}\n"
            text = re.sub(rf'"(?<![^{ends}]")[^"\n]*(?:""[^"\n]*)*"(?=[{ends}])', "", text)
            if '"' in text:
                return 0
        lines = text.split("\n")[:-1]
        are_even = {*map(str.count, lines, repeat(self.delimiter))} == {len(self.names) - 1}
        are_filled = all(map(str.strip, lines, repeat(f" \t\xa0{self.delimiter}")))
        return len(lines) if are_even and are_filled else 0

    def _tidied(self, rows: list[Row]) -> TextBlock:
        """The rows without blank ones, padding, or empty cells beyond the header's."""
        width, lines, text = len(self.names), [], io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\n")
        for row in rows:
            if row.is_blank:
                if row.text.strip(" \n"):
                    warnings.warn(
                        f"{self.path}: skipped rows whose cells are all empty.", stacklevel=1
                    )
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
            writer.writerow(row.cells[:width])
            lines.append(row.line)
        return TextBlock(
            text.getvalue(), self.path, lines, self.names, self.delimiter, is_quoted=True
        )

    def _refuse_swallowed_rows(self, row: Row) -> None:
        """Two stray quotes look like a cell of several lines, each of which is a whole row."""
        counts = {line.count(self.delimiter) for line in row.text.split("\n") if line}
        has_both = any("\n" in cell and self.delimiter in cell for cell in row.cells)
        if counts == {len(self.names) - 1} and has_both:
            raise ValueError(
                f"{self.path}, line {row.line}: a quoted cell runs over lines that look like "
                "rows. Pass --no-quotes if they are rows, or --quotes if it is one cell."
            )
