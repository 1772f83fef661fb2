"""Keys: what ``by=``, ``exclude=`` and the like say about each row, as `words`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_object_dtype

from chunkdist.containers.matching import listing, positions_of
from chunkdist.containers.streams import from_arrow
from chunkdist.containers.words import MISSING, VAGUE_KINDS, KeyKind, as_one_word, kind_of, words_of
from chunkdist.rows.labels import is_row_number

GROUPING_ROLES = ("by", "labels", "classes")
"""The options whose columns without a window count only together, as the first word."""
CORPUS_ROLES = ("weights", "classes")
"""The options that, with two inputs, are about the second alone."""
HALF_A_NANOSECOND = 5e-10
ROUNDING = 1e-9  # Of a window. Whole numbers stay exact.


class Groups(NamedTuple):
    """The different groups or classes of some rows, in order of their words."""

    words: np.ndarray
    rows: np.ndarray
    """How many have each."""
    values: pd.DataFrame
    """Each as it was given."""

    @classmethod
    def of(cls, words: np.ndarray, rows: np.ndarray | None, values: pd.DataFrame) -> "Groups":
        at, distinct = pd.factorize(words)
        known = np.flatnonzero(at >= 0)
        counts = np.bincount(at[known], None if rows is None else rows[known]).astype(int)
        examples = np.empty(len(distinct), int)
        examples[at[known]] = known
        order = np.argsort(distinct)
        return cls(distinct[order], counts[order], values.iloc[examples[order]])

    def merge(self, other: "Groups") -> "Groups":
        if not len(self.words) or not len(other.words):
            return self if len(self.words) else other
        values = pd.concat([self.values, other.values])
        return self.of(np.r_[self.words, other.words], np.r_[self.rows, other.rows], values)

    def name(self, number: int | np.integer) -> str:
        values = tuple(self.values.iloc[[number]].astype(object).iloc[0])
        return repr(values if values[1:] else values[0])

    def absent_from(self, other: "Groups") -> np.ndarray:
        at = np.searchsorted(other.words, self.words)
        return np.flatnonzero(at == np.searchsorted(other.words, self.words, "right"))

    def lookalikes(self) -> np.ndarray:
        """The keys that differ from another only in case or outer spaces, with twins together."""
        columns = [column for _, column in self.values.items()]
        if not any(kind_of(column) in ("text", "any") for column in columns):
            return np.empty(0, int)
        folded = as_one_word([words_of(column.astype(object).map(_folded)) for column in columns])
        twins = np.flatnonzero(pd.Index(folded).duplicated(keep=False))
        return twins[np.argsort(folded[twins], kind="stable")]


def is_a_window(size: object) -> bool:
    return not (isinstance(size, Real) and not isinstance(size, bool) and size == 0)


def _folded(value: object) -> object:
    return value.strip().casefold() if isinstance(value, str) else value


@dataclass(frozen=True, eq=False)
class Key:
    """The columns that one option names or gives, for one input."""

    role: str
    """The option."""
    names: list[Hashable]
    kinds: list[KeyKind]
    roundings: list[float]
    """Each column's relative rounding error."""
    windows: list[Any]
    """For each column, as it was given: how far apart two values may lie. 0 asks for equality."""
    words: np.ndarray | None = None
    """The keys, of shape (rows, words). None if they come with a dask DataFrame's partitions."""
    groups: Groups | None = field(default=None, repr=False)
    """The groups of ``by=`` or ``classes=``, once the rows have been seen."""
    index: pd.Index | None = None
    """The labels of keys that came as a Series, and have yet to be matched with the rows."""
    is_named: bool = True

    @classmethod
    def like(
        cls, role: str, names: Sequence[Hashable], columns: Sequence[pd.Series], windows: list[Any]
    ) -> "Key":
        """A key without words, from some values of each column. `windows` may be empty."""
        if windows and len(windows) != len(names):
            raise ValueError(f"{role}= needs {len(windows)} columns, one for each of its windows.")
        kinds, roundings = [*map(kind_of, columns)], [*map(_rounding, columns)]
        return cls(role, list(names), kinds, roundings, windows or [0] * len(names))

    @classmethod
    def of(
        cls, role: str, names: Sequence[Hashable], columns: Sequence[pd.Series], windows: list[Any]
    ) -> "Key":
        return cls.like(role, names, columns, windows).read(columns)

    @classmethod
    def given(cls, role: str, values: Any, windows: list[Any]) -> "Key":
        """A key that was given as values: one for each row, or several."""
        values = values.compute() if hasattr(values, "compute") else values
        if hasattr(values, "to_pandas") and getattr(values, "indexes", None):  # A DataArray.
            values = values.to_pandas()
        parts = values if isinstance(values, list) else [values]
        is_labelled = any(isinstance(each, pd.Series | pd.DataFrame) for each in parts)
        frame = as_frame(role, values)
        columns = [column for _, column in frame.items()]
        key = cls.of(role, [role] * len(columns), columns, windows)
        return replace(key, index=frame.index if is_labelled else None, is_named=False)

    @property
    def has_window(self) -> list[bool]:
        return [*map(is_a_window, self.windows)]

    def read(self, columns: Sequence[pd.Series]) -> "Key":
        """The key with the words for these values of its columns."""
        are_measures = [has_one or self.role == "weights" for has_one in self.has_window]
        words = [*map(words_of, columns, are_measures)]
        if self.role not in GROUPING_ROLES:
            return replace(self, words=np.stack(words, axis=1))
        equal = [n for n, has_one in enumerate(self.has_window) if not has_one]
        group = (
            as_one_word([words[n] for n in equal]) if equal else np.zeros(len(words[0]), complex)
        )
        table = np.stack([group, *compress(words, self.has_window)], axis=1)
        if table.shape[1] > 1:
            table[np.isnan(table).any(axis=1), 0] = MISSING
        if self.role == "labels" or not equal:
            return replace(self, words=table)
        values = pd.DataFrame({n: columns[n].reset_index(drop=True) for n in equal}, copy=False)
        return replace(self, words=table, groups=Groups.of(table[:, 0], None, values))

    def in_order_of(self, labels: pd.Index | None, rows: int) -> np.ndarray:
        """The words for so many rows: by their labels, if both sides have some."""
        assert self.words is not None
        own = self.index
        if labels is not None and own is not None and not labels.equals(own):
            at = np.full(rows, -1) if own.has_duplicates else positions_of(labels, own)
            if (at < 0).any():
                raise ValueError(
                    f"{self.role}= is matched with the rows by label, and has no single value for "
                    f"{listing(labels[at < 0], 3)}. Give it the rows' index, or pass an array."
                )
            return self.words[at]
        if len(self.words) != rows:
            raise ValueError(
                f"{self.role}= has the length {len(self.words):,}, and there are {rows:,} rows. "
                "Give one value for each row."
            )
        return self.words


def _is_column(value: object) -> bool:
    return isinstance(value, list) or bool(getattr(value, "ndim", 0))


def as_frame(role: str, values: Any) -> pd.DataFrame:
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
        columns = [as_frame(role, each) for each in values]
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


def require_matching(own: Key, theirs: Key, is_indexed: bool) -> None:
    if len(own.kinds) != len(theirs.kinds):
        raise ValueError(
            f"{own.role}= gives {len(own.kinds)} key column(s) for one input and "
            f"{len(theirs.kinds)} for the other. Give both as many."
        )
    for name, one, other in zip(own.names, own.kinds, theirs.kinds):
        if one != other and one not in VAGUE_KINDS and other not in VAGUE_KINDS:
            raise TypeError(
                f"The key {name!r} holds {one} in one input and {other} in the other, which can "
                "never be equal. Give both the same type."
            )
    # An index has put its rows in groups, but may be searched with other widths.
    is_as_grouped = own.role == "exclude" or own.has_window == theirs.has_window
    if own.windows != theirs.windows and not (is_indexed and is_as_grouped):
        raise ValueError(
            f"{own.role}= has the windows {own.windows} for one input and {theirs.windows} for "
            "the other. Give both the same."
        )


class Window(NamedTuple):
    """How far apart the words of two keys may lie: `size`, and `rounding` times their magnitude."""

    size: float
    rounding: float = 0


def windows_of(keys: Sequence[Key]) -> list[Window]:
    """The window of each column of one option, given that option's keys of all inputs."""
    first = keys[0]
    kinds = (max(each, key=_clarity) for each in zip(*(key.kinds for key in keys)))
    roundings = map(max, zip(*(key.roundings for key in keys)))
    return [
        _window(first.role, name, kind, size, rounding) if has_one else Window(0)
        for name, kind, size, rounding, has_one in zip(
            first.names, kinds, first.windows, roundings, first.has_window
        )
    ]


def _clarity(kind: KeyKind) -> tuple[bool, bool]:
    return kind not in VAGUE_KINDS, kind != "unknown"


def _rounding(values: pd.Series) -> float:
    dtype = values.dtype.categories.dtype if values.dtype == "category" else values.dtype
    if is_object_dtype(dtype) and infer_dtype(values) in (
        "floating",
        "mixed-integer-float",
        "decimal",
    ):
        return float(np.finfo(float).eps)
    return float(np.finfo(getattr(dtype, "numpy_dtype", dtype)).eps) if dtype.kind == "f" else 0


def _window(role: str, name: Hashable, kind: KeyKind, size: Any, rounding: float) -> Window:
    is_number = isinstance(size, Real) and not isinstance(size, bool | np.timedelta64)
    if kind == "unknown":  # No key is there, so any window will do.
        return Window(0)
    if kind in ("text", "bytes", "any"):
        raise TypeError(
            f"{role}= has a window for {name!r}, which holds text or mixed values, and those are "
            "only equal or unequal. Give it the window 0, or convert it to numbers or dates."
        )
    if kind == "numbers":
        if is_number and size > 0:
            return Window(float(size) + min(float(size) * ROUNDING, 0.25), rounding)
        raise ValueError(f"{name!r} holds numbers, so give a window from 0 up, not {size!r}.")
    try:
        span = pd.NaT if is_number or str(size).isdigit() else pd.Timedelta(size)
    except ValueError:
        span = pd.NaT
    if not span >= pd.Timedelta(0):
        raise ValueError(
            f"{name!r} holds {kind}, so give a window such as '30D' or '12h', not {size!r}."
        )
    return Window(span / pd.Timedelta(1, "s") + HALF_A_NANOSECOND)
