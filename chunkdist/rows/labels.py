"""Row labels: their type and size, joining them, and how they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from chunkdist.runtime.grid import spans

OBJECT_TYPES = {"integer": pa.int64(), "date": pa.date32(), "bytes": pa.binary()}
GATHERED_LABELS = 2_000_000  # More than this many stay in their partitions.
MEASURED_RUNS, RUN_LABELS = 32, 64


@dataclass(frozen=True, eq=False)
class LabelType:
    """The type and the size of an input's labels."""

    empty: pd.Index
    """An empty index of the type that they are stored in, which holds on to none of them."""
    bytes_each: int
    """The size of a label as stored, where they are longest."""

    @classmethod
    def of(cls, labels: pd.Index) -> "LabelType":
        empty = labels.take([])
        if isinstance(empty, pd.MultiIndex):
            return cls(empty.remove_unused_levels(), sum(map(_bytes_each, labels.levels)))
        kind = OBJECT_TYPES.get(infer_dtype(labels)) if labels.dtype == object else None
        return cls(
            empty if kind is None else empty.astype(pd.ArrowDtype(kind)), _bytes_each(labels)
        )

    @classmethod
    def common(cls, types: Sequence["LabelType"]) -> "LabelType":
        """The type for all partitions' labels, some of which may be narrower numbers."""
        widest = max(types, key=lambda each: each.bytes_each)
        dtypes = {each.empty.dtype for each in types}
        if len(dtypes) > 1 and all(isinstance(t, np.dtype) and t.kind in "iuf" for t in dtypes):
            return cls(widest.empty.astype(np.result_type(*dtypes)), widest.bytes_each)
        return widest

    @property
    def names(self) -> list[object]:
        return list(self.empty.names)

    def conform(self, labels: pd.Index) -> pd.Index:
        """Labels in this type, whatever became of them on disk. dask wants one in all blocks."""
        if labels.dtype == self.empty.dtype or labels.nlevels > 1:
            return labels
        return labels.astype("category" if self.empty.dtype == "category" else self.empty.dtype)


def _bytes_each(labels: pd.Index) -> int:
    if isinstance(labels, pd.CategoricalIndex):
        return _bytes_each(labels.categories)
    if labels.dtype.kind in "biufmM" or not len(labels):
        return 8
    starts = spans(len(labels), max(RUN_LABELS, len(labels) // MEASURED_RUNS))
    runs = (np.asarray(labels[span][:RUN_LABELS], object) for span in starts)
    overhead = 64 if labels.dtype == object else 8
    return overhead + max(
        sum(len(str(label).encode(errors="replace")) for label in run) // len(run) for run in runs
    )


def join_labels(runs: Sequence[pd.Index]) -> pd.Index:
    filled = [run for run in runs if len(run)] or runs[:1]
    return filled[0].append(list(filled[1:])) if filled[1:] else filled[0]


def is_row_number(labels: pd.Index | None) -> bool:
    """Whether they only count from 0, and so say nothing."""
    if labels is None or labels.name is not None or labels.dtype != np.int64:
        return False
    return labels.equals(pd.RangeIndex(len(labels)))


def storable(labels: pd.Index, like: LabelType | None) -> pd.DataFrame:
    """One column a level, in types that Parquet holds the same way in every file.

    Python objects take the type of `like`, or else become text.
    """
    columns = {}
    for number in range(labels.nlevels):
        level = labels.get_level_values(number)
        if isinstance(level, pd.CategoricalIndex):
            values = pd.array(level.categories.to_numpy())  # In a type that has room for gaps.
            level = pd.Index(values.take(level.codes, allow_fill=True))
        if level.dtype == object and like is not None and like.empty.dtype != object:
            level = level.astype(like.empty.dtype)
        elif level.dtype == object:
            level = level.map(str, na_action="ignore").astype("string")
        columns[str(number)] = level
    return pd.DataFrame(columns, copy=False)


def to_table(labels: pd.Index) -> pa.Table:
    """The labels as an Arrow table, for staging."""
    return pa.Table.from_pandas(storable(labels, LabelType.of(labels)), preserve_index=False)


def from_table(table: pa.Table, names: Sequence[object]) -> pd.Index:
    levels = table.to_pandas()
    return levels.set_index(list(levels)).index.set_names(names)


def label_columns(labels: pd.Index, like: LabelType | None, prefix: str) -> dict[str, pd.Series]:
    """`storable` labels by column name: `prefix`, and for several levels, each level's name too."""
    are_named = len(set(labels.names) - {None}) == labels.nlevels
    names = labels.names if are_named else range(labels.nlevels)
    titles = [f"{prefix}_{name}" for name in names] if labels.nlevels > 1 else [prefix]
    return dict(zip(titles, (column for _, column in storable(labels, like).items())))


def as_array(labels: pd.Index) -> np.ndarray:
    """`storable` labels of one level, in Zarr's fewer types: numbers, times (in UTC) or text."""
    if labels.dtype == object:
        labels = labels.infer_objects()
    column = storable(labels, None).iloc[:, 0]
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if column.dtype.kind in "biufm":
        values = column.to_numpy()
        is_rounded = column.dtype.kind in "iu" and column.hasnans
        if values.dtype != object and not (
            is_rounded and np.nanmax(abs(values), initial=0) >= 2**53
        ):
            return values
    return np.array([*map(str, column.astype(object).where(column.notna(), ""))], object)


def take_labels(labels: pd.Index, positions: np.ndarray, first: int) -> pd.Index:
    """The labels at some positions, where the first label has the position `first`."""
    if isinstance(labels, pd.RangeIndex) and labels.step == 1:  # pandas takes five passes for it.
        return pd.Index(positions + (labels.start - first), name=labels.name, copy=False)
    return labels.take(positions - first if first else positions)
