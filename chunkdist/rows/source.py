"""`Source`: an input's numbers as its container hands them over, before any are read."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from chunkdist.loops.sparse_rows import Values, as_values
from chunkdist.rows.partitions import Streamed
from chunkdist.rows.rows import Rows
from chunkdist.runtime.collections import Partitions, partitions_of
from chunkdist.runtime.grid import ranges
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call

LIKELY_PARTITION_ROWS = 100_000


class Contents(NamedTuple):
    """One partition's values, with the labels that came with them."""

    values: Values
    labels: pd.Index | None = None
    keys: Mapping[str, np.ndarray] | None = None
    groups: Mapping[str, Any] | None = None
    """Its container's summary of each key that makes groups."""
    included: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """An input's numbers before any are read."""

    data: Any
    """A dask collection, or anything two-dimensional that can be sliced."""
    dtype: np.dtype
    """A float type that holds the values."""
    columns: int
    split: Callable[[pd.DataFrame], Contents] | None = None
    """Takes a partition of a dask DataFrame apart."""
    workers_can_slice: bool = False
    """Whether any worker can read it: a Zarr array, say, but not an open file."""
    is_sparse: bool = False

    @cached_property
    def is_dask(self) -> bool:
        return is_dask_collection(self.data)

    @property
    def is_dask_frame(self) -> bool:
        return self.split is not None

    @property
    def is_local(self) -> bool:
        """Whether only this process has it."""
        return not self.is_dask and not self.workers_can_slice

    @property
    def is_in_memory(self) -> bool:
        """Whether it is no file, and no dask collection."""
        is_a_file = isinstance(self.data, np.memmap) or hasattr(self.data, "chunks")
        return self.is_local and not is_a_file

    @property
    def length(self) -> int | None:
        return None if self.is_dask_frame or np.isnan(self.data.shape[0]) else self.data.shape[0]

    @property
    def likely_length(self) -> int:
        return (
            LIKELY_PARTITION_ROWS * self._partitions.keys.size
            if self.length is None
            else self.length
        )

    @property
    def most_bytes(self) -> float:
        if self.is_sparse:
            return np.inf if self.is_dask else self.data.nbytes
        return np.inf if self.length is None else self.length * self.columns * self.dtype.itemsize

    @cached_property
    def _partitions(self) -> Partitions:
        return partitions_of(self.data)

    @property
    def is_repeatable(self) -> bool:
        """Whether a partition can be read again alone, and comes out the same."""
        return not self.is_dask or self._partitions.are_independent

    @property
    def is_shuffled(self) -> bool:
        return self.is_dask_frame and self._partitions.are_shuffled

    def rows(self) -> Rows:
        """The rows as they stand, for a source of known length."""
        if not self.is_dask:
            return Rows.of(self.data, self.dtype)
        down, across = map(ranges, self.data.chunks)
        partitions = [
            Streamed((down[row], across[column]), Call(as_values, key))
            for (row, column), key in np.ndenumerate(self._partitions.keys)
            if down[row] and across[column]
        ]
        return Rows(range(down[-1].stop), range(self.columns), self.dtype, partitions)

    def copied_rows(self) -> Rows:
        """The rows of a source in memory, which later changes to it do not reach."""
        return Rows.of(copy.deepcopy(self.rows().read_as_stored()), self.dtype)

    def reads(self, sizes: Sizes) -> np.ndarray:
        """A two-dimensional array of calls, each of which gives one partition's `Contents`."""
        if self.is_dask:
            keys = self._partitions.keys
            calls = [Call(self.split or _contents, key) for key in keys.flat]
            return np.array(calls).reshape(len(keys), -1)
        rows = self.rows()
        if self.is_sparse:
            cuts = rows.cuts(sizes.sorted_block(None, rows.row_bytes))
            return np.array([[Call(_read, rows[cut])] for cut in cuts])
        height = min(sizes.batch, rows.task_cuts(sizes)[0].stop)
        down, across = rows.cuts(height), rows.cuts(sizes.panel(height), axis=1)
        return np.array([[Call(_read, rows[r, c]) for c in across] for r in down])


def _read(rows: Rows) -> Contents:
    return Contents(rows.read_as_stored())


def _contents(block: Any) -> Contents:
    return Contents(as_values(block))
