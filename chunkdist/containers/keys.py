"""Keys: what ``by=``, ``exclude=`` and the like say about each row.

A key's value becomes one complex number, its word, which is the same in every partition and type.
NumPy sorts and searches such numbers by their two parts in turn, and NaN is a missing key.

    number   the nearest float, and what that leaves of a large integer
    time     whole seconds, and their fraction
    text     52 bits of a hash, and 52 more as a fraction

So two keys lie apart by the sum of their parts' differences, which is 0 only if they are equal.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype
from pandas.util import hash_array

from chunkdist.containers.arrow import from_arrow
from chunkdist.containers.features import OBJECT_KINDS, REAL, spelling
from chunkdist.containers.matching import listing, positions_of
from chunkdist.rows.labels import is_row_number

KeyKind = str
"""As messages put it: "numbers", "text", "dates" and so on; or one of `VAGUE_KINDS`."""
VAGUE_KINDS = ("unknown", "any")  # For no values, and for values of several kinds.
STANDARD_CALENDARS = (None, "standard", "gregorian", "proleptic_gregorian")
COMPOSITE_ROLES = ("by", "labels")
"""Their columns only ever count together, and so become one word."""
HASH_KEYS = ("chunkdist-keys-1", "chunkdist-keys-2")
HALF_A_NANOSECOND = 5e-10
ROUNDING = 1e-9  # So that 0.8 and 0.7 are within a window of 0.1. Whole numbers stay exact.
MISSING = complex(np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Key:
    """The columns that one option names or gives, for one input."""

    names: list[Hashable]
    kinds: list[KeyKind]
    words: np.ndarray | None = None
    """Shape (rows, words). None if they come with a dask DataFrame's partitions."""
    index: pd.Index | None = None
    """If they came as a Series, whose labels have yet to be matched with the rows'."""
    is_named: bool = True

    @classmethod
    def of(cls, role: str, names: Sequence[Hashable], columns: Sequence[pd.Series]) -> "Key":
        return cls(list(names), [*map(kind_of, columns)], words_of(role, columns))

    @classmethod
    def given(cls, role: str, values: Any) -> "Key":
        """From one key for each row, or several."""
        values = values.compute() if hasattr(values, "compute") else values
        if hasattr(values, "to_pandas") and getattr(values, "indexes", None):  # A DataArray.
            values = values.to_pandas()
        parts = values if isinstance(values, list) else [values]
        is_labelled = any(isinstance(each, pd.Series | pd.DataFrame) for each in parts)
        frame = _as_frame(role, values)
        columns = [column for _, column in frame.items()]
        key = cls.of(role, [role] * len(columns), columns)
        return replace(key, index=frame.index if is_labelled else None, is_named=False)

    def in_order_of(self, role: str, labels: pd.Index | None, rows: int) -> np.ndarray:
        """The words for so many rows: by their labels, if both sides have some."""
        assert self.words is not None
        own = self.index
        if labels is not None and own is not None and not labels.equals(own):
            at = np.full(rows, -1) if own.has_duplicates else positions_of(labels, own)
            if (at < 0).any():
                raise ValueError(
                    f"{role}= is matched with the rows by label, and has no single value for "
                    f"{listing(labels[at < 0], 3)}. Give it the rows' index, or pass an array."
                )
            return self.words[at]
        if len(self.words) != rows:
            raise ValueError(
                f"{role}= has the length {len(self.words):,}, and there are {rows:,} rows. Give "
                "one value for each row."
            )
        return self.words


def _is_column(value: object) -> bool:
    return isinstance(value, list) or bool(getattr(value, "ndim", 0))


def _as_frame(role: str, values: Any) -> pd.DataFrame:
    values = from_arrow(pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if not pd.api.types.is_list_like(values):
        raise TypeError(f"{role}={values!r} is not allowed. Give one key for each row.")
    if isinstance(values, pd.MultiIndex):
        return values.to_frame(index=False, allow_duplicates=True)
    if isinstance(values, list) and values and all(map(_is_column, values)):
        if isinstance(values[0], list) and len(values) > len(values[0]):  # A list for each row.
            return pd.DataFrame(values, dtype=object)
        if len({*map(len, values)}) > 1:
            raise ValueError(
                f"The arrays in {role}= differ in length. Give each a key for each row."
            )
        columns = [_as_frame(role, each) for each in values]
        indexes = [each.index for each in values if isinstance(each, pd.Series | pd.DataFrame)]
        is_mixed = len(indexes) < len(values) and not all(map(is_row_number, indexes))
        if is_mixed or not all(each.equals(indexes[0]) for each in indexes):
            raise ValueError(
                f"The Series and arrays in {role}= differ in their index. Give them as columns."
            )
        return pd.concat(columns, axis=1)
    return (
        pd.DataFrame(values) if getattr(values, "ndim", 1) == 2 else _as_series(values).to_frame()
    )


def _as_series(values: Any) -> pd.Series:
    if isinstance(values, list | tuple):  # pandas would round large integers beside a None.
        return pd.Series(values, dtype=object)
    is_pandas = isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    return pd.Series(values if is_pandas else np.asarray(values))


def _distinct(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Where each value stands among the different ones, or −1; and those, in a plain type."""
    at, distinct = pd.factorize(values)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories.take(distinct.codes)
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.start_time
    return at, distinct.to_flat_index()


def _kind(distinct: pd.Index) -> KeyKind:
    if not len(distinct):
        return "unknown"
    kind = OBJECT_KINDS.get(infer_dtype(distinct))
    if (calendar := getattr(distinct[0], "calendar", None)) not in STANDARD_CALENDARS:
        return f"dates of the {calendar} calendar"
    if kind == "date" or distinct.dtype.kind == "M" or hasattr(distinct[0], "calendar"):
        return "dates with a time zone" if getattr(distinct[0], "tzinfo", None) else "dates"
    if kind == "duration" or distinct.dtype.kind == "m":
        return "durations"
    return "numbers" if kind in ("number", "flag") else "text" if kind == "text" else "any"


def kind_of(values: pd.Series) -> KeyKind:
    """`values` need be only some of a column's."""
    if values.dtype.kind in "biuf":
        return "unknown" if values.isna().all() else "numbers"
    return _kind(_distinct(values)[1])


def _number_words(values: np.ndarray) -> np.ndarray:
    words = values.astype(float).astype(complex)
    large = np.flatnonzero((np.abs(words.real) >= 2**53) & np.isfinite(words))
    if values.dtype.kind in "iu" and len(large):
        low = values[large] % 2048
        words.imag[large] = ((values[large] - low).astype(float) - words.real[large]) + low
    elif values.dtype == object:
        words.imag[large] = [int(values[n]) - int(words.real[n]) for n in large]
    return np.where(np.isfinite(words), words + 0, MISSING)  # −0 is 0.


def _time_words(distinct: pd.Index, kind: KeyKind) -> np.ndarray:
    if kind == "durations":
        elapsed = pd.to_timedelta(distinct)
    elif hasattr(first := distinct[0], "calendar"):  # A climate model's, with months of its own.
        start = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        elapsed = pd.Index(np.array([each - start for each in distinct], "m8[us]"))
    else:
        elapsed = pd.to_datetime(distinct, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    ticks = np.asarray(elapsed)
    in_a_second = int(np.array(1, "m8[s]").astype(ticks.dtype).astype(np.int64))
    seconds, rest = np.divmod(ticks.view(np.int64), in_a_second)
    return seconds + 1j * (rest / in_a_second)


def _hash_words(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first >> np.uint64(12)) + 1j * ((second >> np.uint64(12)) / 2**52)


def _text_words(texts: np.ndarray) -> np.ndarray:
    return _hash_words(*(hash_array(texts, hash_key=key, categorize=False) for key in HASH_KEYS))


def _words(values: pd.Series) -> np.ndarray:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return _number_words(values.to_numpy())
    at, distinct = _distinct(values)
    if (kind := _kind(distinct)) == "numbers":
        words = _number_words(distinct.to_numpy())
    elif kind == "text":
        words = _text_words(distinct.to_numpy(object))
    elif kind not in VAGUE_KINDS:
        words = _time_words(distinct, kind)
    else:  # Each value gets the word that it would have in a column of its own kind.
        objects = distinct.to_numpy(object)
        texts = [each if isinstance(each, str) else f"\0{spelling(each)}" for each in objects]
        words = _text_words(np.array(texts, object))
        is_number = np.array([isinstance(each, REAL) for each in objects], bool)
        words[is_number] = _number_words(objects[is_number])
    return np.append(words, MISSING)[at]


def words_of(role: str, columns: Sequence[pd.Series]) -> np.ndarray:
    words = np.stack([*map(_words, columns)], axis=1)
    if role not in COMPOSITE_ROLES or len(columns) == 1:
        return words
    hashes = [np.full(len(words), seed, np.uint64) for seed in (1, 2)]
    for bits in words.view(np.uint64).T:
        hashes = [hash_array(hash_array(each + np.uint64(1)) ^ bits) for each in hashes]
    return np.where(np.isnan(words).any(axis=1), MISSING, _hash_words(*hashes))[:, None]


def clearest(kinds: Sequence[KeyKind]) -> KeyKind:
    return max(kinds, key=lambda kind: (kind not in VAGUE_KINDS, kind != "unknown"))


def require_matching(role: str, own: Key, theirs: Key) -> None:
    if len(own.kinds) != len(theirs.kinds):
        raise ValueError(
            f"{role}= gives {len(own.kinds)} key column(s) for one input and {len(theirs.kinds)} "
            "for the other. Give both as many."
        )
    for name, one, other in zip(own.names, own.kinds, theirs.kinds):
        if one != other and one not in VAGUE_KINDS and other not in VAGUE_KINDS:
            raise TypeError(
                f"The key {name!r} holds {one} in one input and {other} in the other, which can "
                "never be equal. Give both the same type."
            )


def window(name: Hashable, kind: KeyKind, size: Any) -> float:
    """How far apart the words of two keys may lie, for ``exclude={name: size}``."""
    is_number = isinstance(size, Real) and not isinstance(size, bool | np.timedelta64)
    if is_number and size == 0:
        return 0
    if kind == "unknown":  # No key is there, so any window will do.
        return 0
    if kind in ("text", "any"):
        raise TypeError(
            f"exclude= has a window for {name!r}, which holds text or mixed values, and those are "
            "only equal or unequal. Give it the window 0, or convert it to numbers or dates."
        )
    if kind == "numbers":
        if is_number and size > 0:
            return float(size) + min(float(size) * ROUNDING, 0.25)
        raise ValueError(f"{name!r} holds numbers, so give a window from 0 up, not {size!r}.")
    try:
        span = pd.NaT if is_number or str(size).isdigit() else pd.Timedelta(size)
    except ValueError:
        span = pd.NaT
    if not span >= pd.Timedelta(0):
        raise ValueError(
            f"{name!r} holds {kind}, so give a window such as '30D' or '12h', not {size!r}."
        )
    return span / pd.Timedelta(1, "s") + HALF_A_NANOSECOND
