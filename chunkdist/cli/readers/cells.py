"""What the text in CSV cells means."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# In text the case matters, and None is a word: "Na" and "none" are ordinary categories.
TEXT_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
GAP = "|".join([*TEXT_GAPS, "[-+]nan", "none"])
GROUPING = "'’\u00a0\u202f"
DIGITS_AS_ONES = bytes.maketrans(b"23456789", b"11111111")
MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
# The year comes first, or the month is a word. In 01/05/2024, either number could be the day.
CLEAR_DAY = (
    rf"\d{{4}}([-/]\d\d?[-/]\d\d?|\.\d\d\.\d\d|[-/ ]{MONTH}[-/ ]\d\d?)"
    rf"|(\d\d?(st|nd|rd|th|\.)?[-/ ]?{MONTH}\.?,?[-/ ]?|{MONTH}\.? \d\d?(st|nd|rd|th)?,? )\d{{4}}"
)
TIME = r"[T ]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?"

# As JSON, Python or NumPy print it. NumPy names each number's type, and shortens long lists.
ITEM = r"(np\.\w+\()?([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan|null|none|\.\.\.)\)?"


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{GROUPING}]\d{{3}})+)"
    return rf"[-+−]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf|infinity)"


# No form may tell the digits from 1 to 9 apart.
FORMS = {
    "anything": "(?s:.*)",
    ".": _number(".", ","),
    ",": _number(",", "."),
    "boolean": "true|false",
    "date": f"({CLEAR_DAY})({TIME})?",
    "list": rf"\[\s*{ITEM}((\s*,\s*|\s+){ITEM})*\s*\]",
    "integer": r"-?[1-9]\d{0,18}|0",
    "not a code": r"(?s:.*\D.*)|[1-9]\d{0,14}|0",  # 007 is not 7, and floats lose digits.
    "unpadded": r"(?s:.*\D.*)|[1-9]\d*|0",
    "two capitals": "(?-i:[A-Z]{2})",
    # What a person would take for a number or a date, whether or not it can be read as one.
    "numberlike": rf"[-+−(<>\p{{Sc}} ]*[.,]?\p{{Nd}}[\p{{Nd}}.,; {GROUPING}]*(e[-+]?\d+)?"
    r"[-)%\p{Sc} \x{a0}]*|[-+]?inf(inity)?",
    "datelike": rf"(\d{{1,4}}[-/. ](\d\d?|[a-z]{{3}})[-/. ](\d\d?|\d{{4}})|{CLEAR_DAY})"
    r"([T ]\d\d?:.*)?",
    "no point": "[^.]*",
    "no comma": "[^,]*",
    "one mark": "[^.,]*[.,]?[^.,]*",
}


def matches(cells: pa.Array | list[str], pattern: str) -> np.ndarray:
    cells = pa.array(cells, pa.string())
    return np.asarray(pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True))


def is_among(cells: pa.Array | list[str], words: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(pa.array(cells, pa.string()), pa.array(words, pa.string())))


def end_to_end(columns: Sequence[pa.ChunkedArray], kind: pa.DataType) -> pa.Array:
    """The columns as one array, so that a wide table takes no more calls than a narrow one."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, kind).combine_chunks()


class Cells:
    """Columns of text. Every array here has a row for each of them."""

    def __init__(self, columns: Sequence[pa.ChunkedArray], rows: int, marks: Sequence[str]) -> None:
        self.text = pc.utf8_trim_whitespace(end_to_end(columns, pa.string()))
        self.shape = (len(columns), rows)
        # With digits made alike, few cells differ, and only those need to be matched.
        _, offsets, characters = self.text.buffers()
        alike = pa.py_buffer(bytes(characters or b"").translate(DIGITS_AS_ONES))
        self._alike = pa.StringArray.from_buffers(
            len(self.text), offsets, alike
        ).dictionary_encode()
        self._fits: dict[str, np.ndarray] = {}
        self.filled = ~self._match(GAP)
        if marks:
            self.filled &= ~self.equal(*marks)

    def equal(self, *words: str) -> np.ndarray:
        return is_among(self.text, words).reshape(self.shape)

    def _match(self, pattern: str) -> np.ndarray:
        return matches(self._alike.dictionary, pattern)[self._alike.indices].reshape(self.shape)

    def fit(self, form: str) -> np.ndarray:
        if form not in self._fits:
            self._fits[form] = self.filled & self._match(FORMS[form])
            if form == "integer" and self._match(r"-?\d{19}").any():  # Some overflow int64.
                digits = pc.utf8_lpad(pc.utf8_ltrim(self.text, "-"), 19, "0")
                self._fits[form] &= np.reshape(pc.less(digits, str(2**63)), self.shape)
        return self._fits[form]

    def having(self, form: str, columns: int | list[int]) -> pa.Array:
        """The cells of these columns end to end, with nulls for those of another form."""
        at = np.add.outer(np.array(columns, int) * self.shape[1], np.arange(self.shape[1]))
        return self.text.take(pa.array(at.ravel(), mask=~self.fit(form)[columns].ravel()))

    def numbers(self, columns: list[int], decimal: str) -> np.ndarray:
        cells = self.having(decimal, columns)
        group = "," if decimal == "." else "."
        characters = bytes(cells.buffers()[2] or b"")
        for old, new in [*((mark, "") for mark in group + GROUPING), (",", "."), ("−", "-")]:
            if old.encode() in characters:  # One search is cheaper than a replacement in each cell.
                cells = pc.replace_substring(cells, old, new)
        return np.asarray(cells.cast(pa.float64())).reshape(len(columns), self.shape[1])


def as_typed(column: pa.ChunkedArray, gaps: Collection[str]) -> pa.ChunkedArray:
    """The cells without spaces round them, though a no-break space alone is a word."""
    trimmed = pc.utf8_trim_whitespace(column)
    cells = pc.if_else(pc.equal(trimmed, ""), pc.utf8_trim(column, " \t"), trimmed)
    is_gap = pc.is_in(cells, pa.array(gaps, pa.string()))
    return pc.if_else(is_gap, None, cells)


def as_lists(text: pa.Array) -> pa.Array:
    plain = pc.replace_substring_regex(text, r"np\.\w+\(|\)", "")
    plain = pc.replace_substring_regex(plain, "(?i)null|none", "nan")
    spaced = pc.ascii_trim(pc.replace_substring(plain, ",", " "), "[] \t\n")
    return pc.ascii_split_whitespace(spaced).cast(pa.list_(pa.float64()))


def as_dates(text: pd.Series) -> pd.Series:
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    dates = dates.dt.as_unit("us")
    others = text[dates.isna()].dropna()
    # This is far slower, and would take 2024-13-01 for a day in January.
    others = others[~matches(others.tolist(), r"\d{4}[-/.](1[3-9]|[2-9]\d)[-/.].*")]
    dates[others.index] = pd.to_datetime(others, format="mixed", utc=True, errors="coerce")
    return dates.dt.tz_localize(None)
