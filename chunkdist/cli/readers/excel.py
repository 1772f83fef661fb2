"""One sheet of a workbook as CSV text, in which the table is found as in any such text."""

import warnings
from datetime import datetime, time
from typing import Any

import pandas as pd

from chunkdist.cli.readers.files import Files, reading
from chunkdist.extras import require


def sheet_as_text(files: Files, path: str) -> str:
    """The rows of the chosen sheet, with tabs between cells and without empty columns."""
    openpyxl = require("openpyxl", "excel")
    fs, source = files.seekable(path)
    # openpyxl warns of the styles and extensions that it could not write back.
    with reading(path), fs.open(source) as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs store wrong ones, which would cut rows off.
        rows = [[*map(_cell, row)] for row in _chosen(book.worksheets, files.options.sheet).values]
    cells = pd.DataFrame(rows[files.options.skip_rows :], dtype=object).dropna(axis=1, how="all")
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _chosen(sheets: list[Any], name: str | None) -> Any:
    """The sheet of that name, or else the only one that is visible and has values."""
    filled = [each for each in sheets if any({*row} - {None} for row in each.values)]
    found = [s for s in filled if (s.title == name if name else s.sheet_state == "visible")]
    if len(found) != 1:
        raise ValueError(f"--sheet must name one of its sheets, {[s.title for s in filled]}.")
    return found[0]


def _cell(value: Any) -> Any:
    is_a_day = isinstance(value, datetime) and value.time() == time()
    return value.date() if is_a_day else value
