"""pandas and dask DataFrames."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import dask
import numpy as np
import pandas as pd

from chunkdist.containers import features
from chunkdist.containers.layout import Layout
from chunkdist.containers.results import Strips
from chunkdist.containers.selection import Selection, as_list, following, require, usable
from chunkdist.containers.table import Axis, Table
from chunkdist.prepare.scan import Source

CONVERTED_AT_ONCE = 2**21  # Cells; a larger DataFrame is converted as its rows are read.


class FrameTable(Table):
    def reordered(self, order: np.ndarray) -> Self:
        values = self.source.values
        if isinstance(values, np.ndarray):
            return super().reordered(order)
        if self.source.is_frame:
            source = replace(self.source, split=replace(self.source.split, order=order))  # type: ignore[type-var]
        elif self.transposed:
            source = replace(self.source, values=replace(values, frame=values.frame.iloc[order]))
        else:
            layout = replace(values.layout, order=order)
            source = replace(self.source, values=replace(values, layout=layout))
        return self.with_order(source, order)

    def matrix(self, values: Any, name: str, sides: Any) -> Any:
        if self.lazy:
            from chunkdist.containers.coordinates import data_array  # xarray is slow to import.

            return data_array(values, name, sides)
        values = super().matrix(values, name, sides)
        return pd.DataFrame(values, self.samples.index, sides[1][0].index, copy=False)

    def neighbors(self, edges: Strips, name: str, k: int, corpus: Axis) -> Any:
        return edges.frame()

    def column(self, table: Strips, name: str) -> Any:
        return self.scores(table)[name]

    def scores(self, table: Strips) -> Any:
        index = self.samples.index
        if not table.lazy or index is None or index.nlevels > 1 or index.dtype == "category":
            return table.frame()
        edges = [*(span.start for _, span, _ in table.grid), -1]
        is_sorted = index.is_monotonic_increasing and index.is_unique
        return table.frame(tuple(index[edges]) if is_sorted else None)

    def statistic(self, values: np.ndarray) -> Any:
        names = self.features.index
        return pd.Series(values, names) if values.ndim == 1 else pd.DataFrame(values, names, names)


@dataclass(frozen=True, eq=False)
class _Sliceable:
    """A DataFrame that gives numbers for just the rows asked for."""

    frame: pd.DataFrame
    layout: Layout
    shape: tuple[int, int]

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self.layout.values(self.frame.iloc[key[0]], key[1])


def _first_value(values: pd.Series) -> pd.Series:
    return values.dropna()[:1]


def _first_values(frame: Any, names: list[Any]) -> dict[Any, pd.Series]:
    """Some of each column's values: its first partition, or else the first from each partition."""
    if not names:
        return {}
    part = frame[names].to_delayed()[0].compute()
    empty = [name for name in names if part[name].isna().all()]
    later = dask.compute(*(frame[n].map_partitions(_first_value, meta=part[n][:0]) for n in empty))
    return {name: part[name] for name in names} | dict(zip(empty, later))


def _refuse_lists_as_text(frame: Any, names: list[Any]) -> None:
    for name, values in _first_values(frame, names).items():
        if values.dropna()[:1].astype(str).str.match(r"\[\s*-?\d.*\]$", flags=re.DOTALL).any():
            raise TypeError(
                f"Column {name!r} holds lists as text. Keep them as a list column in Parquet. (In "
                "Python, dask makes text of them unless its 'dataframe.convert-string' is False.)"
            )


def _as_frame(series: Any, selection: Selection) -> tuple[Any, Selection]:
    """A second input that is a Series is one sample; otherwise it is one column."""
    if selection.like is None or selection.transposed:
        return series.to_frame(), replace(selection, columns=None, label=None)
    series = series if isinstance(series, pd.Series) else series.compute()
    if series.name in (selection.like.encoding or ()):
        column = features.describe(series.name, series.dtype, series)
        if column.kind == "list":
            return series.to_frame(), selection
    return series.to_frame().T.infer_objects(), selection


def _positions(names: pd.Index, wanted: list[Any], option: str) -> list[int]:
    """A name may stand for several columns: repeated ones, or a MultiIndex's group."""
    require(wanted, names, option)
    everything = np.arange(len(names))
    return [int(n) for name in wanted for n in np.atleast_1d(everything[names.get_loc(name)])]


def _label_position(frame: Any, selection: Selection) -> int | None:
    label, names = selection.label, frame.columns
    if not isinstance(label, Hashable):
        raise TypeError(f"label={label!r} must be the name of one column.")
    if label is None or (label not in names and (selection.optional or label == frame.index.name)):
        return None
    found = _positions(names, [label], "label=")
    if found[1:]:
        raise ValueError(f"label={label!r} names {len(found)} columns. Rename all but one.")
    return found[0]


def _layout(frame: Any, selection: Selection) -> Layout:
    label, names = _label_position(frame, selection), frame.columns
    in_memory = isinstance(frame, pd.DataFrame)
    dtypes, listed, positions = frame.dtypes.tolist(), names.tolist(), list(range(len(names)))
    if selection.columns is not None:
        positions = _positions(names, as_list(selection.columns), "columns=")
    positions = [n for n in positions if n != label]
    if selection.numeric_only:
        positions = [n for n in positions if dtypes[n].kind != "c"]
    unclear = [n for n in positions if features.needs_values(dtypes[n])]
    if in_memory:
        shown = {n: frame.iloc[:, n] for n in (positions if selection.mixed else unclear)}
    else:
        found = _first_values(frame, [listed[n] for n in unclear])
        shown = {n: found[listed[n]] for n in unclear}
    columns = [features.describe(listed[n], dtypes[n], shown.get(n)) for n in positions]
    if selection.mixed:
        columns = [
            following(c, selection.encoding, shown.get(n)) for c, n in zip(columns, positions)
        ]
    if not in_memory and not selection.mixed and not selection.numeric_only:
        _refuse_lists_as_text(frame, [c.name for c in columns if c.kind == "nominal"])
    fit = usable(columns, selection)
    return Layout(list(compress(columns, fit)), list(compress(positions, fit)), label)


def unwrap(frame: Any, selection: Selection) -> Table:
    selection.refuse("a DataFrame", "dim")
    if frame.ndim == 1:
        frame, selection = _as_frame(frame, selection)
    layout = _layout(frame, selection)
    columns, label, types = layout.columns, layout.label, layout.types
    names = frame.columns if layout.takes_all(frame) else frame.columns[layout.positions]
    if isinstance(frame, pd.DataFrame):
        index, shape = layout.labels(frame), (len(frame), len(types))
        small = shape[0] * shape[1] <= CONVERTED_AT_ONCE
        values = layout.values(frame) if small else _Sliceable(frame, layout, shape)
        source = Source(values, layout.dtype, len(types))
        down = Axis((_dim(index.name, "row"),), (len(frame),), index)
    else:
        down = Axis(
            (_dim(frame.index.name if label is None else frame.columns[label], "row"),), None
        )
        needed = sorted({n for n in (*layout.positions, label) if n is not None})
        if frame.columns.is_unique and len(needed) < len(frame.columns):
            frame = frame[frame.columns[needed].tolist()]  # So that dask reads only these.
            at = {position: n for n, position in enumerate(needed)}
            layout = Layout(
                columns, [at[n] for n in layout.positions], None if label is None else at[label]
            )
        source = Source(frame, layout.dtype, len(types), layout)
    if layout.has_lists:
        names = pd.Index([name for column in columns for name in column.names], tupleize_cols=False)
    across = Axis((_dim(names.name, "column"),), (len(names),), names)
    lazy, encoding = source.is_frame, {column.name: column for column in columns}
    if selection.transposed:
        return FrameTable(source, across, down, types, lazy, transposed=True)
    nominal = np.repeat([c.is_nominal for c in columns], [c.width for c in columns])
    return FrameTable(source, down, across, types, lazy, nominal=nominal, encoding=encoding)


def _dim(name: Any, default: str) -> str:
    return default if name is None else str(name)
