"""One text file as column names and blocks of rows."""

import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice

from fsspec import AbstractFileSystem

from chunkdist.cli.readers import header
from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.text import read_text, whole_rows

SAMPLE_LINES = 200
TOTAL = re.compile(r"(grand )?(totals?|sum)(\s|:|$)", re.IGNORECASE)


class TextTable:
    """One pass over one file."""

    def __init__(self, fs: AbstractFileSystem, path: str, options: ReadOptions, size: int) -> None:
        self.path = path
        self.options = options
        self.line = (options.skip_rows or 0) + 1
        pieces = read_text(fs, path, options, size)
        first = next(pieces, "")
        sample = [*islice(filter(str.strip, first.split("\n")), SAMPLE_LINES)]
        if not sample:
            raise ValueError(f"{path} is empty.")
        if "\0" in sample[0]:
            raise ValueError(f"{path} has NUL bytes in its header. Try --encoding utf-16-le.")
        self.delimiter = options.delimiter or header.find_delimiter(sample)
        may_be_vectors = self.delimiter == " " and not options.header
        self.declared = header.declared_vectors(sample) if may_be_vectors else None
        self.has_words = may_be_vectors and bool(self.declared or header.are_vectors(sample))
        self.is_quoted = not self.has_words if options.quotes is None else options.quotes
        pieces = chain([first], pieces)
        if self.is_quoted:
            pieces = whole_rows(pieces, self.delimiter, lambda n: f"{path}, line {self.line + n}")
        self._pieces = chain([self._take_header(next(pieces))], pieces)

    def _take_header(self, text: str) -> str:
        """Set `names`, and return the text below them."""
        lines = text.split("\n")
        rows = header.split(lines[: 10 * SAMPLE_LINES], self.delimiter, self.is_quoted)
        filled = [n for n, row in enumerate(rows) if any(row)][:SAMPLE_LINES]
        rows = [rows[n] for n in filled]
        if not rows:
            raise ValueError(f"{self.path} is empty.")
        if self.has_words or self.options.header is False:
            start = filled[0] + 1 if self.declared else 0
            width = (
                len(rows[bool(self.declared)]) if self.has_words else max(map(header.reach, rows))
            )
            self.names = [f"column{n + 1}" for n in range(width)]
            if self.options.header is None:
                self.names[0] = ""
                message = f"{self.path}: read as word vectors. If it has a header, pass --header."
                warnings.warn(message, stacklevel=1)
        else:
            sample = [lines[n] for n in filled]
            at, self.names = header.find_header(
                sample, rows, self.delimiter, self.path, self.options
            )
            start = filled[at] + 1
            if at:
                message = f"{self.path}: skipped the lines above line {self.line + filled[at]}."
                warnings.warn(message, stacklevel=1)
        if len(self.names) > header.MAX_COLUMNS:
            raise ValueError(
                f"{self.path}: {len(self.names):,} columns are over the limit of "
                f"{header.MAX_COLUMNS:,} for CSV. Use Zarr or .npy."
            )
        self.line += sum(1 + line.count("\r") for line in lines[:start])
        return "\n".join(lines[start:])

    def blocks(self) -> Iterator[TextBlock]:
        last, lines = None, 0
        for text in self._pieces:
            block = TextBlock(
                text, self.path, self.line, self.names, self.delimiter, self.is_quoted
            )
            self.line += block.lines
            lines += block.lines
            if self.options.quotes is None:
                block.refuse_swallowed_rows()
            if not block.is_blank:
                yield (last := block)
        if self.declared and lines < self.declared:
            message = f"{self.path} has {lines:,} of the {self.declared:,} rows that it declares."
            warnings.warn(message, stacklevel=1)
        if last and not (self.has_words or self.options.keep_total):
            line, text = last.filled_lines[-1]
            (cells,) = header.split([text], self.delimiter, self.is_quoted)
            if TOTAL.match(cells[0]):
                raise ValueError(
                    f"{self.path}, line {line}: the last row, {cells[0]!r}, looks like a total. "
                    "Delete it, or pass --keep-total if it is data."
                )
