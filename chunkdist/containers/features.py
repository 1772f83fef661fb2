"""Turn a DataFrame's columns into numbers."""

from dataclasses import dataclass
from functools import cached_property
from operator import length_hint
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_list_like

from chunkdist.containers.table import float_type
from chunkdist.engine.rows import Part

Kind = Literal["number", "flag", "list", "date", "ordered", "nominal"]
NUMERIC = ("number", "flag", "list")
OBJECT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "timedelta", "timedelta64"], "date"),
    "boolean": "flag",
}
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


def needs_values(dtype: Any) -> bool:
    """Whether a column of this type cannot be described without seeing a value."""
    ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    return ordered or dtype == np.dtype(object) or hasattr(_arrow_type(dtype), "value_field")


def describe(name: Any, dtype: Any, values: pd.Series | None = None) -> Column:
    """What a column holds. `values` has to be given where `needs_values` says so."""
    if values is not None and needs_values(dtype):
        if isinstance(dtype, pd.CategoricalDtype):
            return Column(name, "ordered", categories=tuple(values.cat.categories))
        present = values.dropna()
        if len(present) and is_list_like(present.iloc[0], allow_sets=False):
            inner = getattr(_arrow_type(dtype), "value_type", None)
            cell = pd.Series(present.iloc[0], dtype=inner and pd.ArrowDtype(inner))
            item = describe(name, cell.dtype, cell)
            if (
                item.kind in ("number", "flag")
                and len(cell)
                and not isinstance(present.iloc[0], dict)
            ):
                return Column(name, "list", item.dtype, len(cell))
        return Column(name, OBJECT_KINDS.get(infer_dtype(present), "nominal"))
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


def is_numeric(series: pd.Series) -> bool:
    """Whether every metric takes this column."""
    return series.dtype.kind != "c" and describe(series.name, series.dtype, series).kind in NUMERIC


def numbers(name: Any, values: pd.Series) -> np.ndarray:
    if values.dtype == object and OBJECT_KINDS.get(infer_dtype(values.dropna())) not in NUMERIC:
        odd = (v for v in values.dropna() if OBJECT_KINDS.get(infer_dtype([v])) not in NUMERIC)
        if (value := next(odd, None)) is not None:
            raise TypeError(f"{name} holds {value!r}, which is not a number. Fix or drop it.")
    elif values.dtype != object and describe(name, values.dtype).kind not in NUMERIC:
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
        # A hash needs no list of categories, which may be as long as the data.
        codes = pd.util.hash_array(values.to_numpy(object)) >> np.uint64(11)
        encoded = np.where(values.isna(), np.nan, codes)
    else:
        encoded = numbers(f"Column {column.name!r}", values)
    return encoded[:, None]


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a DataFrame's features and labels are. Calling it takes a partition apart."""

    columns: list[Column]
    positions: list[int]
    label: Any
    order: np.ndarray | None = None
    """Of the features, if not as the columns give them."""

    @cached_property
    def types(self) -> list[np.dtype]:
        return [column.dtype for column in self.columns for _ in range(column.width)]

    @cached_property
    def dtype(self) -> np.dtype:
        return float_type(self.types)

    @cached_property
    def has_lists(self) -> bool:
        return any(column.kind == "list" for column in self.columns)

    def takes_all(self, frame: pd.DataFrame) -> bool:
        return self.positions == list(range(len(frame.columns)))

    def values(self, frame: pd.DataFrame, part: slice = slice(None)) -> np.ndarray:
        """The numbers for some of the features."""
        if self.has_lists or self.order is not None:
            values = self._numbers(frame, slice(None))
            return values[:, part if self.order is None else self.order[part]]
        return self._numbers(frame, part)

    def _numbers(self, frame: pd.DataFrame, part: slice) -> np.ndarray:
        columns = self.columns[part]
        own = frame.iloc[:, part if self.takes_all(frame) else self.positions[part]]
        is_plain = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(own.dtypes))
        if is_plain and all(column.kind in ("number", "flag") for column in columns):
            return own.to_numpy(self.dtype)
        if self.has_lists:  # So that a message can name a row.
            own = own.set_axis(self.labels(frame))
        parts = [encode(column, own.iloc[:, n]) for n, column in enumerate(columns)]
        return np.hstack(parts, dtype=self.dtype) if parts[1:] else np.asarray(parts[0], self.dtype)

    def labels(self, frame: pd.DataFrame) -> pd.Index:
        # A copy, since a column's values may keep the whole partition alive.
        return frame.index if self.label is None else pd.Index(frame[self.label], copy=True)

    def __call__(self, frame: pd.DataFrame) -> Part:
        return Part(self.values(frame), self.labels(frame))
