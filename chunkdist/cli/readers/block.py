"""Rows of text as an Arrow table. Every row must fit the header: none is dropped or padded."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chunkdist.cli.readers.text import QUOTED, count_lines


@dataclass
class TextBlock:
    """Consecutive rows of one file, as text."""

    text: str
    """One row on each line, as `whole_rows` gives them."""
    path: str
    first_line: int
    names: list[str]
    delimiter: str
    is_quoted: bool

    @cached_property
    def lines(self) -> int:
        return count_lines(self.text)

    @cached_property
    def _blank(self) -> str:
        """The pattern of a line without any value."""
        empty_cell = '|" *"' if self.is_quoted else ""
        return rf"(?>[^\S\n]|{re.escape(self.delimiter)}{empty_cell})*"

    @property
    def is_blank(self) -> bool:
        return not re.search(rf"(?m)^(?!{self._blank}$)", self.text)

    @cached_property
    def filled_lines(self) -> list[tuple[int, str]]:
        """Each row's line number and text."""
        rows, blank = self.text.split("\n"), re.compile(self._blank)
        numbers = accumulate((1 + row.count("\r") for row in rows), initial=self.first_line)
        return [(number, row) for number, row in zip(numbers, rows) if not blank.fullmatch(row)]

    def most_bytes(self, columns: int) -> int:
        """The most that so many of its columns take, as text or as numbers."""
        return max(len(self.text), 8 * self.lines * columns)

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.filled_lines[row][0]}"

    def refuse_swallowed_rows(self) -> None:
        """Two stray quotes look like a cell of several lines, each of which is a whole row."""
        for number, row in self.filled_lines if "\r" in self.text else ():
            counts = {line.count(self.delimiter) for line in row.split("\r") if line}
            if counts == {len(self.names) - 1} and any(
                "\r" in cell and self.delimiter in cell for cell in re.findall(QUOTED, row)
            ):
                raise ValueError(
                    f"{self.path}, line {number}: a quoted cell runs over lines that look like "
                    "rows. Pass --no-quotes if they are rows, or --quotes if it is one cell."
                )

    @cached_property
    def _tidy_text(self) -> str:
        """The text without blank rows, or spaces that Arrow would take for a cell or its start."""
        text, mark = self.text, re.escape(self.delimiter)
        if re.match(rf"{self._blank}\n", text) or re.search(rf"\n{self._blank}\n", text):
            if re.search(rf"(?m)^(?=.*[\S\t]){self._blank}$", text):
                warnings.warn(f"{self.path}: skipped rows whose cells are all empty.", stacklevel=1)
            text = "".join(row + "\n" for _, row in self.filled_lines)
        if self.delimiter == " ":
            text = text.replace(" \n", "\n")
            has_padding = "  " in text or "\n " in text or text[0] == " "
        else:
            has_padding = self.is_quoted and '"' in text and ' "' in text
        if has_padding:
            padded_cell = rf"([\n{mark}]) *({QUOTED if self.is_quoted else ''})?"
            text = pc.replace_substring_regex("\n" + text, padded_cell, r"\1\2").as_py()[1:]
        return text

    def table(
        self, types: Mapping[int, pa.DataType], decimal: str = ".", gaps: Sequence[str] = ()
    ) -> pa.Table:
        """The columns at these positions. ArrowInvalid means that a cell is not of its type."""
        uneven: dict[str, int] = {}

        def note(row: pa.csv.InvalidRow) -> str:
            uneven[row.text] = row.actual_columns
            return "skip"

        def parse(text: str, on_uneven: Callable[..., str] | None = None) -> pa.Table:
            content = text.encode()
            return pa.csv.read_csv(
                pa.BufferReader(content),
                pa.csv.ReadOptions(
                    use_threads=False,  # Each block has a thread of its own.
                    block_size=len(content) + 1,
                    column_names=[str(n) for n in range(len(self.names))],
                ),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self.is_quoted and '"',
                    newlines_in_values=True,
                    invalid_row_handler=on_uneven,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    include_columns=[str(n) for n in types],
                    column_types={str(n): kind for n, kind in types.items()},
                    null_values=gaps,
                    decimal_point=decimal,
                ),
            )

        table = parse(self._tidy_text, note)
        if not uneven:
            return table
        rows = enumerate(self._tidy_text.split("\n"))
        return parse("\n".join(self._cut(n, r, uneven[r]) if r in uneven else r for n, r in rows))

    def _cut(self, number: int, row: str, cells: int) -> str:
        """A row without the empty cells by which it is longer than the header."""
        width = len(self.names)
        kept, *surplus = row.rsplit(self.delimiter, max(cells - width, 0))
        if cells < width or any(cell.strip() not in ("", '""') for cell in surplus):
            raise ValueError(
                f"{self.where(number)}: {cells} cells, starting {row[:40]!r}, under a header of "
                f"{width}, starting {self.names[0][:40]!r}. Correct the line; or pass --delimiter "
                f"if it is not {self.delimiter!r}, or --skip-rows if that is not the header."
            )
        return kept
