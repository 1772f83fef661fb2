"""A block of CSV text as numbers and typed columns, which any task can read again."""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa

from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.cells import TEXT_GAPS, Cells, as_dates, as_typed, end_to_end
from chunkdist.cli.readers.folders import with_folder_columns
from chunkdist.cli.readers.survey import CellCounts, Schema
from chunkdist.containers.arrow import pandas_types
from chunkdist.containers.integers import EXACT, distinct_floats_of_objects
from chunkdist.rows.staging import StagedValues
from chunkdist.storage.scratch import Scratch, StagedTable


@dataclass(frozen=True)
class Part:
    """A converted block: its numbers and its other columns, in memory or staged."""

    path: str
    most_bytes: int
    numbers: np.ndarray | StagedValues
    others: pd.DataFrame | StagedTable

    def staged(self, scratch: Scratch) -> "Part":
        numbers, others = self.numbers, self.others
        if isinstance(numbers, np.ndarray) and numbers.size:
            numbers = StagedValues.write(numbers, scratch)
        if isinstance(others, pd.DataFrame) and others.size:
            others = scratch.put([pa.Table.from_pandas(others)])[0]
        return replace(self, numbers=numbers, others=others)

    def frame(self, schema: Schema, folders: pd.DataFrame) -> pd.DataFrame:
        rows, columns = self.numbers.shape
        numbers = self.numbers[0:rows, 0:columns]
        frame = pd.DataFrame(numbers, columns=schema.of_kind("number"), copy=False)
        others = self.others
        if isinstance(others, StagedTable):
            others = others.read().to_pandas()
        if len(others.columns):
            order = [name for name, kind in schema.kinds.items() if kind != "skip"]
            frame = pd.concat([frame, others], axis=1)[order]
        frame = with_folder_columns(frame, folders, self.path)
        return frame.set_index("").rename_axis(None) if "" in others else frame


def runs_of(parts: list[Part], size: int) -> list[list[Part]]:
    """Neighbours of about `size` bytes together, since every task has a cost."""
    ends = np.cumsum([part.most_bytes for part in parts]) // size
    return [[part for _, part in run] for _, run in groupby(zip(ends, parts), itemgetter(0))]


def joined(schema: Schema, folders: pd.DataFrame, *parts: Part) -> pd.DataFrame:
    frames = [part.frame(schema, folders) for part in parts]
    return pd.concat(frames, ignore_index="" not in schema.kinds)


def convert(
    block: TextBlock, places: dict[str, int], schema: Schema, survey: CellCounts
) -> tuple[Part, CellCounts]:
    """The block under a schema that may yet prove wrong, and the survey that will tell."""
    marks, numeric = survey.options.na_values or (), schema.of_kind("number")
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

    others = {}
    for name, kind in schema.kinds.items():
        if kind in ("label", "text"):
            text = as_typed(columns[name])  # As a label, NA is also Namibia.
            gaps = {*TEXT_GAPS, *marks} - ({"NA"} if name in schema.keeps_na else set())
            others[name] = text if kind == "label" else text.mask(text.isin(gaps))
        elif kind not in ("number", "skip"):
            others[name] = _typed(cells.having(kind, at[name]), kind, name, block)
    return Part(block.path, block.most_bytes(len(places)), numbers.T, pd.DataFrame(others)), found


def _distinct(text: pa.ChunkedArray, floats: np.ndarray) -> np.ndarray:
    """The floats of a column, with integers that no float holds kept distinct."""
    objects = floats.astype(object)
    for row in np.flatnonzero(np.abs(floats) >= EXACT).tolist():
        cell = text[row].as_py().strip().replace("−", "-")
        if re.fullmatch(r"[-+]?\d+|[-+]?\d{1,3}(\D\d{3}){2,}", cell):
            objects[row] = int(re.sub(r"[^-\d]", "", cell))
    return distinct_floats_of_objects(objects, floats)


def _typed(text: pa.Array, kind: str, name: str, block: TextBlock) -> pd.Series:
    if kind == "integer":
        return text.cast(pa.int64()).to_pandas(types_mapper=pandas_types([pa.int64()]))
    if kind == "boolean":
        return text.cast(pa.bool_()).to_pandas().astype("boolean")
    dates = as_dates(text.to_pandas())
    for row in np.flatnonzero(dates.isna() & np.asarray(text.is_valid())).tolist():
        raise ValueError(
            f"{block.where(row)}: column {name!r} has {text[row].as_py()!r}, which is not a date "
            "in the calendar. Correct it, or pass --text if the column is text."
        )
    return dates
