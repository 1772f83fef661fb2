"""pandas and dask DataFrames."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from chunkdist.containers import features
from chunkdist.containers.features import Layout
from chunkdist.containers.selection import Selection, as_list, following, require, usable
from chunkdist.containers.table import Axis, Table
from chunkdist.engine.scan import Source
from chunkdist.engine.strips import Strips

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


def _refuse_lists_as_text(frame: Any, names: list[Any]) -> None:
    for name, values in _first_values(frame, names).items():
        if values.dropna()[:1].astype(str).str.match(r"\[\s*-?\d.*\]$", flags=re.DOTALL).any():
            raise TypeError(
                f"Column {name!r} holds lists that have become text. If dask did that, set "
                "dask.config.set({'dataframe.convert-string': False}) before making the DataFrame."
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


def _layout(frame: Any, selection: Selection) -> Layout:
    label, names, in_memory = selection.label, frame.columns, isinstance(frame, pd.DataFrame)
    if label is not None and label not in names:
        if selection.like is None and label != frame.index.name:
            require([label], names, "label=")
        label = None
    dtypes, listed, positions = frame.dtypes.tolist(), names.tolist(), list(range(len(names)))
    if selection.columns is not None:
        require(wanted := as_list(selection.columns), names, "columns=")
        positions = names.get_indexer_for(wanted).tolist()
    positions = [n for n in positions if label is None or listed[n] != label]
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
        # Selecting first lets dask read only these columns.
        needed = pd.Index([*names, *[label] * (label is not None)], tupleize_cols=False).unique()
        layout = replace(layout, positions=needed.get_indexer(names.to_flat_index()).tolist())
        chosen = frame if list(needed) == list(frame.columns) else frame[list(needed)]
        source = Source(chosen, layout.dtype, len(types), layout)
        down = Axis((_dim(frame.index.name if label is None else label, "row"),), None)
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
