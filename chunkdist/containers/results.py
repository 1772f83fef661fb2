"""`BlockTables`: a result that comes as one table for each block of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.types import Array, Frame
from chunkdist.rows.source import Contents
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.collections import lazy_array, lazy_frame
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.tasks import Call

Pick = Callable[[pd.DataFrame, range], np.ndarray]
"""Takes an array from the table of these rows."""


@dataclass(frozen=True)
class BlockTables:
    grid: Grid
    tables: list[pd.DataFrame] | list[Call[pd.DataFrame]]
    """Calls, for a lazy result; and otherwise one table for all rows."""
    like: pd.DataFrame
    """A table with their columns and types. For a lazy result, it has no rows."""
    # For a lazy result with an entry for each row, to line it up with a dask DataFrame:
    hashes: list[Call[np.ndarray]] | None = None
    """Of the input's rows, a block at a time."""
    of_partition: Callable[[Contents], dict[str, Any]] | None = None
    """If it can be computed from each of the input's partitions alone."""

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.tables[0], Call)

    def frame(self, divisions: tuple | None = None) -> Frame:
        if self.is_lazy:
            return lazy_frame(self.tables, self.like, divisions)
        return self.tables[0]

    def column(self, name: str, dtype: DTypeLike | None = None, fill: object = None) -> Array:
        kind = np.dtype(dtype or self.like[name].dtype)
        return self._array(partial(_column, name, kind, fill), kind)

    def by_rank(self, name: str, k: int, fill: float) -> Array:
        """A column of edge tables as an array with one entry for each query and rank."""
        return self._array(partial(_by_rank, name, k, fill), self.like[name].dtype, (k,))

    def _array(self, pick: Pick, dtype: np.dtype, trailing: tuple[int, ...] = ()) -> Array:
        """Laid out as the samples are."""
        blocks = list(zip(self.tables, self.grid))
        if not self.is_lazy:
            ((table, block),) = blocks
            return np.array(pick(table, block.rows)).reshape(self.grid.shape + trailing)
        calls = [Call(_shaped, pick, table, b.rows, b.shape + trailing) for table, b in blocks]
        return lazy_array(calls, self.grid.chunks + tuple((n,) for n in trailing), dtype)


def _shaped(pick: Pick, table: pd.DataFrame, rows: range, shape: tuple[int, ...]) -> np.ndarray:
    return pick(table, rows).reshape(shape)


def _column(
    name: str, dtype: np.dtype, fill: object, table: pd.DataFrame, rows: range
) -> np.ndarray:
    return (table[name] if fill is None else table[name].fillna(fill)).to_numpy(dtype)


def _by_rank(name: str, k: int, fill: float, edges: pd.DataFrame, rows: range) -> np.ndarray:
    if len(edges) == len(rows) * k:
        return edges[name].to_numpy().reshape(len(rows), k)
    what = f"Arrays with room for {k:,} neighbours of {len(rows):,} rows"
    require_memory(8 * k * len(rows), what, "Lower k, or pass a DataFrame for an edge table.")
    dense = np.full((len(rows), k), fill, edges[name].dtype)
    dense[edges["i"].to_numpy() - rows.start, edges["rank"].to_numpy() - 1] = edges[name]
    return dense
