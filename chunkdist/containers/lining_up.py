"""Results for the rows of a dask DataFrame whose index cannot say which row is which.

dask lines two collections up by their index, unless one is made from the other's partitions. If
labels repeat, as when each file's rows count from 0, that gives rows the values of other rows. So
these results are made from the DataFrame's partitions, and have its index.

A partition's number does not say where its rows were, since dask joins small files and renumbers
partitions to suit each later query. So a partition is recognised by its values and keys. Where
those come again, as in a file that was delivered twice, a running count of the rows can decide.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed
from pandas.util import hash_array

from chunkdist.containers.table import BlockTables
from chunkdist.loops.numerics import comparable
from chunkdist.rows.rows import Rows
from chunkdist.rows.source import Contents
from chunkdist.runtime.grid import spans
from chunkdist.runtime.sizes import CACHE_CELLS
from chunkdist.runtime.tasks import Call, graph_of, shared, verb_name

if TYPE_CHECKING:
    import dask.dataframe as dd

Split = Callable[[pd.DataFrame], Contents]


def beside(
    frame: "dd.DataFrame", split: Split, tables: BlockTables, counts_rows: bool
) -> "dd.DataFrame":
    """The lazy tables as one that has the partitions and the index of `frame`.

    Not every verb `counts_rows`: dask cannot pick partitions of a running count over small files.
    """
    from dask.dataframe.utils import make_meta

    columns_of: Call
    stops = []
    if tables.of_partition:
        columns_of = shared(tables.of_partition)
    else:
        assert tables.hashes is not None
        columns_of = Call(_Lookup, Call(_joined, *tables.hashes), *tables.tables)
        if counts_rows:
            stops.append(frame.map_partitions(_length, meta=(None, int)).cumsum())
    meta = tables.like.set_axis(make_meta(frame).index)
    functions = (Delayed(call.key, graph_of([call])) for call in (shared(split), columns_of))
    return frame.map_partitions(
        _line_up,
        *functions,
        *stops,
        token=f"{verb_name.get()}-line-up",
        meta=meta,
        align_dataframes=False,
        enforce_metadata=False,
    )


def _length(partition: pd.DataFrame) -> pd.Series:
    return pd.Series([len(partition)])


def _line_up(
    partition: pd.DataFrame, split: Split, columns_of: Callable, *stop: pd.Series
) -> pd.DataFrame:
    return pd.DataFrame(columns_of(split(partition), *stop), partition.index, copy=False)


def _hashes(values: Any, keys: Mapping[str, np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(values), np.uint64)
    words = [np.ascontiguousarray(keys[role]).view(float) for role in sorted(keys)]
    for span in spans(len(values), 1 + CACHE_CELLS // values.shape[1]):
        bits = comparable(np.hstack([each[span] for each in (values, *words)])).view(np.uint64)
        mixed = hash_array(bits.ravel(), categorize=False).reshape(bits.shape)
        hashes[span] = mixed @ (hash_array(np.arange(1, bits.shape[1] + 1)) | np.uint64(1))
    return hashes


def hashes_of(rows: Rows) -> np.ndarray:
    """One for each of a source's rows, with the keys that come with its partitions."""
    blocks = (rows[span] for span in spans(len(rows), 1 + 4 * CACHE_CELLS // rows.width))
    return _joined(*(_hashes(block.read(), block.read_keys()) for block in blocks))


def hashes_in(split: Split, partition: pd.DataFrame) -> np.ndarray:
    contents = split(partition)
    return _hashes(contents.values, contents.keys or {})


def _joined(*hashes: np.ndarray) -> np.ndarray:
    return np.concatenate(hashes)


class _Lookup:
    """The whole result, and the hash that each of its rows had in pass 1."""

    def __init__(self, hashes: np.ndarray, *tables: pd.DataFrame) -> None:
        self.table = pd.concat(tables, ignore_index=True)
        self.hashes, self.order = hashes, np.argsort(hashes, kind="stable")
        repeats = np.flatnonzero(np.diff(hashes[self.order]) == 0)
        self.goes_by_row = self._agree(self.order[repeats], self.order[repeats + 1])
        """Whether equal rows have equal results, so that their order does not matter."""

    def _agree(self, these: np.ndarray, those: np.ndarray) -> bool:
        for _, column in self.table.items():
            one, other = (column.take(at).reset_index(drop=True) for at in (these, those))
            if column.dtype.kind == "f":  # Sums may have been added in another order.
                rounding = 1000 * np.finfo(column.dtype).eps
                if not np.allclose(one, other, rounding, atol=1e-12, equal_nan=True):
                    return False
            elif not one.equals(other):
                return False
        return True

    def __call__(self, contents: Contents, stop: pd.Series | None = None) -> dict[str, Any]:
        own = _hashes(contents.values, contents.keys or {})
        at = None if stop is None else self._by_count(own, int(stop.item()))
        if at is None:
            at = self._by_row(own) if self.goes_by_row or not len(own) else self._by_sequence(own)
        if at is None:
            raise ValueError(
                "This result cannot be lined up with its dask DataFrame, whose rows have changed "
                "since the call, or come again in a way that only their index could tell apart. "
                "Give the DataFrame a unique index, or pass label=."
            )
        return {name: column.array.take(at) for name, column in self.table.items()}

    def _by_count(self, own: np.ndarray, stop: int) -> np.ndarray | None:
        start = stop - len(own)
        return np.arange(start, stop) if np.array_equal(self.hashes[start:stop], own) else None

    def _by_row(self, own: np.ndarray) -> np.ndarray | None:
        at = self.order.take(np.searchsorted(self.hashes, own, sorter=self.order), mode="clip")
        return at if np.array_equal(self.hashes[at], own) else None

    def _by_sequence(self, own: np.ndarray) -> np.ndarray | None:
        """Where these rows stand one after another, if that leaves no doubt of their results."""
        low = np.searchsorted(self.hashes, own, "left", self.order)
        high = np.searchsorted(self.hashes, own, "right", self.order)
        rarest = int(np.argmin(high - low))
        found = None
        for start in (self.order[low[rarest] : high[rarest]] - rarest).tolist():
            if start >= 0 and np.array_equal(self.hashes[start : start + len(own)], own):
                at = np.arange(start, start + len(own))
                if found is not None and not self._agree(found, at):
                    return None
                found = at
        return found


# Results that have to keep labels of their own


def guarded(empty: pd.DataFrame, frame: "dd.DataFrame") -> pd.DataFrame:
    """The meta for a result with another index than `frame`, which refuses to be aligned with it.

    dask tries each operation on its operands' metas, and pandas asks whether their indexes are
    equal before it aligns them. `empty` comes back as it is if the two could not be told apart
    there, or if the labels are not numbers: dask takes no other subclass of an index.
    """
    from dask.dataframe.utils import make_meta

    theirs, name = make_meta(frame).index, empty.index.name
    if empty.index.dtype.kind not in "iuf" or (type(theirs), theirs.name) == (pd.Index, name):
        return empty
    remedy = (
        f"Join it with df.merge(result, left_on={name!r}, right_index=True), or leave out label=."
        if name
        else "Call the verb without out=, or give it label= and merge on that."
    )

    class Labels(pd.Index):
        def equals(self, other: object) -> bool:
            if type(other) is type(theirs) and other.name == theirs.name:  # type: ignore[attr-defined]
                raise ValueError(
                    f"This result is indexed by {name or 'the row number in the whole table'}, and "
                    f"would not line up with the index of its dask DataFrame. {remedy}"
                )
            return super().equals(other)

        def __reduce__(self) -> tuple[Any, ...]:
            return pd.Index(self.array, name=self.name).__reduce__()

    index = pd.Index(empty.index.array, name=name)
    index.__class__ = Labels
    return empty.set_axis(index)
