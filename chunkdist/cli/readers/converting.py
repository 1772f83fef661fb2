"""A block of CSV text as an Arrow table of typed columns."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.cells import TEXT_GAPS, Cells, as_dates, as_lists, as_typed, end_to_end
from chunkdist.cli.readers.survey import CellCounts, Schema
from chunkdist.containers.integers import EXACT, distinct_floats_of_objects

# What pandas writes for a table whose index has no name.
UNNAMED_INDEX = pa.Schema.from_pandas(pd.DataFrame(index=pd.Index([], dtype="string")))


def convert(
    block: TextBlock, places: dict[str, int], schema: Schema, survey: CellCounts
) -> tuple[pa.Table, CellCounts]:
    """The block under a schema that may yet prove wrong, and the survey that will tell."""
    marks, numeric = survey.options.na_values, schema.of_kind("number")
    types = {place: pa.string() for place in places.values()}
    # Beside semicolons, 1.234 is in doubt until some cell shows what the point is.
    parsed = numeric if schema.is_decimal_shown or block.delimiter != ";" else []
    try:
        floats = {places[name]: pa.float64() for name in parsed}
        table = block.table(types | floats, schema.decimal, [*TEXT_GAPS, *marks])
    except pa.ArrowInvalid:  # Only now does each number's text need a look.
        table, parsed = block.table(types), []
    columns, rows = dict(zip(places, table.columns)), table.num_rows

    unsurveyed = {*parsed, *schema.of_kind("label")}
    names = [name for name in places if name not in unsurveyed]
    at = {name: n for n, name in enumerate(names)}
    cells = Cells([columns[name] for name in names], rows, marks)
    found = survey.of_block(block, names, cells)
    if parsed:
        numbers = np.asarray(end_to_end([columns[name] for name in parsed], pa.float64()))
        numbers = numbers.reshape(len(parsed), rows)
        found.count_numbers(parsed, rows - np.isnan(numbers).sum(axis=1), schema.decimal)
    else:
        numbers = cells.numbers([at[name] for name in numeric], schema.decimal)
    if marks:  # -999 also stands for -999.0.
        numeric_gaps = pd.to_numeric([mark.replace(",", ".") for mark in marks], errors="coerce")
        numbers = np.where(np.isin(numbers, numeric_gaps), np.nan, numbers)
    if survey.options.exact_integers and (np.abs(numbers) >= EXACT).any():
        texts = block.table({places[name]: pa.string() for name in numeric}).columns
        numbers = np.array([_distinct(*both) for both in zip(texts, numbers)])

    arrays = dict(zip(numeric, numbers))
    for name, kind in schema.kinds.items():
        if kind in ("label", "text"):
            gaps = {*TEXT_GAPS, *marks} - ({"NA"} if name in schema.keeps_na else set())
            # As a label, NA is also Namibia.
            arrays[name] = as_typed(columns[name], gaps if kind == "text" else ())
        elif kind not in ("number", "skip"):
            arrays[name] = _typed(cells.having(kind, at[name]), kind, name, block)
    table = pa.table({n or UNNAMED_INDEX.names[0]: arrays[n] for n in places if n in arrays})
    return table.replace_schema_metadata(UNNAMED_INDEX.metadata if "" in places else None), found


def _distinct(text: pa.ChunkedArray, floats: np.ndarray) -> np.ndarray:
    """The floats of a column, with integers that no float holds kept distinct."""
    objects = floats.astype(object)
    for row in np.flatnonzero(np.abs(floats) >= EXACT).tolist():
        cell = text[row].as_py().strip().replace("−", "-")
        if re.fullmatch(r"[-+]?\d+|[-+]?\d{1,3}(\D\d{3}){2,}", cell):
            objects[row] = int(re.sub(r"[^-\d]", "", cell))
    return distinct_floats_of_objects(objects, floats)


def _typed(text: pa.Array, kind: str, name: str, block: TextBlock) -> pa.Array:
    if kind in ("integer", "boolean"):
        return text.cast(pa.int64() if kind == "integer" else pa.bool_())
    if kind == "list":
        if (row := pc.index(pc.match_substring(text, "..."), value=True).as_py()) >= 0:
            raise ValueError(
                f"{block.where(row)}: column {name!r} has a list that was cut short with '...' "
                "when it was saved. Save it again with array.tolist(), or as Parquet."
            )
        return as_lists(text)
    dates = as_dates(text.to_pandas())
    for row in np.flatnonzero(dates.isna() & np.asarray(text.is_valid())).tolist():
        raise ValueError(
            f"{block.where(row)}: column {name!r} has {text[row].as_py()!r}, which is not a date "
            "in the calendar. Correct it, or pass --text if the column is text."
        )
    return pa.array(dates)
