"""Row labels: joining them, and the types in which they are stored."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

OBJECT_TYPES = {"integer": pa.int64(), "date": pa.date32(), "bytes": pa.binary()}


def join_labels(parts: Sequence[pd.Index]) -> pd.Index:
    filled = [part for part in parts if len(part)] or parts[:1]
    return filled[0].append(list(filled[1:])) if filled[1:] else filled[0]


def emptied(labels: pd.Index) -> pd.Index:
    """No labels, of the type that these are stored in, and holding on to none of them."""
    empty = labels.take([])
    if isinstance(empty, pd.MultiIndex):
        return empty.remove_unused_levels()
    kind = OBJECT_TYPES.get(infer_dtype(labels)) if labels.dtype == object else None
    return empty if kind is None else empty.astype(pd.ArrowDtype(kind))


def storable(labels: pd.Index, like: pd.Index | None) -> pd.DataFrame:
    """One column a level, in types that Parquet holds the same way in every file.

    Python objects take the type of `like`, the `emptied` labels, or else become text.
    """
    columns = {}
    for number in range(labels.nlevels):
        level = labels.get_level_values(number)
        if isinstance(level, pd.CategoricalIndex):
            values = pd.array(level.categories.to_numpy())  # In a type that has room for gaps.
            level = pd.Index(values.take(level.codes, allow_fill=True))
        if level.dtype == object and like is not None and like.dtype != object:
            level = level.astype(like.dtype)
        elif level.dtype == object:
            level = level.map(str, na_action="ignore").astype("string")
        columns[str(number)] = level
    return pd.DataFrame(columns)


def label_columns(labels: pd.Index, like: pd.Index | None, prefix: str) -> dict[str, pd.Series]:
    """`storable` labels by column name: `prefix`, and for several levels, each level's name too."""
    names = (
        labels.names if len(set(labels.names) - {None}) == labels.nlevels else range(labels.nlevels)
    )
    titles = [f"{prefix}_{name}" for name in names] if labels.nlevels > 1 else [prefix]
    return dict(zip(titles, (column for _, column in storable(labels, like).items())))
