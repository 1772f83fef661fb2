"""Turn a DataFrame's columns into numbers."""

import unicodedata
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import repeat
from numbers import Real
from operator import length_hint
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from chunkdist.containers.integers import distinct_floats, distinct_floats_of_objects
from chunkdist.loops.numerics import FLOAT64

Kind = Literal[
    "number", "flag", "list", "date", "duration", "ordered", "category", "text", "nested"
]
NUMERIC = ("number", "flag", "list")
OBJECT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
    "boolean": "flag",
    "string": "text",
}
REAL = (Real, Decimal, np.bool_)


@dataclass(frozen=True)
class Column:
    """A column or variable, and how its values become numbers."""

    name: Hashable
    kind: Kind
    dtype: np.dtype = FLOAT64
    """The type of its numbers."""
    width: int = 1
    categories: tuple[Hashable, ...] = ()
    """Its categories, if they are ordered."""
    is_empty: bool = False
    """Whether it is known to hold no value, so that its type says nothing."""
    exact_integers: bool = False
    """Whether unequal integers have to stay unequal, though they may lose their size."""
    leaves_out_zeros: bool = False
    """Whether it is sparse, and 0 where it stores nothing."""
    is_nullable: bool = False
    """Whether its type can hold a gap, though that of its numbers cannot."""

    def named(self, name: Hashable) -> "Column":
        """The same as ``replace(self, name=name)``, which is slow for thousands of columns."""
        column = object.__new__(Column)
        vars(column).update(vars(self), name=name)
        return column

    @property
    def is_nominal(self) -> bool:
        return self.kind in ("category", "text", "flag")

    @property
    def names(self) -> list[Hashable]:
        return (
            [f"{self.name}[{n}]" for n in range(self.width)] if self.kind == "list" else [self.name]
        )


Encoding = Mapping[Hashable, Column]


def only_list(encoding: Encoding | None) -> Column | None:
    """The list column, if the features are one such column and no more."""
    columns = list((encoding or {}).values())
    return columns[0] if len(columns) == 1 and columns[0].kind == "list" else None


def differing_kinds(one: Encoding | None, other: Encoding | None) -> frozenset[Hashable]:
    own, theirs = one or {}, other or {}
    return frozenset(name for name in own if own[name].kind != theirs.get(name, own[name]).kind)


def common_encoding(*encodings: Encoding | None) -> Encoding:
    """For each name, the description that says the most."""
    columns = [column for each in reversed(encodings) for column in (each or {}).values()]
    columns.sort(key=lambda c: (not c.is_empty, c.kind == "ordered", c.kind == "category"))
    return {column.name: column for column in columns}


def encoded_like(column: Column, encoding: Encoding | None) -> Column:
    """The column as one of its name was encoded before, so that equal values get equal numbers."""
    before = (encoding or {}).get(column.name, column)
    if column.is_empty:
        return replace(before, is_empty=True)
    if before.is_empty or (before.kind in NUMERIC and column.kind in NUMERIC):
        return column
    shared = {*before.categories} & {*column.categories}
    if [c for c in before.categories if c in shared] != [
        c for c in column.categories if c in shared
    ]:
        raise ValueError(
            f"Column {column.name!r} orders its categories {list(column.categories)} here and "
            f"{list(before.categories)} in the other data. Give both the same order."
        )
    is_text_as_categories = before.kind == "text" and column.kind in ("ordered", "category")
    if before.kind in (column.kind, "ordered", "category") or is_text_as_categories:
        return before
    raise TypeError(
        f"Column {column.name!r} holds a {column.kind} value here and a {before.kind} value in "
        "the other data. Give both the same type."
    )


def _arrow_type(dtype: Any) -> Any:
    return dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else pa.null()


def is_nested(dtype: Any) -> bool:
    """Whether it is one of Arrow's lists, structs or maps."""
    return pa.types.is_nested(_arrow_type(dtype))


def _is_ordered(dtype: Any) -> bool:
    return bool(getattr(dtype, "ordered", False) or getattr(_arrow_type(dtype), "ordered", False))


def needs_values(dtype: Any) -> bool:
    """Whether a column of this type cannot be described without seeing a value."""
    is_list = hasattr(_arrow_type(dtype), "value_field")
    return is_list or _is_ordered(dtype) or dtype == np.dtype(object)


def _object_kind(present: pd.Series) -> Kind:
    if (inferred := infer_dtype(present)) in OBJECT_KINDS:
        return OBJECT_KINDS[inferred]
    is_mixed = inferred.startswith("mixed")
    real = is_mixed and all(issubclass(kind, REAL) for kind in set(map(type, present.array)))
    return "number" if real else "category"


def _list_column(name: Hashable, present: pd.Series) -> Column | None:
    if not len(present) or not isinstance(first := present.iloc[0], list | tuple | np.ndarray):
        return None
    inner = getattr(_arrow_type(present.dtype), "value_type", None)
    if inner and pa.types.is_nested(inner):
        return None
    cell = pd.Series(first, dtype=inner and pd.ArrowDtype(inner)) if np.ndim(first) == 1 else None
    if cell is None or (item := describe(name, cell.dtype, cell)).kind not in ("number", "flag"):
        return None
    types = set() if inner else set(map(getattr, present.array, repeat("dtype"), repeat(FLOAT64)))
    dtype = item.dtype if types <= {item.dtype} else FLOAT64
    return Column(name, "list", dtype, len(cell), is_nullable=True) if len(cell) else None


def describe(name: Hashable, dtype: Any, values: pd.Series | None = None) -> Column:
    """What a column holds. `values` has to be given where `needs_values` says so."""
    column = _describe(name, dtype, values)
    is_empty = values is not None and values[:1].isna().all() and values.isna().all()
    return replace(column, is_empty=True) if is_empty else column


def _describe(name: Hashable, dtype: Any, values: pd.Series | None) -> Column:
    if pa.types.is_struct(_arrow_type(dtype)) or pa.types.is_map(_arrow_type(dtype)):
        return Column(name, "nested")
    if values is not None and _is_ordered(dtype):
        ordered = pa.array(values).to_pandas() if isinstance(dtype, pd.ArrowDtype) else values
        return Column(name, "ordered", categories=tuple(ordered.cat.categories))
    if values is not None and needs_values(dtype):
        present = values.dropna()
        if as_list := _list_column(name, present):
            return as_list
        return Column(
            name, "nested" if len(present) and is_nested(dtype) else _object_kind(present)
        )
    if dtype.kind in "biuf":
        stored = np.dtype(getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", dtype))
        fill = dtype.fill_value if isinstance(dtype, pd.SparseDtype) else None
        kind: Kind = "flag" if dtype.kind == "b" else "number"
        leaves_out_zeros, is_nullable = not pd.isna(fill) and not fill, stored is not dtype
        return Column(
            name, kind, stored, leaves_out_zeros=leaves_out_zeros, is_nullable=is_nullable
        )
    if pa.types.is_decimal(_arrow_type(dtype)):
        return Column(name, "number")
    if dtype.kind == "c":
        raise TypeError(f"Column {name!r} is complex. Split it into real and imaginary columns.")
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return Column(name, "duration" if dtype.kind == "m" else "date")
    return Column(name, "text" if pd.api.types.is_string_dtype(dtype) else "category")


def numbers(name: str, values: pd.Series, exact_integers: bool = False) -> np.ndarray:
    """The values as floats. `name` says in a message where they are from."""
    if values.dtype == object and _object_kind(values.dropna()) not in NUMERIC:
        value = next(each for each in values.dropna() if not isinstance(each, REAL))
        raise TypeError(f"{name} holds {value!r}, which is not a number. Fix or drop it.")
    if values.dtype != object and describe(name, values.dtype).kind not in NUMERIC:
        raise TypeError(f"{name} holds {values.dtype}, not numbers. Convert or drop it.")
    floats = values.to_numpy(float, na_value=np.nan)
    if not exact_integers or values.dtype.kind in "bf":
        return floats
    if values.dtype.kind == "O":
        return distinct_floats_of_objects(values.to_numpy(object), floats)
    integers = values.fillna(0).to_numpy(f"{values.dtype.kind}8")
    return np.where(np.isnan(floats), np.nan, distinct_floats(integers))


def as_array(nested: Any, exact_integers: bool) -> np.ndarray:
    """Nested lists as an array. NumPy would make floats of integers around 2⁶³."""
    values = np.asarray(nested)
    is_guessed = exact_integers and isinstance(nested, list | tuple) and values.dtype.kind == "f"
    return np.array(nested, object) if is_guessed and (np.abs(values) >= 2**53).any() else values


def _lists(column: Column, values: pd.Series) -> np.ndarray:
    present = values.notna().to_numpy()
    cells = values if present.all() else values[present]
    if isinstance(values.dtype, pd.ArrowDtype):
        arrow = pa.array(cells)
        lengths = np.asarray(pc.list_value_length(arrow))
        items = pc.list_flatten(arrow)
        would_round = column.exact_integers and items.null_count
        flat = np.array(items.to_pylist(), object) if would_round else np.asarray(items)
    else:
        lengths = np.fromiter(map(length_hint, cells.array), int, len(cells))
        even = len(cells) and (lengths == column.width).all()
        flat = as_array(cells.tolist(), column.exact_integers).ravel() if even else np.empty(0)
    if (ragged := np.flatnonzero(lengths != column.width)).size:
        raise ValueError(
            f"Column {column.name!r} has {lengths[ragged[0]]} values in row "
            f"{cells.index[ragged[:1]].tolist()[0]!r}, and {column.width} in its first row. Pad or "
            "drop the rows that differ."
        )
    if flat.dtype.kind not in "biuf":
        objects = pd.Series(flat, dtype=object)
        flat = numbers(f"Column {column.name!r}", objects, column.exact_integers)
    elif column.exact_integers and flat.dtype.kind in "iu" and flat.itemsize == 8:
        flat = distinct_floats(flat)
    flat = flat.reshape(len(cells), column.width)
    if present.all():
        return flat
    filled = np.full((len(values), column.width), np.nan)
    filled[present] = flat
    return filled


def integers(column: Column, values: pd.Series) -> np.ndarray:
    """A column of whole numbers or truth values in its own type, of shape (rows, width)."""
    found = _lists(column, values) if column.kind == "list" else values.to_numpy()[:, None]
    if len(found) and found.dtype.kind not in "biu":
        raise ValueError(
            f"Column {column.name!r} has a gap or a value that is no integer, and so no bits. Drop "
            "those rows."
        )
    return found.astype(column.dtype, copy=False)


def _microseconds(values: pd.Series) -> np.ndarray:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype.kind == "m" or infer_dtype(values).startswith("timedelta"):
        elapsed = pd.to_timedelta(values)
    else:
        elapsed = pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (elapsed / pd.Timedelta(1, "us")).to_numpy(float, na_value=np.nan)


def spelling(value: Any) -> str:
    """A text that equal values share: 1 is 1.0, and is not "1"."""
    if isinstance(value, str):
        return f"text {_plain(value)}"
    is_number = issubclass(type(value), REAL) and abs(value) < np.inf
    return f"{'number' if is_number else 'other'} {_plain(value)}"


def _plain(value: Any) -> Any:
    """A value in one type and one Unicode form, also inside a tuple or an interval."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value))
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, pd.Interval):
        return pd.Interval(_plain(value.left), _plain(value.right), value.closed)
    if not issubclass(type(value), REAL) or not abs(value) < np.inf:
        return value
    if value == int(value):
        return int(value)
    nearest = float(str(value)) if isinstance(value, np.floating) else float(value)
    is_longer = isinstance(value, Decimal) and value != Decimal(repr(nearest))
    return str(value).rstrip("0") if is_longer else nearest


def factorized(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """As `pd.factorize`, which by itself takes Python's strings to end at a NUL."""
    if getattr(values.dtype, "storage", None) == "python" or values.dtype == object:
        # With something besides text among them, it compares them whole.
        at, distinct = pd.factorize(pd.Series([*values.array, None], dtype=object))
        return at[:-1], distinct
    return pd.factorize(values)


def _codes(values: pd.Series) -> np.ndarray:
    """Whole numbers from a hash, which needs no list of all categories; that could be long."""
    at, distinct = factorized(values)
    hashes = pd.util.hash_array(np.array([*map(spelling, distinct)], object), categorize=False)
    return np.append(hashes >> np.uint64(11), np.nan)[at]


def encode(column: Column, values: pd.Series) -> np.ndarray:
    """A column as floats of shape (rows, width), with NaN for what is missing."""
    if column.is_empty:
        return np.full(
            (len(values), column.width), np.nan, column.dtype if column.dtype.kind == "f" else float
        )
    if column.kind == "list":
        return _lists(column, values)
    if column.kind in ("date", "duration"):
        encoded = _microseconds(values)
    elif column.kind == "ordered":
        encoded = pd.Index(column.categories).get_indexer(values.astype(object)).astype(float)
        if (unknown := (encoded < 0) & values.notna().to_numpy()).any():
            raise ValueError(
                f"Column {column.name!r} holds {values[unknown].iloc[0]!r}, which is not among its "
                f"ordered categories {list(column.categories)}. Give all rows the same categories."
            )
        encoded[encoded < 0] = np.nan
    elif column.kind in ("category", "text"):
        encoded = _codes(values)
    else:
        encoded = numbers(f"Column {column.name!r}", values, column.exact_integers)
    return encoded[:, None]
