"""Turn a DataFrame's columns into numbers."""

from dataclasses import dataclass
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

Kind = Literal["number", "flag", "list", "date", "ordered", "nominal"]
NUMERIC = ("number", "flag", "list")
OBJECT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "timedelta", "timedelta64"], "date"),
    "boolean": "flag",
}
REAL = (Real, Decimal, np.bool_)
FLOAT64 = np.dtype("float64")


@dataclass(frozen=True)
class Column:
    name: Any
    kind: Kind
    dtype: np.dtype = FLOAT64
    """The type of its numbers."""
    width: int = 1
    categories: tuple[Any, ...] = ()

    @property
    def is_nominal(self) -> bool:
        return self.kind in ("nominal", "flag")

    @property
    def names(self) -> list[Any]:
        return (
            [f"{self.name}[{n}]" for n in range(self.width)] if self.kind == "list" else [self.name]
        )


def _arrow_type(dtype: Any) -> Any:
    return dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else pa.null()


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
    return "number" if real else "nominal"


def _list_column(name: Any, present: pd.Series) -> Column | None:
    if not len(present) or not isinstance(first := present.iloc[0], list | tuple | np.ndarray):
        return None
    inner = getattr(_arrow_type(present.dtype), "value_type", None)
    cell = pd.Series(first, dtype=inner and pd.ArrowDtype(inner)) if np.ndim(first) == 1 else None
    if cell is None or (item := describe(name, cell.dtype, cell)).kind not in ("number", "flag"):
        return None
    types = set() if inner else set(map(getattr, present.array, repeat("dtype"), repeat(FLOAT64)))
    dtype = item.dtype if types <= {item.dtype} else FLOAT64
    return Column(name, "list", dtype, len(cell)) if len(cell) else None


def describe(name: Any, dtype: Any, values: pd.Series | None = None) -> Column:
    """What a column holds. `values` has to be given where `needs_values` says so."""
    if values is not None and _is_ordered(dtype):
        ordered = pa.array(values).to_pandas() if isinstance(dtype, pd.ArrowDtype) else values
        return Column(name, "ordered", categories=tuple(ordered.cat.categories))
    if values is not None and needs_values(dtype):
        present = values.dropna()
        return _list_column(name, present) or Column(name, _object_kind(present))
    if dtype.kind in "biuf":
        stored = np.dtype(getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", dtype))
        return Column(name, "flag" if dtype.kind == "b" else "number", stored)
    if pa.types.is_decimal(_arrow_type(dtype)):
        return Column(name, "number")
    if dtype.kind == "c":
        raise TypeError(f"Column {name!r} is complex. Split it into real and imaginary columns.")
    return Column(
        name, "date" if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype) else "nominal"
    )


def numbers(name: Any, values: pd.Series) -> np.ndarray:
    if values.dtype == object and _object_kind(values.dropna()) not in NUMERIC:
        value = next(each for each in values.dropna() if not isinstance(each, REAL))
        raise TypeError(f"{name} holds {value!r}, which is not a number. Fix or drop it.")
    if values.dtype != object and describe(name, values.dtype).kind not in NUMERIC:
        raise TypeError(f"{name} holds {values.dtype}, not numbers. Convert or drop it.")
    return values.to_numpy(float, na_value=np.nan)


def _lists(column: Column, values: pd.Series) -> np.ndarray:
    present = values.notna().to_numpy()
    cells = values if present.all() else values[present]
    if isinstance(values.dtype, pd.ArrowDtype):
        arrow = pa.array(cells)
        lengths, flat = np.asarray(pc.list_value_length(arrow)), np.asarray(pc.list_flatten(arrow))
    else:
        lengths = np.fromiter(map(length_hint, cells.array), int, len(cells))
        even = len(cells) and (lengths == column.width).all()
        flat = np.array(cells.tolist()).ravel() if even else np.empty(0)
    if (ragged := np.flatnonzero(lengths != column.width)).size:
        raise ValueError(
            f"Column {column.name!r} has {lengths[ragged[0]]} values in row "
            f"{cells.index[ragged[:1]].tolist()[0]!r}, and {column.width} in its first row. Pad or "
            "drop the rows that differ."
        )
    if flat.dtype.kind not in "biuf":
        flat = numbers(f"Column {column.name!r}", pd.Series(flat, dtype=object))
    flat = flat.reshape(len(cells), column.width)
    if present.all():
        return flat
    filled = np.full((len(values), column.width), np.nan)
    filled[present] = flat
    return filled


def _microseconds(values: pd.Series) -> np.ndarray:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype.kind == "m" or infer_dtype(values).startswith("timedelta"):
        elapsed = pd.to_timedelta(values)
    else:
        elapsed = pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (elapsed / pd.Timedelta(1, "us")).to_numpy(float, na_value=np.nan)


def _spelling(value: Any) -> str:
    """Equal for equal values, whatever their types: 1 is 1.0, and is not "1"."""
    if issubclass(type(value), REAL) and np.isfinite(float(value)):
        return f"number {int(value) if value == int(value) else float(value)}"
    return f"text {value}" if isinstance(value, str) else f"other {value}"


def _codes(values: pd.Series) -> np.ndarray:
    """Whole numbers from a hash, which needs no list of all categories; that could be long."""
    at, distinct = pd.factorize(values)
    hashes = pd.util.hash_array(np.array([*map(_spelling, distinct)], object), categorize=False)
    return np.append(hashes >> np.uint64(11), np.nan)[at]


def encode(column: Column, values: pd.Series) -> np.ndarray:
    """Shape (rows, width), with NaN for what is missing."""
    if column.kind == "list":
        return _lists(column, values)
    if column.kind == "date":
        encoded = _microseconds(values)
    elif column.kind == "ordered":
        encoded = pd.Index(column.categories).get_indexer(values.astype(object)).astype(float)
        if (unknown := (encoded < 0) & values.notna().to_numpy()).any():
            raise ValueError(
                f"Column {column.name!r} holds {values[unknown].iloc[0]!r}, which is not among its "
                f"ordered categories {list(column.categories)}. Give all rows the same categories."
            )
        encoded[encoded < 0] = np.nan
    elif column.kind == "nominal":
        encoded = _codes(values)
    else:
        encoded = numbers(f"Column {column.name!r}", values)
    return encoded[:, None]
