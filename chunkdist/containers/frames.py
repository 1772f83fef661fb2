"""pandas and dask DataFrames."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from chunkdist.containers import features
from chunkdist.containers.coordinates import data_array
from chunkdist.containers.features import NUMERIC, Column, Layout
from chunkdist.containers.table import Axis, Selection, Table, float_type, listing
from chunkdist.engine.scan import Source
from chunkdist.engine.strips import Strips

CONVERTED_AT_ONCE = 2**21  # Cells; a larger DataFrame is converted as its rows are read.


class FrameTable(Table):
    def reordered(self, order: np.ndarray) -> Self:
        values = self.source.values
        if isinstance(values, np.ndarray):
            return super().reordered(order)
        if self.source.is_frame:
            source = replace(self.source, split=_Reordered(self.source.split, order))
        elif self.transposed:
            source = replace(self.source, values=replace(values, frame=values.frame.iloc[order]))
        else:
            source = replace(
                self.source, values=replace(values, split=_Reordered(values.split, order))
            )
        return self.with_order(source, order)

    def matrix(self, values: Any, name: str, sides: Any) -> Any:
        if self.lazy:
            return data_array(values, name, sides)
        values = super().matrix(values, name, sides)
        return pd.DataFrame(values, self.samples.index, sides[1][0].index, copy=False)

    def neighbors(self, edges: Strips, name: str, k: int, corpus: Axis) -> Any:
        return edges.frame()

    def column(self, table: Strips, name: str) -> Any:
        return self.scores(table)[name]

    def scores(self, table: Strips) -> Any:
        index, divisions = self.samples.index, None
        if table.lazy and index is not None and index.nlevels == 1 and index.dtype != "category":
            if index.is_monotonic_increasing and index.is_unique:
                divisions = tuple(index[[*(span.start for _, span, _ in table.grid), -1]])
        return table.frame(divisions)

    def statistic(self, values: np.ndarray) -> Any:
        names = self.features.index
        return pd.Series(values, names) if values.ndim == 1 else pd.DataFrame(values, names, names)


@dataclass(frozen=True, eq=False)
class _Reordered:
    split: Any
    order: np.ndarray

    def __call__(self, frame: pd.DataFrame) -> Any:
        part = self.split(frame)
        return part._replace(values=part.values[:, self.order])


@dataclass(frozen=True, eq=False)
class _Sliceable:
    """A DataFrame that gives numbers for just the rows asked for."""

    frame: pd.DataFrame
    split: Any
    shape: tuple[int, int]

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self.split(self.frame.iloc[key[0]]).values[:, key[1]]


def require(wanted: list[Any], available: Any, option: str) -> None:
    for name in wanted:
        if name not in available:
            close = get_close_matches(str(name), [str(each) for each in available], 1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"There are {listing(list(available))}."
            )
            raise ValueError(f"{option} names {name!r}, which is not a column. {hint}")


def as_list(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def usable(columns: list[Column | Any], selection: Selection) -> list[bool]:
    """Which of these described columns are features. Others are refused, unless that is waived."""
    takes_all = selection.mixed and not selection.transposed and not selection.numeric_only
    fit = [takes_all or column.kind in NUMERIC for column in columns]
    if not all(fit) and not selection.numeric_only:
        raise TypeError(
            f"Not numeric: {listing([c.name for c, ok in zip(columns, fit) if not ok])}. Choose "
            "features with columns=, leave these out with numeric_only=True, name rows by one "
            "with label=, or use the metric 'gower'. (dask reads lists and decimals as text "
            "unless its option 'dataframe.convert-string' is False.)"
        )
    if not any(fit):
        raise ValueError("The data have no numeric columns to use as features.")
    return fit


def following(
    column: Column, encoding: dict[Hashable, Column] | None, values: Any = None
) -> Column:
    """The column as it was encoded before, so that equal values get equal numbers."""
    before = (encoding or {}).get(column.name, column)
    if before.kind in NUMERIC and column.kind in NUMERIC:
        return column
    is_empty = values is not None and values.isna().all()
    if before.kind == column.kind or before.kind in ("ordered", "nominal") or is_empty:
        return before
    raise TypeError(
        f"Column {column.name!r} holds a {column.kind} value here and a {before.kind} in the "
        "other data. Give both the same type."
    )


def _first_values(frame: Any, names: list[Any]) -> dict[Any, pd.Series]:
    """For each column, a partition in which it has a value."""
    found: dict[Any, pd.Series] = {}
    for delayed in frame[names].to_delayed() if names else ():
        part = delayed.compute()
        found |= {
            name: part[name] for name in names if name not in found or found[name].isna().all()
        }
        if not any(values.isna().all() for values in found.values()):
            break
    return found


def _as_frame(series: Any, selection: Selection) -> tuple[Any, Selection]:
    """A second input that is a Series is one sample; otherwise it is one column."""
    if selection.like is None or selection.transposed:
        return series.to_frame(), replace(selection, columns=None, label=None)
    series = series if isinstance(series, pd.Series) else series.compute()
    if selection.like.features.index is not None and series.name in (selection.like.encoding or ()):
        if (
            series.dtype == object
            and features.describe(series.name, series.dtype, series).kind == "list"
        ):
            return series.to_frame(), selection
    return series.to_frame().T.infer_objects(), selection


def unwrap(frame: Any, selection: Selection) -> Table:
    selection.refuse("a DataFrame", "dim")
    if frame.ndim == 1:
        frame, selection = _as_frame(frame, selection)
    label, names, in_memory = selection.label, frame.columns, isinstance(frame, pd.DataFrame)
    if label is not None and label not in names:
        if selection.like is None and label != frame.index.name:
            require([label], names, "label=")
        label = None
    positions = list(range(len(names)))
    if selection.columns is not None:
        require(wanted := as_list(selection.columns), names, "columns=")
        positions = names.get_indexer_for(wanted).tolist()
    positions = [n for n in positions if label is None or names[n] != label]

    dtypes, listed = frame.dtypes.tolist(), names.tolist()
    if selection.numeric_only:
        positions = [n for n in positions if dtypes[n].kind != "c"]
    unclear = [n for n in positions if features.needs_values(dtypes[n])]
    if in_memory:
        shown = {n: frame.iloc[:, n] for n in unclear}
    else:
        found = _first_values(frame, [listed[n] for n in unclear])
        shown = {n: found[listed[n]] for n in unclear}
    columns = [features.describe(listed[n], dtypes[n], shown.get(n)) for n in positions]
    if selection.mixed and selection.encoding:
        cells = [frame.iloc[:, n] if in_memory else None for n in positions]
        columns = [
            following(column, selection.encoding, each) for column, each in zip(columns, cells)
        ]
    fit = usable(columns, selection)
    columns, positions = (list(compress(each, fit)) for each in (columns, positions))
    types = [column.dtype for column in columns for _ in range(column.width)]
    layout = Layout(columns, positions, label, float_type(types))

    if in_memory:
        index, shape = layout.labels(frame), (len(frame), len(types))
        values: Any = _Sliceable(frame, layout, shape)
        values = layout(frame).values if shape[0] * shape[1] <= CONVERTED_AT_ONCE else values
        source = Source(values, layout.dtype, len(types))
        down = Axis((_dim(index.name, "row"),), (len(frame),), index)
    else:
        # Selecting first lets dask read only these columns.
        needed = list(dict.fromkeys([listed[n] for n in positions] + [label] * (label is not None)))
        layout = replace(layout, positions=[needed.index(listed[n]) for n in positions])
        source = Source(
            frame if needed == listed else frame[needed], layout.dtype, len(types), layout
        )
        down = Axis((_dim(frame.index.name if label is None else label, "row"),), None)
    if any(column.kind == "list" for column in columns):
        names = pd.Index([name for column in columns for name in column.names], tupleize_cols=False)
    else:
        names = names if positions == list(range(len(names))) else names[positions]
    across = Axis((_dim(names.name, "column"),), (len(names),), names)
    nominal = np.repeat(
        [c.kind in ("nominal", "flag") for c in columns], [c.width for c in columns]
    )
    samples, feature_axis = (across, down) if selection.transposed else (down, across)
    return FrameTable(
        source, samples, feature_axis, types, not in_memory, selection.transposed,
        False if selection.transposed else nominal, {column.name: column for column in columns},
    )  # fmt: skip


def _dim(name: Any, default: str) -> str:
    return default if name is None else str(name)
