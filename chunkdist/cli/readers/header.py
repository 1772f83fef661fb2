"""What the first lines of a text file say: its separator, its columns, and where its rows start."""

import re
import warnings
from collections import Counter
from itertools import compress
from statistics import median_low
from typing import NamedTuple

import pyarrow as pa

from chunkdist.cli.readers.cells import FORMS, GAP, TEXT_GAPS, is_among, matches
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import suffix

QUOTED = r'"[^"\n]*(?:""[^"\n]*)*"'
DELIMITERS = ",;\t|"
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
SPACED_CELL = rf'(^| )({NUMBER}|"")( |$)'
VALUE = "|".join(FORMS[form] for form in ("numberlike", "datelike", "boolean", "list"))
IN_BRACKETS = r'\[[^\[\]";\t|]*\]'  # A list's commas separate no cells.

Lines = list[list[str]]


class Row(NamedTuple):
    """A row, and the number of its first line."""

    line: int
    text: str
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


def find_delimiter(lines: list[str], path: str) -> str:
    is_tsv = suffix(path) == ".tsv"
    if is_tsv and any("\t" in line for line in lines):
        return "\t"
    mark = _likeliest_delimiter([re.sub(IN_BRACKETS, "[]", line) for line in lines])
    # Without any tab, it is one column of numbers such as 1,020,400, or else it is misnamed.
    if not is_tsv or not matches(lines[1:], f"{FORMS['.']}|{FORMS[',']}").all():
        return mark
    if mark in lines[0]:
        raise ValueError(f"{path} has no tabs. Pass --delimiter {mark!r}, or tab for one column.")
    return "\t"


def _likeliest_delimiter(lines: list[str]) -> str:
    bare = [re.sub(QUOTED, '""', line) for line in lines]
    table = bare[len(bare) // 2 :]
    # Words alone, without a number or quotes, may be one column of names.
    spaced = [line for line in table if re.search(SPACED_CELL, line)]
    widths = Counter(len(line.split()) for line in spaced if not re.search(f"[{DELIMITERS}]", line))
    if any(width > 1 and 2 * count >= len(table) for width, count in widths.items()):
        return " "
    present = [mark for mark in DELIMITERS if any(mark in line for line in bare)] or [","]
    if len(present) == 1 and (present == [","] or all(present[0] in line for line in table)):
        return present[0]
    import clevercsv  # It takes half a second.

    sample = "\n".join(lines)[: 2**15].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=[*DELIMITERS])
    return (dialect and dialect.delimiter) or ","


def declared_vectors(lines: list[str]) -> int | None:
    """The number of rows, if the first line gives it and their length, as word2vec's does."""
    size = re.fullmatch(r"(\d+) (\d+) *", lines[0])
    is_right = size and lines[1:] and lines[1].rstrip().count(" ") == int(size[2])
    return int(size[1]) if size and is_right else None


def are_vectors(lines: list[str]) -> bool:
    """Whether each line, from the first, is a word and its numbers, as GloVe's are."""
    words = [line.partition(" ")[0] for line in lines]
    numbers = lines[0].rstrip().split(" ")[1:]
    return (
        all(re.fullmatch(NUMBER, cell) for cell in numbers)
        and "." in "".join(numbers)  # Whole numbers could be years in a header.
        and 2 * sum(not re.fullmatch(f'{NUMBER}|".+|', word) for word in words) >= len(words)
    )


def reach(row: list[str]) -> int:
    """How many cells there are up to the last filled one."""
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def find_header(
    filled: list[Row], delimiter: str, path: str, options: ReadOptions
) -> tuple[int, list[str]]:
    """Which of these rows is the header, and its names. Row labels have the name ''."""
    rows = [[cell.strip() for cell in row.cells] for row in filled]
    width = median_low(map(reach, rows[len(rows) // 2 :]))
    if delimiter == " ":  # A title may have any number of words; NumPy puts # before the names.
        rows = [row[1:] if row[0] == "#" and len(row) == width + 1 else row for row in rows]
        at = next(n for n, row in enumerate(rows) if reach(row) == width)
    else:  # A title does not reach as far to the right as the table under it.
        at = next(n for n, row in enumerate(rows) if reach(row) >= width)
    is_one_short = at > 0 and reach(rows[at - 1]) == reach(rows[at]) - 1
    is_spaced = delimiter in " \t" and width > 2
    if is_one_short and _is_from_r(filled[at - 1 :], rows[at - 1 :], is_spaced, options):
        return at - 1, ["", *rows[at - 1]]
    if options.skip_rows is not None:
        at, is_one_short = 0, False
    header = rows[at][: reach(rows[at])]
    is_from_pandas = header == ["", *map(str, range(len(header) - 1))]  # Of a plain array.
    asked_for = {name.casefold() for name in header} & {name.casefold() for name in options.named}
    if not (options.header or is_from_pandas or asked_for):
        names = _over_values(rows[at:], options)
        if is_one_short and (_is_data(names, options) or (width > 2 and not names)):
            raise ValueError(
                f"{path}: the line above {header[0]!r} has one cell too few for a header. If it "
                "lacks a name, add that. If it is a title, pass --skip-rows, and --no-header if "
                "no header follows."
            )
        _doubt_names_like_data(header, names, rows[at + 1 :], path, options)
    return at, header


def _is_from_r(filled: list[Row], rows: Lines, is_spaced: bool, options: ReadOptions) -> bool:
    """Whether the first row is a header from R's write.table, which has no cell for row labels."""
    if len(rows[0]) >= len(rows[1]):
        return False
    is_quoted, names = (
        filled[0].text[0] == filled[1].text[0] == '"',
        _over_values(rows[1:], options),
    )
    if not names:
        return is_quoted and is_spaced
    return (is_quoted or is_spaced) and not options.header and _is_data(names, options)


def _doubt_names_like_data(
    header: list[str], names: list[str], below: Lines, path: str, options: ReadOptions
) -> None:
    """Refuse a header whose `names` over values are values, or whose words come again below."""
    recurring = [name for name, *cells in zip(header, *below) if name and name in cells]
    are_values = _is_data(names, options) and (header[0] or names != [""])
    if are_values or (not names and 2 * len(recurring) >= len(header)):
        raise ValueError(
            f"{path}: the header looks like data ({(names or recurring)[0]!r} names a column). "
            "Pass --no-header if it is data, --header if it is not, --skip-rows to say where it "
            "is, or --delimiter if its cells were split wrongly."
        )
    if names and matches(names, VALUE).mean() >= 0.5:
        doubt = f"{path}: took the line that starts {header[0]!r} for the header."
        warnings.warn(f"{doubt} If it is data, pass --no-header.", stacklevel=1)


def _over_values(rows: Lines, options: ReadOptions) -> list[str]:
    """The cells of the first row that stand over numbers, dates or flags."""
    width = len(rows[0])
    cells = pa.array([cell for row in rows[1:] for cell in (row + [""] * width)[:width]], "string")
    is_gap = matches(cells, GAP) | is_among(cells, options.na_values)
    values = (matches(cells, VALUE) & ~is_gap).reshape(-1, width).sum(axis=0)
    return [*compress(rows[0], 2 * values > (~is_gap).reshape(-1, width).sum(axis=0))]


def _is_data(cells: list[str], options: ReadOptions) -> bool:
    """Whether some are values or gaps, and none is a word."""
    is_value = matches(cells, VALUE) | is_among(cells, [*TEXT_GAPS, *options.na_values])
    is_word = matches(cells, r".*\pL.*") & ~matches(cells, GAP) & ~is_value
    return bool(is_value.any() and not is_word.any())
