"""What the text in CSV cells means. A column's type is settled by all of its cells."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chunkdist.cli.readers.options import Options

# In text the case matters, and None is a word: "Na" and "none" are ordinary categories.
TEXT_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
GAPS = (*map(str.lower, TEXT_GAPS), "-nan", "none")
GROUPING = "'’\u00a0\u202f"


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{GROUPING}]\d{{3}})+)"
    return rf"[-+−]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf|infinity)"


FORMS = {
    ".": _number(".", ","),
    ",": _number(",", "."),
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?",
    # What a person would take for a number or a date, whether or not it can be read as one.
    "numberlike": rf"[-+−(<>\p{{Sc}} ]*[.,]?\p{{Nd}}[\p{{Nd}}.,; {GROUPING}]*(e[-+]?\d+)?"
    r"[-)%\p{Sc} \x{a0}]*|[-+]?inf(inity)?",
    "datelike": r"\d{1,4}[-/. ](\d\d?|[a-z]{3})[-/. ](\d\d?|\d{4})([T ]\d\d?:.*)?",
    "no point": "[^.]*",
    "no comma": "[^,]*",
    "one mark": "[^.,]*[.,]?[^.,]*",
}


def _gaps(cells: pa.Array, na_values: Sequence[str]) -> pa.Array:
    usual = pc.is_in(pc.ascii_lower(cells), pa.array(GAPS))
    return pc.or_(usual, pc.is_in(cells, pa.array(na_values, pa.string())))


@dataclass(frozen=True)
class Schema:
    """Turns a batch of cells into a DataFrame; it travels to the workers."""

    kinds: dict[str, str]  # By name: number, boolean, date, text, label, index or skip.
    decimal: str
    na_values: Sequence[str]

    def frame(self, cells: pa.Array) -> pd.DataFrame:
        at = np.arange(len(cells)).reshape(-1, len(self.kinds))
        numeric = np.array([kind == "number" for kind in self.kinds.values()])
        values = self._numbers(self._take(cells, at[:, numeric].ravel()))
        if self.na_values:  # -999 also stands for -999.0.
            marks = pd.to_numeric([v.replace(",", ".") for v in self.na_values], errors="coerce")
            values = np.where(np.isin(values, marks), np.nan, values)
        names = [name for name, kind in self.kinds.items() if kind == "number"]
        numbers = pd.DataFrame(values.reshape(len(at), len(names)), columns=names)
        others = {}
        for (name, kind), where in zip(self.kinds.items(), at.T):
            if kind in ("label", "index"):  # As typed: NA is also Namibia.
                others[name] = cells.take(where).to_pandas().astype("string")
            elif kind == "text":
                text = cells.take(where).to_pandas().astype("string")
                others[name] = text.mask(text.isin([*TEXT_GAPS, *self.na_values]))
            elif kind == "boolean":
                others[name] = self._take(cells, where).cast(pa.bool_()).to_pandas()
                others[name] = others[name].astype("boolean")
            elif kind == "date":
                others[name] = _dates(name, self._take(cells, where).to_pandas())
        frame = pd.concat([numbers, pd.DataFrame(others, index=numbers.index)], axis=1)
        frame = frame[[name for name, kind in self.kinds.items() if kind != "skip"]]
        return frame.set_index("").rename_axis(None) if "" in others else frame

    def _take(self, cells: pa.Array, where: np.ndarray) -> pa.Array:
        cells = cells.take(where)
        return pc.if_else(_gaps(cells, self.na_values), None, cells)

    def _numbers(self, cells: pa.Array) -> np.ndarray:
        group = "," if self.decimal == "." else "."
        for old, new in [*((mark, "") for mark in group + GROUPING), (",", "."), ("−", "-")]:
            # One search of the whole buffer is far cheaper than a replacement in each cell.
            if len(cells) and old.encode() in cells.buffers()[2].to_pybytes():
                cells = pc.replace_substring(cells, old, new)
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _dates(name: str, text: pd.Series) -> pd.Series:
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    for value in text[dates.isna() & text.notna()]:
        raise ValueError(f"Column {name!r} has {value!r}, which is not a date in the calendar.")
    return dates.dt.tz_localize(None).dt.as_unit("us")


class Survey:
    """Counts each column's cells of each form, and keeps the first that is not of that form."""

    def __init__(self, names: list[str], options: Options) -> None:
        self.names, self.options = names, options
        self.filled = np.zeros(len(names), int)
        self.counts = {form: np.zeros(len(names), int) for form in FORMS}
        self.misfits: dict[str, dict[int, tuple[str, str, int]]] = {form: {} for form in FORMS}

    def add(self, cells: pa.Array, path: str, lines: list[int]) -> None:
        shape = (len(lines), len(self.names))
        filled = ~np.asarray(_gaps(cells, self.options.na_values or ())).reshape(shape)
        self.filled += filled.sum(axis=0)
        for form, pattern in FORMS.items():
            fits = pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True)
            fits = np.asarray(fits).reshape(shape)
            self.counts[form] += (filled & fits).sum(axis=0)
            unfit = filled & ~fits
            for column in {*np.flatnonzero(unfit.any(axis=0)).tolist()} - {*self.misfits[form]}:
                row = unfit[:, column].argmax()
                value = cells[row * shape[1] + column].as_py()[:60]
                self.misfits[form][column] = (value, path, lines[row])

    def schema(self, delimiter: str) -> Schema:
        kinds = {name: self._kind(column) for column, name in enumerate(self.names)}
        numeric = [column for column, kind in enumerate(kinds.values()) if kind == "number"]
        if skipped := [name for name, kind in kinds.items() if kind == "skip"]:
            warnings.warn(f"Left out, as not numbers: {', '.join(skipped)}.", stacklevel=1)
        return Schema(kinds, self._decimal(numeric, delimiter), self.options.na_values or ())

    def _kind(self, column: int) -> str:
        name, options, filled = self.names[column], self.options, self.filled[column]
        if name in ("", options.label):
            return "label" if name else "index"
        if name in (options.text or ()):
            return "skip" if options.numeric_only else "text"
        if not filled:
            if options.numeric_only:
                return "skip"
            warnings.warn(f"Column {name!r} has no values.", stacklevel=1)
            return "number"
        # By majority, so that a typo cannot turn a column into text and get it left out.
        if 2 * self.counts["datelike"][column] >= filled:
            if options.mixed and not options.numeric_only:
                self._require("date", column, "a date written as 2024-01-31")
                return "date"
        elif 2 * self.counts["numberlike"][column] >= filled:
            return "number"
        elif 2 * self.counts["boolean"][column] >= filled:
            self._require("boolean", column, "true or false")
            return "boolean"
        return "skip" if options.numeric_only else "text"

    def _decimal(self, columns: list[int], delimiter: str) -> str:
        """The one decimal mark that explains every number in the input."""
        marks = self.options.decimal or ".,"
        fitting = [mark for mark in marks if not set(columns) & set(self.misfits[mark])]
        if not fitting:
            likeliest = max(marks, key=lambda mark: self.counts[mark][columns].sum())
            for column in columns:
                self._require(likeliest, column, f"a number with the decimal mark {likeliest!r}")
        # A cell such as 1,234.5 shows which mark is which; otherwise 1,234 could be either.
        if not self.options.decimal and not set(columns) & set(self.misfits["one mark"]):
            doubtful = ["no point" if fitting[0] == "," else "no comma"]
            if len(fitting) == 2 and delimiter == ";":  # The separator of decimal-comma locales.
                doubtful.append("no point")
            for form, column in product(doubtful, columns):
                if column in self.misfits[form]:
                    raise ValueError(
                        f"{self._quote(form, column)}, which could be a fraction or thousands. "
                        "Pass --decimal . or --decimal , to name the decimal mark."
                    )
        return fitting[0]

    def _require(self, form: str, column: int, expected: str) -> None:
        if column in self.misfits[form]:
            raise ValueError(
                f"{self._quote(form, column)}, which is not {expected}. Correct it; or pass "
                "--na-values if it marks a gap, --text if the column is text, --delimiter if it "
                "is several cells, or --columns."
            )

    def _quote(self, form: str, column: int) -> str:
        value, path, line = self.misfits[form][column]
        return f"{path}, line {line}: column {self.names[column]!r} has {value!r}"
