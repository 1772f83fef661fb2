"""Where a DataFrame's features and labels are."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chunkdist.containers.features import Column, encode, integers
from chunkdist.containers.keys import Key
from chunkdist.containers.table import float_type
from chunkdist.loops.sparse_rows import SparseRows
from chunkdist.rows.bits import as_words
from chunkdist.rows.source import Contents


@dataclass(frozen=True, eq=False)
class FrameLayout:
    """Where a DataFrame's features, labels and keys are. Calling it takes a partition apart."""

    columns: list[Column]
    positions: list[int]
    label: int | None
    """A position, like those of the features."""
    order: np.ndarray | None = None
    """The order of the features, if it is not that of the columns."""
    keys: Sequence[Key] = ()
    """The keys that come with a dask DataFrame's partitions."""
    included: Sequence[Hashable] = ()
    """The same for the columns of ``include=``."""
    gives_bits: bool = False
    """Whether its values are the words of `bits.as_words`."""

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

    def values(self, frame: pd.DataFrame, features: slice = slice(None)) -> np.ndarray:
        """The numbers for some of the features."""
        if self.gives_bits:
            return self._words(frame)[:, features]
        if self.has_lists or self.order is not None:
            values = self._numbers(frame, slice(None))
            return values[:, features if self.order is None else self.order[features]]
        return self._numbers(frame, features)

    def _words(self, frame: pd.DataFrame) -> np.ndarray:
        parts = [integers(c, frame.iloc[:, n]) for c, n in zip(self.columns, self.positions)]
        if self.order is not None:
            features = [feature[:, None] for part in parts for feature in part.T]
            parts = [features[n] for n in self.order]
        return as_words(*parts)

    def gives_a_view(self, frame: pd.DataFrame) -> bool:
        """Whether `values` copies nothing: the features are one block of the right type."""
        are_plain = all(each.kind == "number" and not each.exact_integers for each in self.columns)
        if not (are_plain and self.takes_all(frame)):
            return False
        first, again = (head.to_numpy() for head in [frame.iloc[:2]] * 2)
        return first.dtype == self.dtype and np.may_share_memory(first, again)

    @property
    def is_mostly_sparse(self) -> bool:
        """Whether it has plain numbers, of which at least half are in columns that leave out 0."""
        are_plain = all(c.kind in ("number", "flag") and not c.exact_integers for c in self.columns)
        return are_plain and 2 * sum(c.leaves_out_zeros for c in self.columns) >= len(self.columns)

    def sparse_values(self, frame: pd.DataFrame) -> SparseRows:
        rows, values, arrays = [], [], [column for _, column in frame.items()]
        for column, position in zip(self.columns, self.positions):
            own = arrays[position]
            if column.leaves_out_zeros:
                rows.append(own.array.sp_index.to_int_index().indices)
                values.append(own.array.sp_values)
            else:
                numbers = encode(column, own)[:, 0]
                rows.append(np.flatnonzero(numbers))
                values.append(numbers[rows[-1]])
        starts = np.cumsum([0, *map(len, rows)])
        stored = np.concatenate(values, dtype=self.dtype)
        return SparseRows(starts, np.concatenate(rows), stored, len(frame)).transpose()

    def _numbers(self, frame: pd.DataFrame, features: slice) -> np.ndarray:
        columns = self.columns[features]
        if self.takes_all(frame):
            own = frame if len(columns) == len(self.columns) else frame.iloc[:, features]
        else:
            own = frame.iloc[:, self.positions[features]]
        types = set(own.dtypes)
        fits = all(isinstance(t, np.dtype) and np.can_cast(t, self.dtype) for t in types)
        if fits and all(c.kind in ("number", "flag") and not c.exact_integers for c in columns):
            return own.to_numpy(self.dtype)
        if self.has_lists:  # So that a message can name a row.
            own = own.set_axis(self.labels(frame))
        encoded = [self._narrowed(c, encode(c, own.iloc[:, n])) for n, c in enumerate(columns)]
        return np.hstack(encoded) if encoded[1:] else encoded[0]

    def _narrowed(self, column: Column, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            narrow = np.asarray(values, self.dtype)
        if np.can_cast(values.dtype, self.dtype) or np.array_equal(narrow, values, equal_nan=True):
            return narrow
        raise TypeError(
            f"Column {column.name!r} holds {column.dtype} at first and {values.dtype} further on. "
            "Convert all of it to one type."
        )

    def labels(self, frame: pd.DataFrame) -> pd.Index:
        # A copy, since a column's values may keep the whole partition alive.
        return frame.index if self.label is None else pd.Index(frame.iloc[:, self.label], copy=True)

    def __call__(self, frame: pd.DataFrame) -> Contents:
        keys = [key.read(key_columns(frame, key.names)) for key in self.keys]
        words = {key.role: key.words for key in keys if key.words is not None}
        groups = {key.role: key.groups for key in keys if key.groups}
        included = named_columns(frame, self.included) if self.included else None
        return Contents(self.values(frame), self.labels(frame), words, groups, included)


def named_columns(frame: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    columns = (column.reset_index(drop=True) for column in key_columns(frame, names))
    return pd.DataFrame(dict(enumerate(columns))).set_axis(
        pd.Index(names, tupleize_cols=False), axis=1
    )


def key_columns(frame: pd.DataFrame, names: Sequence[Hashable]) -> list[pd.Series]:
    """Columns, or else levels of the index."""
    found = []
    for name in names:
        column = frame[name] if name in frame.columns else frame.index.get_level_values(name)
        if column.ndim > 1:
            raise ValueError(
                f"The key {name!r} names {column.shape[1]} columns. Rename all but one."
            )
        found.append(pd.Series(column))
    return found
