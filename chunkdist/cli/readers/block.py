"""Rows of text as an Arrow table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv


class TextBlock(NamedTuple):
    """Consecutive rows of one file, each with a cell for every name."""

    text: str
    path: str
    lines: Sequence[int]
    """Where each row starts in the file."""
    names: list[str]
    delimiter: str
    is_quoted: bool

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def table(
        self, types: Mapping[int, pa.DataType], decimal: str = ".", gaps: Sequence[str] = ()
    ) -> pa.Table:
        """The columns at these positions. ArrowInvalid means that a cell is not of its type."""
        content = self.text.encode()
        return pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(
                use_threads=False,  # Each block has a thread of its own.
                block_size=len(content) + 1,
                column_names=[str(n) for n in range(len(self.names))],
            ),
            pa.csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.is_quoted and '"', newlines_in_values=True
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                include_columns=[str(n) for n in types],
                column_types={str(n): kind for n, kind in types.items()},
                null_values=gaps,
                decimal_point=decimal,
            ),
        )
