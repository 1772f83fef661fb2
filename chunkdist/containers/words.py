"""A key's value as one complex number, its word, which is the same in every partition and type.

NumPy sorts and searches such numbers by their two parts in turn, and NaN is a missing key.

    number   the nearest float, and what that leaves of a large integer or a long decimal
    time     whole seconds, and their fraction
    text     52 bits of a hash, and 52 more as a fraction

So two keys lie apart by the sum of their parts' differences, which is 0 only if they are equal.
"""

import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype
from pandas.util import hash_array
from xxhash import xxh3_64_intdigest

from chunkdist.containers.features import OBJECT_KINDS, REAL, factorized, spelling

KeyKind = str
"""A kind of key, as messages put it: "numbers", "text" and so on; or one of `VAGUE_KINDS`."""
VAGUE_KINDS = ("unknown", "any")  # For no values, and for values of several kinds.
STANDARD_CALENDARS = (None, "standard", "gregorian", "proleptic_gregorian")
HASH_KEYS = ("chunkdist-keys-1", "chunkdist-keys-2")
MISSING = complex(np.nan, np.nan)


def _distinct(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Where each value stands among the different ones, or −1; and those, in a plain type."""
    at, distinct = factorized(values)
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
    if infer_dtype(distinct) == "bytes":
        return "bytes"
    return "numbers" if kind in ("number", "flag") else "text" if kind == "text" else "any"


def kind_of(values: pd.Series) -> KeyKind:
    """The kind of key that a column holds, judged by some of its values."""
    if values.dtype.kind in "biuf":
        return "unknown" if values.isna().all() else "numbers"
    return _kind(_distinct(values)[1])


def _number_words(values: np.ndarray, is_measure: bool) -> np.ndarray:
    if values.dtype == object or values.dtype.itemsize > 8:
        return np.array([_word_of_a_number(each, is_measure) for each in values], complex)
    floats = values.astype(float)
    if values.dtype.kind == "f" and values.dtype.itemsize < 8 and not is_measure:
        floats = np.where(floats == np.rint(floats), floats, _as_printed(values))
    words = floats.astype(complex)
    if values.dtype.kind in "iu" and len(large := np.flatnonzero(np.abs(floats) >= 2**53)):
        low = values[large] % 2048
        words.imag[large] = ((values[large] - low).astype(float) - floats[large]) + low
    return np.where(np.isfinite(words), words + 0, MISSING)  # −0 is 0.


def _as_printed(short_floats: np.ndarray) -> np.ndarray:
    """The float32 that prints as 0.1 stands for 0.1, not for 0.10000000149."""
    text = (
        pa.array(short_floats) if short_floats.itemsize == 4 else pa.array(short_floats.astype(str))
    )
    return text.cast(pa.string()).cast(pa.float64()).to_numpy()


def _word_of_a_number(value: Any, is_measure: bool) -> complex:
    """The word for one of Python's numbers, which may have any number of digits."""
    if isinstance(value, np.generic) and value.itemsize <= 8:
        return _number_words(np.array([value]), is_measure)[0]
    try:
        exact = Fraction(*value.as_integer_ratio())
    except (OverflowError, ValueError):  # It is not finite.
        return MISSING
    spelt = f"{exact.numerator:x}/{exact.denominator:x}"
    with suppress(OverflowError):
        nearest = float(exact)
        rest = exact - Fraction(nearest)
        if rest % 1 == 0 and abs(rest) < 2**53:
            return complex(nearest + 0, rest)
        if exact == Decimal(repr(nearest)):  # Decimal("0.1") is the float 0.1.
            return complex(nearest)
        return complex(nearest, xxh3_64_intdigest(spelt.encode()) / 2**66 * math.ulp(nearest))
    return _text_words([f"\0{spelt}"])[0]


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


def _text_words(texts: Sequence[str]) -> np.ndarray:
    composed = np.array([unicodedata.normalize("NFC", text) for text in texts], object)
    return _hash_words(*(hash_array(composed, hash_key=key, categorize=False) for key in HASH_KEYS))


def words_of(values: pd.Series, is_measure: bool = False) -> np.ndarray:
    """A word for each value. With `is_measure`, they will be subtracted or added too."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return _number_words(values.to_numpy(), is_measure)
    at, distinct = _distinct(values)
    if (kind := _kind(distinct)) == "numbers":
        words = _number_words(distinct.to_numpy(), is_measure)
    elif kind == "text":
        words = _text_words(distinct.tolist())
    elif kind not in (*VAGUE_KINDS, "bytes"):
        words = _time_words(distinct, kind)
    else:  # Each value gets the word that it would have in a column of its own kind.
        objects = distinct.to_numpy(object)
        words = _text_words([v if isinstance(v, str) else f"\0{spelling(v)}" for v in objects])
        is_number = np.array([isinstance(each, REAL) for each in objects], bool)
        words[is_number] = _number_words(objects[is_number], is_measure)
    return np.append(words, MISSING)[at]


def as_one_word(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One word for each row of columns that only ever count together."""
    if len(columns) == 1:
        return columns[0]
    words = np.stack(columns, axis=1)
    hashes = [np.full(len(words), seed, np.uint64) for seed in (1, 2)]
    for bits in words.view(np.uint64).T:
        hashes = [hash_array(hash_array(each + np.uint64(1)) ^ bits) for each in hashes]
    return np.where(np.isnan(words).any(axis=1), MISSING, _hash_words(*hashes))
