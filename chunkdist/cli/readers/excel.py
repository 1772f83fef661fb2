"""One sheet of a workbook as CSV text, in which the table is found as in any such text."""

import warnings
from datetime import datetime, time
from itertools import zip_longest
from typing import IO, Any

import pandas as pd

from chunkdist.cli.readers.files import Files, reading
from chunkdist.extras import require


def sheet_as_text(files: Files, path: str) -> str:
    """The chosen sheet with tabs between its cells, and without empty columns or footnotes."""
    fs, source = files.seekable(path)
    # openpyxl warns of the styles and extensions that it could not write back.
    with reading(path), fs.open(source) as file, warnings.catch_warnings(action="ignore"):
        sheet = _sheet(file, files.options.sheet, results=False)
        rows = [*sheet.rows]
        if formulas := {cell.coordinate for row in rows for cell in row if cell.data_type == "f"}:
            rows = [*_sheet(file, sheet.title, results=True).rows]
        values = [[_value(cell, formulas, files.options.decimal) for cell in row] for row in rows]
    cells = pd.DataFrame(dict(enumerate(zip_longest(*values))), dtype=object)
    cells = _without_notes(cells, path)[files.options.skip_rows :].dropna(axis=1, how="all")
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _without_notes(cells: pd.DataFrame, path: str) -> pd.DataFrame:
    """The rows without a few lone cells at the end, if an empty row sets those apart."""
    filled = cells.notna().sum(axis=1)
    wide = filled.index[filled > 1]
    end = max(wide, default=-1) + 1
    if not 0 < filled[end:].sum() < len(wide) or filled[end]:
        return cells
    warnings.warn(f"{path}: skipped the notes below line {end}.", stacklevel=1)
    return cells[:end]


def _sheet(file: IO[bytes], name: str | None, results: bool) -> Any:
    """The sheet of that name, or else the only one that is visible and has values."""
    book = require("openpyxl", "excel").load_workbook(file, read_only=True, data_only=results)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs store wrong ones, which would cut rows off.
    filled = [each for each in book.worksheets if any({*row} - {None} for row in each.values)]
    found = [s for s in filled if (s.title == name if name else s.sheet_state == "visible")]
    if len(found) != 1:
        raise ValueError(f"choose with --sheet among its sheets, {[s.title for s in filled]}.")
    return found[0]


def _value(cell: Any, formulas: set[str], decimal: str | None) -> Any:
    if cell.value is None and cell.data_type == "n" and getattr(cell, "coordinate", "") in formulas:
        raise ValueError(f"the formula in {cell.coordinate} has no result. Save it from Excel.")
    if isinstance(cell.value, float):  # The option is for numbers that were typed as text.
        return repr(cell.value).replace(".", decimal or ".")
    is_a_day = isinstance(cell.value, datetime) and cell.value.time() == time()
    return cell.value.date() if is_a_day else cell.value
