"""The type of each CSV column, and the decimal mark, as all of the cells settle them."""

import warnings
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from chunkdist.cli.readers.block import TextBlock
from chunkdist.cli.readers.cells import FORMS, Cells
from chunkdist.cli.readers.options import ReadOptions


@dataclass(frozen=True)
class Schema:
    """The kind of each column, and how numbers are written."""

    kinds: dict[str, str]  # By name: number, integer, boolean, date, list, text, label or skip.
    decimal: str = "."
    is_decimal_shown: bool = field(default=False, compare=False)
    keeps_na: frozenset[str] = frozenset()
    """The columns of codes in which NA is a code too."""

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]


class CellCounts:
    """Counts each column's cells of each form, and quotes the first that is not of that form."""

    def __init__(self, names: list[str], options: ReadOptions) -> None:
        self.options = options
        self.column = {name: n for n, name in enumerate(names)}
        self.misfits: dict[str, dict[str, str]] = {form: {} for form in FORMS}
        self.has_semicolons = False
        self.with_na: set[str] = set()
        self.count_afresh()

    def count_afresh(self) -> None:
        """Start a pass over the cells. Misfits that were seen stay known."""
        self.counts = {form: np.zeros(len(self.column), int) for form in FORMS}

    def of_block(self, block: TextBlock, names: list[str], cells: Cells) -> "CellCounts":
        """A survey of these columns, to `add` to this one."""
        found = CellCounts([*self.column], self.options)
        found.has_semicolons = block.delimiter == ";"
        columns = [self.column[name] for name in names]
        found.with_na = {name for name, is_na in zip(names, cells.equal("NA")) if is_na.any()}
        for form in FORMS if names else ():
            fits = cells.fit(form)
            found.counts[form][columns] = fits.sum(axis=1)
            unfit = cells.filled & ~fits
            for n in np.flatnonzero(unfit.any(axis=1)):
                if names[n] not in self.misfits[form]:
                    row = unfit[n].argmax()
                    value = cells.text[n * cells.shape[1] + row].as_py()[:60]
                    quote = f"{block.where(row)}: column {names[n]!r} has {value!r}"
                    found.misfits[form][names[n]] = quote
        return found

    def count_numbers(self, names: list[str], filled: np.ndarray, decimal: str) -> None:
        for form in ("anything", "numberlike", decimal):
            self.counts[form][[self.column[name] for name in names]] += filled

    def add(self, later: "CellCounts") -> None:
        self.has_semicolons |= later.has_semicolons
        self.with_na |= later.with_na
        for form in FORMS:
            self.counts[form] += later.counts[form]
            self.misfits[form] = later.misfits[form] | self.misfits[form]

    def schema(self) -> Schema:
        """The likeliest, by what has been seen."""
        kinds = {name: self._kind(name) for name in self.column}
        numeric = [name for name, kind in kinds.items() if kind == "number"]
        columns = [self.column[name] for name in numeric]
        marks = self.options.decimal or ".,"
        fitting = [mark for mark in marks if self.misfits[mark].keys().isdisjoint(numeric)]
        likeliest = max(marks, key=lambda mark: self.counts[mark][columns].sum())
        keeps_na = frozenset(filter(self._may_have_na_as_code, self.options.text))
        return Schema(kinds, fitting[0] if fitting else likeliest, len(fitting) < 2, keeps_na)

    def _may_have_na_as_code(self, name: str) -> bool:
        """Whether NA may be a code in a column, as for Namibia or North America."""
        has_na = name in self.with_na and "NA" not in self.options.na_values
        return has_na and name not in self.misfits["two capitals"]

    def _is_mostly(self, form: str, name: str) -> bool:
        """Whether most cells have a form, so that a typo cannot turn a column into text."""
        column = self.column[name]
        return 2 * self.counts[form][column] >= self.counts["anything"][column] > 0

    def _is_empty(self, name: str) -> bool:
        return not self.counts["anything"][self.column[name]]

    def _kind(self, name: str) -> str:
        options = self.options
        text = "skip" if self.options.numeric_only else "text"
        if name in options.keys:
            return self._key_kind(name)
        if name in ("", options.label):
            return "label"
        if name in options.text:
            return text
        if self._is_empty(name):
            return "skip" if options.numeric_only else "number"
        if self._is_mostly("datelike", name):
            return "date" if options.mixed and not options.numeric_only else text
        if self._is_mostly("numberlike", name):
            return "number"
        return next((kind for kind in ("boolean", "list") if self._is_mostly(kind, name)), text)

    def _key_kind(self, name: str) -> str:
        """Text, unless every cell is of another type, in which unequal keys stay unequal."""
        fits = {form for form in FORMS if name not in self.misfits[form]}
        if name in self.options.text or self._is_empty(name):
            return "text"
        if "integer" in fits:
            return "integer"
        is_measure = name in self.options.measures or name in self.options.number_keys
        if is_measure and "not a code" in fits and fits & {*(self.options.decimal or ".,")}:
            return "number"
        return next((kind for kind in ("date", "boolean") if kind in fits), "text")

    def refuse_misfits(self, schema: Schema) -> None:
        for kind, form, expected in [
            ("date", "date", "a date such as 2024-01-31 or 31 Jan 2024"),
            ("boolean", "boolean", "true or false"),
            ("list", "list", "a list of numbers such as [0.1, 0.2]"),
            ("number", schema.decimal, f"a plain number with the decimal mark {schema.decimal!r}"),
        ]:
            for name in filter(self.misfits[form].get, schema.of_kind(kind)):
                remedy = "--text if the column is text"
                if kind == "date":
                    remedy = "--text to compare the column only for equality"
                raise ValueError(
                    f"{self.misfits[form][name]}, which is not {expected}. Correct it; or pass "
                    f"--na-values if it marks a gap, {remedy}, --delimiter if it is several "
                    "cells, or --columns."
                )
        # A cell such as 1,234.5 shows which mark is which; otherwise 1,234 could be either.
        numeric = schema.of_kind("number")
        if not self.options.decimal and self.misfits["one mark"].keys().isdisjoint(numeric):
            doubtful = ["no point" if schema.decimal == "," else "no comma"]
            if self.has_semicolons and not schema.is_decimal_shown:  # As in decimal-comma locales.
                doubtful.append("no point")
            for form, name in product(doubtful, numeric):
                if name in self.misfits[form]:
                    raise ValueError(
                        f"{self.misfits[form][name]}, which could be a fraction or thousands. "
                        "Pass --decimal . or --decimal , to name the decimal mark."
                    )

    def warn_of_doubts(self, schema: Schema) -> None:
        for name in filter(self._may_have_na_as_code, schema.of_kind("text")):
            if name not in schema.keeps_na:
                warnings.warn(
                    f"Column {name!r} has NA among codes of two letters, and it counts as a gap. "
                    "Pass --text if it is a code, or --na-values NA if it is a gap.",
                    stacklevel=1,
                )
        for name in schema.of_kind("number") if self.options.mixed else ():
            if quote := self.misfits["unpadded"].get(name):
                doubt = f"{quote}, which counts as a quantity."
                warnings.warn(f"{doubt} Pass --text if it is a code.", stacklevel=1)
        for name in filter(self._is_empty, schema.of_kind("number")):
            warnings.warn(f"Column {name!r} has no values.", stacklevel=1)
        if skipped := schema.of_kind("skip"):
            warnings.warn(f"Left out, as not numbers: {', '.join(skipped)}.", stacklevel=1)
        if "" in schema.kinds and not self.options.label:
            warnings.warn("The first column has no name, so it labels the rows.", stacklevel=1)
