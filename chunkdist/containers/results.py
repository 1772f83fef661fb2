"""A result that comes as one table for each block of rows."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from chunkdist.runtime.budget import Grid
from chunkdist.runtime.tasks import Call, graph_of, to_array

_CONFIGURING = threading.Lock()
Pick = Callable[[pd.DataFrame, slice], np.ndarray]


def _shaped(pick: Pick, table: pd.DataFrame, span: slice, shape: tuple[int, ...]) -> np.ndarray:
    return pick(table, span).reshape(shape)


@dataclass(frozen=True)
class Strips:
    grid: Grid
    tables: list[Any]
    """DataFrames, or for a lazy result the calls that make them."""
    empty: pd.DataFrame
    """One of them with no rows."""

    @property
    def lazy(self) -> bool:
        return isinstance(self.tables[0], Call)

    def frame(self, divisions: Any = None) -> Any:
        if not self.lazy:
            filled = [table for table in self.tables if len(table)] or self.tables[:1]
            return pd.concat(filled) if filled[1:] else filled[0]
        import dask.dataframe as dd  # Slow to import, and many jobs never need it.

        parts = [Delayed(call.key, graph_of([call])) for call in self.tables]
        # Tuples are labels too. The setting is global, so overlapping changes would make it stick.
        with _CONFIGURING, dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(parts, self.empty, divisions, verify_meta=False)

    def array(self, pick: Pick, dtype: Any, trailing: tuple[int, ...] = ()) -> Any:
        """What `pick` takes from each table and its span of rows, laid out as the samples are."""
        if not self.lazy:
            parts = [pick(table, span) for table, (_, span, _) in zip(self.tables, self.grid)]
            return np.concatenate(parts).reshape(self.grid.shape + trailing)
        calls = [
            Call(_shaped, pick, table, span, shape + trailing)
            for table, (_, span, shape) in zip(self.tables, self.grid)
        ]
        return to_array(calls, self.grid.chunks + tuple((n,) for n in trailing), dtype)

    def column(self, name: str, dtype: Any = None, fill: Any = None) -> Any:
        dtype = dtype or self.empty[name].dtype
        return self.array(partial(_column, name, dtype, fill), dtype)

    def ranked(self, name: str, k: int, fill: Any) -> Any:
        """A column of edge tables as an array with one entry for each query and rank."""
        return self.array(partial(_ranked, name, k, fill), self.empty[name].dtype, (k,))


def _column(name: str, dtype: Any, fill: Any, table: pd.DataFrame, span: slice) -> np.ndarray:
    return (table[name] if fill is None else table[name].fillna(fill)).to_numpy(dtype)


def _ranked(name: str, k: int, fill: Any, edges: pd.DataFrame, span: slice) -> np.ndarray:
    dense = np.full((span.stop - span.start, k), fill, edges[name].dtype)
    dense[edges["i"].to_numpy() - span.start, edges["rank"].to_numpy() - 1] = edges[name]
    return dense
