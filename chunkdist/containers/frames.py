"""pandas and dask DataFrames."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from chunkdist.containers import features
from chunkdist.containers.keys import Key
from chunkdist.containers.layout import FrameLayout, key_columns, named_columns
from chunkdist.containers.lining_up import beside, guarded, hashes_in
from chunkdist.containers.selection import Selection, key_names, names_in, require_names
from chunkdist.containers.table import Axis, BlockTables, MatrixSide, Table
from chunkdist.containers.types import Array, ColumnResult, Frame, MatrixResult, StatisticResult
from chunkdist.rows.bits import WORD_TYPE
from chunkdist.rows.included import Included
from chunkdist.rows.labels import is_row_number
from chunkdist.rows.source import Source
from chunkdist.runtime.collections import partitions_of
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.tasks import Call, same, shared

if TYPE_CHECKING:
    import dask.dataframe as dd

CONVERTED_AT_ONCE = 2**21  # Cells; a larger DataFrame is converted as its rows are read.


class FrameTable(Table):
    """The table of a pandas or dask DataFrame."""

    def _source_with_columns_in(self, order: np.ndarray) -> Source:
        source, data = self.source, self.source.data
        if isinstance(source.split, FrameLayout):
            return replace(source, split=replace(source.split, order=order))
        if isinstance(data, _Sliceable):
            return replace(source, data=replace(data, layout=replace(data.layout, order=order)))
        return super()._source_with_columns_in(order)

    def _source_of_words(self, words: int) -> Source:
        source, data = replace(self.source, dtype=WORD_TYPE, columns=words), self.source.data
        if isinstance(source.split, FrameLayout):
            return replace(source, split=replace(source.split, gives_bits=True))
        if isinstance(data, _Sliceable):
            return replace(source, data=replace(data.layout, gives_bits=True).values(data.frame))
        return super()._source_of_words(words)

    def matrix(
        self, values: Array, name: str, sides: tuple[MatrixSide, MatrixSide]
    ) -> MatrixResult:
        if not isinstance(values, np.ndarray):
            from chunkdist.containers.coordinates import data_array  # xarray is slow to import.

            return data_array(values, name, sides)
        matrix = pd.DataFrame(values, sides[0].axis.index, sides[1].axis.index, copy=False)
        matrix.attrs["kind"] = name
        return matrix

    def neighbors(self, edges: BlockTables, name: str, k: int, corpus: Axis) -> Frame:
        return edges.frame()

    def column(self, tables: BlockTables, name: str) -> ColumnResult:
        return self.scores(tables)[name]

    def scores(self, tables: BlockTables) -> Frame:
        index = self.samples.index
        if tables.is_lazy and self._has_label_column:
            tables = replace(tables, like=guarded(tables.like, self.source.data))
        elif tables.is_lazy and self.needs_lining_up:
            return self._beside(tables)
        if not tables.is_lazy or index is None or index.nlevels > 1 or index.dtype == "category":
            return tables.frame()
        edges = [*(block.rows.start for block in tables.grid), -1]
        is_sorted = index.is_monotonic_increasing and index.is_unique
        return tables.frame(tuple(index[edges]) if is_sorted else None)

    def stored_rows(self, stored: "dd.DataFrame") -> "dd.DataFrame":
        from dask.dataframe.utils import make_meta

        if not (self._has_label_column or self.needs_lining_up):
            return stored
        empty = make_meta(stored)
        if (meta := guarded(empty, self.source.data)) is not empty:
            return stored.map_partitions(same, meta=meta, enforce_metadata=False)
        if self._has_label_column or self.source.is_shuffled:
            return stored
        # Whatever was staged is gone by then, so the rows are read again.
        split, parts = self.source.split, [*map(shared, partitions_of(stored).keys)]
        hashes = [Call(hashes_in, split, key) for key in partitions_of(self.source.data).keys]
        return self._beside(BlockTables(Grid(()), parts, empty, hashes))

    @property
    def _has_label_column(self) -> bool:
        """Whether it is a dask DataFrame whose rows go by ``label=``, and not by its index."""
        layout = self.source.split
        has_label = isinstance(layout, FrameLayout) and (
            layout.label is not None or self.is_relabelled
        )
        return has_label and not self.is_transposed

    @property
    def needs_lining_up(self) -> bool:
        index, source = self.samples.index, self.source
        if not source.is_dask_frame or self.is_transposed or self._has_label_column:
            return False
        if index is None or self.samples.is_renumbered or not index.is_unique:
            return True
        return source.is_shuffled and index.name is None  # Its numbers came after the shuffle.

    def _beside(self, tables: BlockTables) -> Frame:
        assert self.source.split is not None
        return beside(self.source.data, self.source.split, tables, self.tells_copies_apart)

    def statistic(self, values: np.ndarray) -> StatisticResult:
        names = self.features.index
        return pd.Series(values, names) if values.ndim == 1 else pd.DataFrame(values, names, names)


class StreamTable(FrameTable):
    """The table of a staged stream. The user has no dask DataFrame to line results up with."""

    @property
    def _has_label_column(self) -> bool:
        return False

    @property
    def needs_lining_up(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class _Sliceable:
    """A DataFrame that gives numbers for just the rows asked for."""

    frame: pd.DataFrame
    layout: FrameLayout
    shape: tuple[int, int]

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self.layout.values(self.frame.iloc[key[0]], key[1])


def _first_value(values: pd.Series) -> pd.Series:
    return values.dropna()[:1]


def _first_values(frame: Frame, names: list[Hashable]) -> dict[Hashable, pd.Series]:
    """Some of each column's values: its first partition, or else the first from each partition."""
    if not names:
        return {}
    first = frame[names].to_delayed()[0].compute()
    empty = [name for name in names if first[name].isna().all()]
    later = dask.compute(*(frame[n].map_partitions(_first_value, meta=first[n][:0]) for n in empty))
    return {name: first[name] for name in names} | dict(zip(empty, later))


def _refuse_lists_as_text(frame: Frame, names: list[Hashable]) -> None:
    for name, values in _first_values(frame, names).items():
        if values.dropna()[:1].astype(str).str.match(r"\[\s*-?\d.*\]$", flags=re.DOTALL).any():
            raise TypeError(
                f"Column {name!r} holds lists as text. Keep them as a list column in Parquet. (In "
                "Python, dask makes text of them unless its 'dataframe.convert-string' is False.)"
            )


def _as_frame(series: Any, selection: Selection) -> tuple[Any, Selection]:
    """A Series is one column. As a second input it is one sample, unless it holds lists."""
    if selection.first is None or selection.between_columns:
        return series.to_frame(), replace(selection, columns=None, label=None)
    column = series.to_frame()
    names = [name for name in selection.earlier_encoding if isinstance(name, str)]
    is_a_row = isinstance(series, pd.Series) and any(name in series.index for name in names)
    if not is_a_row and _describe(column, [0], selection)[0].kind == "list":
        return column, replace(selection, columns=None)
    series = series if isinstance(series, pd.Series) else series.compute()
    return series.to_frame().T.infer_objects(), selection


def _positions(names: pd.Index, wanted: list[Any], option: str) -> list[int]:
    """Where the columns of these names are. A name may repeat, or be a MultiIndex's group."""
    require_names(wanted, names, option)
    everything = np.arange(len(names))
    return [int(n) for name in wanted for n in np.atleast_1d(everything[names.get_loc(name)])]


def _label_position(frame: Frame, selection: Selection) -> int | None:
    label, names = selection.label, frame.columns
    if not isinstance(label, Hashable):
        raise TypeError(f"label={label!r} must be the name of one column.")
    if label is None or (
        label not in names and (selection.may_be_for_other or label == frame.index.name)
    ):
        return None
    found = _positions(names, [label], "label=")
    if found[1:]:
        raise ValueError(f"label={label!r} names {len(found)} columns. Rename all but one.")
    return found[0]


def _describe(frame: Frame, positions: list[int], selection: Selection) -> list[features.Column]:
    """Describe columns by their types, and by their values where types do not say enough."""
    dtypes, names = frame.dtypes.tolist(), frame.columns.tolist()
    in_memory = isinstance(frame, pd.DataFrame)
    known = selection.encoding or {}
    # Wide tables have few types. Hashing one with many categories would be slow.
    first_of_type = {id(dtypes[n]): n for n in reversed(positions)}
    alike = {key: features.describe(names[n], dtypes[n]) for key, n in first_of_type.items()}
    need_values = {key for key, n in first_of_type.items() if features.needs_values(dtypes[n])}
    by_type = {n: alike[id(dtypes[n])].named(names[n]) for n in positions}

    def is_unclear(n: int) -> bool:
        kind = by_type[n].kind
        may_be_empty = in_memory and (selection.kinds == "mixed" or kind not in features.NUMERIC)
        has_changed = selection.kinds == "mixed" and known.get(names[n], by_type[n]).kind != kind
        is_asked_for = has_changed or names[n] in selection.look_at
        return id(dtypes[n]) in need_values or may_be_empty or is_asked_for

    unclear = [*filter(is_unclear, positions)]
    found = {} if in_memory else _first_values(frame, [names[n] for n in unclear])
    for n in unclear:
        values = frame.iloc[:, n] if in_memory else found[names[n]]
        by_type[n] = features.describe(names[n], dtypes[n], values)
    return [selection.for_metric(by_type[n]) for n in positions]


def _named_keys(frame: Frame, selection: Selection) -> dict[str, list[Hashable]]:
    levels = [name for name in frame.columns.names if name is not None]
    available = levels if selection.between_columns else names_in(frame)
    named = {role: key_names(role, given, available) for role, given in selection.keys.items()}
    return {role: names for role, names in named.items() if names is not None}


def _some_key_values(frame: Frame, name: Hashable) -> pd.Series:
    """Enough values of a dask DataFrame's column or index to show what kind of key it is."""
    if name not in frame.columns:
        frame = frame.index.to_frame()
    if frame[name].dtype.kind in "biuf":
        return pd.Series([0], dtype=frame[name].dtype)
    return _first_values(frame, [name])[name]


def _given_key(frame: Frame, role: str, selection: Selection) -> Key:
    """A Series goes by the frame's index, or by ``label=`` if its own index has that name."""
    given, label = selection.keys[role], selection.label
    key = Key.given(role, given, selection.windows(role))
    if key.index is None or selection.between_columns or (label and key.index.name == label):
        return key
    if not isinstance(frame, pd.DataFrame):
        is_shuffled = partitions_of(frame).are_shuffled
        is_key_shuffled = is_dask_collection(given) and partitions_of(given).are_shuffled
        lacks_labels = key.index.has_duplicates or (is_key_shuffled and is_row_number(key.index))
        if (is_shuffled and label in frame.columns) or (
            lacks_labels and (is_shuffled or is_key_shuffled)
        ):
            raise _cannot_match(role, "after a shuffle, merge or sort its index cannot match it")
        if is_shuffled:  # Only pass 1 shows the order of the rows.
            return key
    index = frame.index if isinstance(frame, pd.DataFrame) else frame.index.compute()
    restarts = index.has_duplicates and not index.equals(key.index)
    if restarts and is_dask_collection(frame) and is_row_number(key.index) and not index.name:
        raise _cannot_match(role, "the DataFrame's row numbers repeat, so they cannot match it")
    return replace(key, words=key.in_order_of(index, len(index)), index=None)


def _cannot_match(role: str, reason: str) -> ValueError:
    return ValueError(
        f"{role}= is a Series, and {reason} with the rows. Make it a column of the DataFrame."
    )


def _key(frame: Frame, role: str, selection: Selection, columns: Axis) -> Key:
    names = _named_keys(frame, selection).get(role)
    if names is None:
        return _given_key(frame, role, selection)
    if selection.between_columns:
        frame = pd.DataFrame(index=columns.index)
    if isinstance(frame, pd.DataFrame):
        return Key.of(role, names, key_columns(frame, names), selection.windows(role))
    some = [_some_key_values(frame, name) for name in names]
    return Key.like(role, names, some, selection.windows(role))


def _chosen_positions(frame: Frame, chosen: list[Hashable], selection: Selection) -> list[int]:
    """Where the chosen columns are. A sole list column stands for the other side's."""
    theirs = features.only_list(selection.earlier_encoding)
    if theirs and chosen == [theirs.name] and theirs.name not in frame.columns:
        columns = _describe(frame, list(range(len(frame.columns))), selection)
        if len(lists := [n for n, each in enumerate(columns) if each.kind == "list"]) == 1:
            return lists
    return _positions(frame.columns, chosen, "columns=")


def _refuse_nested(frame: Frame, labels_and_keys: list[int]) -> None:
    for n in labels_and_keys:
        if features.is_nested(dtype := frame.dtypes.iloc[n]):
            raise TypeError(
                f"Column {frame.columns[n]!r} holds {dtype.pyarrow_dtype}, so it can be no label "
                "or key. Make a column of one of its fields or items, and name that."
            )


def _layout(frame: Frame, selection: Selection) -> FrameLayout:
    label = _label_position(frame, selection)
    positions = list(range(len(frame.columns)))
    keys = {} if selection.between_columns else _named_keys(frame, selection)
    only_keys = [n for role in keys for n in keys[role] if selection.is_only_a_key(role, n)]
    taken = {label, *_positions(frame.columns, [n for n in only_keys if n in frame.columns], "")}
    _refuse_nested(frame, [n for n in taken if n is not None])
    taken |= {*_positions(frame.columns, [n for n in selection.only_included if n in frame], "")}
    if selection.columns is not None or selection.kinds == "places":
        free = [name for n, name in enumerate(frame.columns) if n not in taken]
        if (chosen := selection.feature_names(free)) is not None:
            positions = _chosen_positions(frame, chosen, selection)
    positions = [n for n in positions if n not in taken]
    if selection.numeric_only:
        dtypes = frame.dtypes.tolist()
        positions = [n for n in positions if dtypes[n].kind != "c"]
    columns = _describe(frame, positions, selection)
    takes_text = selection.kinds == "mixed" or selection.numeric_only
    if not isinstance(frame, pd.DataFrame) and not takes_text:
        _refuse_lists_as_text(frame, [c.name for c in columns if c.kind == "text"])
    is_feature = selection.usable(columns)
    columns, positions = list(compress(columns, is_feature)), list(compress(positions, is_feature))
    selection.refuse_numbers_beside_a_list(columns)
    return FrameLayout(columns, positions, label)


def _pandas_rows(
    frame: pd.DataFrame, layout: FrameLayout, keeps_types: bool
) -> tuple[Source, Axis]:
    index, shape = layout.labels(frame), (len(frame), len(layout.types))
    axis = Axis((_dim(index.name, "row"),), shape[:1], index)
    if layout.is_mostly_sparse:
        return Source(layout.sparse_values(frame), layout.dtype, shape[1], is_sparse=True), axis
    is_small = shape[0] * shape[1] <= CONVERTED_AT_ONCE
    is_whole = not keeps_types and (is_small or layout.gives_a_view(frame))
    values = layout.values(frame) if is_whole else _Sliceable(frame, layout, shape)
    return Source(values, layout.dtype, shape[1]), axis


def _dask_rows(frame: Frame, layout: FrameLayout) -> tuple[Source, Axis]:
    label = layout.label
    axis = Axis((_dim(frame.index.name if label is None else frame.columns[label], "row"),), None)
    named = [*(name for key in layout.keys for name in key.names), *layout.included]
    keys = [name for name in named if name in frame.columns]
    used = *layout.positions, label, *_positions(frame.columns, keys, "")
    needed = sorted({n for n in used if n is not None})
    if frame.columns.is_unique and len(needed) < len(frame.columns):
        frame = frame[frame.columns[needed].tolist()]  # So that dask reads only these.
        at = {position: n for n, position in enumerate(needed)}
        positions = [at[n] for n in layout.positions]
        layout = replace(layout, positions=positions, label=None if label is None else at[label])
    return Source(frame, layout.dtype, len(layout.types), layout), axis


def unwrap(frame: Frame, selection: Selection) -> Table:
    selection.refuse("a DataFrame", "dim")
    if frame.ndim == 1:
        frame, selection = _as_frame(frame, selection)
    layout = _layout(frame, selection)
    columns, types = layout.columns, layout.types
    names = frame.columns if layout.takes_all(frame) else frame.columns[layout.positions]
    if layout.has_lists:
        names = pd.Index([name for column in columns for name in column.names], tupleize_cols=False)
    across = Axis((_dim(names.name, "column"),), (len(names),), names)
    keys = {role: _key(frame, role, selection, across) for role in selection.keys}
    layout = replace(layout, keys=[key for key in keys.values() if key.words is None])
    included, wanted = None, selection.included_of(names_in(frame))
    if isinstance(frame, pd.DataFrame):
        source, down = _pandas_rows(frame, layout, keeps_types=selection.kinds == "bits")
        included = Included.of(named_columns(frame, wanted)) if wanted else None
    else:
        source, down = _dask_rows(frame, replace(layout, included=wanted))
    kind = StreamTable if selection.is_from_a_stream else FrameTable
    encoding = {column.name: column for column in columns}
    table = kind(source, down, across, types, source.is_dask_frame, keys, encoding=encoding)
    if selection.between_columns:
        return replace(table, samples=across, features=down, is_transposed=True)
    nominal = np.repeat([c.is_nominal for c in columns], [c.width for c in columns])
    return replace(table, nominal=nominal, included=included)


def _dim(name: Hashable, default: str) -> str:
    return default if name is None else str(name)
