"""`Table`: a container taken apart, which also knows how to dress results in its own kind.

The methods here give the results for plain arrays; other containers override them.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.features import Encoding
from chunkdist.containers.keys import Key
from chunkdist.containers.matching import listing
from chunkdist.containers.types import (
    Array,
    ColumnResult,
    Frame,
    MatrixResult,
    Neighbors,
    NeighborsResult,
    ScoresResult,
    StatisticResult,
)
from chunkdist.loops.numerics import FLOAT32, FLOAT64
from chunkdist.loops.sparse_rows import Values, is_sparse
from chunkdist.rows.bits import WORD_BITS, WORD_TYPE, Converted, as_words, bits_in, unpacked
from chunkdist.rows.included import Included
from chunkdist.rows.rows import Rows
from chunkdist.rows.source import Contents, Source
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.collections import lazy_array, lazy_frame
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.tasks import Call

if TYPE_CHECKING:
    import dask.dataframe as dd
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Axis:
    """The samples or the features of a table."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...] | None
    """The length along each of `dims`; None until the first pass has counted them."""
    index: pd.Index | None = None
    """A label for each, if there are labels and they are in this process."""
    coords: "dict[Hashable, xr.Variable]" = field(default_factory=dict)
    """xarray's variables along `dims`."""
    is_renumbered: bool = False
    """Whether `index` has row numbers in place of an index that starts again in each partition."""

    @property
    def known_shape(self) -> tuple[int, ...]:
        assert self.shape is not None
        return self.shape

    @property
    def size(self) -> int:
        return math.prod(self.known_shape)

    def without_first(self, count: int) -> "Axis":
        """The axis of an xarray object, without its first dimensions."""
        dims = self.dims[count:]
        coords = {name: each for name, each in self.coords.items() if set(each.dims) <= set(dims)}
        return Axis(dims, self.known_shape[count:], None, coords)

    def with_labels(self, labels: pd.Index) -> "Axis":
        """An axis of these labels along the first dimension, with no other coordinates."""
        dims, coords = self.dims[:1], {}
        if self.coords:
            import xarray as xr

            coords[dims[0]] = xr.Variable(dims, labels.to_flat_index())
        return Axis(dims, (len(labels),), labels, coords)

    def name(self, position: int | np.integer) -> str:
        return repr(int(position) if self.index is None else self.index[[position]].tolist()[0])


class MatrixSide(NamedTuple):
    """The rows or the columns of a matrix."""

    axis: Axis
    rows: Rows | None = None
    """The rows whose labels serve, if the axis has none in this process."""
    labels_block: int = 0


def matching(names: pd.Index, wanted: pd.Index, own: str, theirs: str) -> np.ndarray | None:
    """Where each `wanted` name stands in `names`, or None if each is in its place."""
    if len(levels := set(names.names) - {None}) == names.nlevels > 1 and levels == set(
        wanted.names
    ):
        names = names.reorder_levels(wanted.names)
    if names.equals(wanted):
        return None
    names, wanted = names.to_flat_index(), wanted.to_flat_index()
    extra = {own: names[~names.isin(wanted)], theirs: wanted[~wanted.isin(names)]}
    if faults := [f"only {who} has {listing(odd)}" for who, odd in extra.items() if len(odd)]:
        raise ValueError(f"The features differ: {'; '.join(faults)}. Give both the same ones.")
    if repeated := [each[each.duplicated()] for each in (names, wanted) if each.has_duplicates]:
        raise ValueError(
            f"{listing(repeated[0])} is repeated, so {own} cannot be aligned. Rename it."
        )
    order = names.get_indexer(wanted)
    return None if (order == np.arange(len(order))).all() else order  # Only the types differed.


Pick = Callable[[pd.DataFrame, range], np.ndarray]
"""Takes an array from the table of these rows."""


@dataclass(frozen=True)
class BlockTables:
    """A result that comes as one table for each block of rows."""

    grid: Grid
    tables: list[pd.DataFrame] | list[Call[pd.DataFrame]]
    """Calls, for a lazy result; and otherwise one table for all rows."""
    like: pd.DataFrame
    """A table with their columns and types. For a lazy result, it has no rows."""
    # For a lazy result with an entry for each row, to line it up with a dask DataFrame:
    hashes: list[Call[np.ndarray]] | None = None
    """The hashes of the input's rows, a block at a time."""
    of_partition: Callable[[Contents], dict[str, Any]] | None = None
    """The result for one partition of the input, if it follows from that alone."""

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
        """What `pick` takes from each table, as one array that is laid out as the samples are."""
        blocks = list(zip(self.tables, self.grid))
        if not self.is_lazy:
            ((table, block),) = blocks
            values = pick(table, block.rows)
            with suppress(
                ValueError
            ):  # pandas lends its columns read-only, but the table is spent.
                values.flags.writeable = True
            return np.require(values, requirements="W").reshape(self.grid.shape + trailing)
        calls = [Call(_shaped, pick, table, b.rows, b.shape + trailing) for table, b in blocks]
        return lazy_array(calls, self.grid.chunks + tuple((n,) for n in trailing), dtype)


@dataclass(frozen=True, eq=False)
class Table:
    """A container taken apart, with the methods that dress results in its kind."""

    source: Source
    samples: Axis
    features: Axis
    types: list[np.dtype]
    """The type of the numbers in each of the source's columns, or in all."""
    is_chunked: bool
    keys: Mapping[str, Key]
    """Facts about each sample, such as its group, by the option that gave them."""
    nominal: np.ndarray | None = None
    """Which features are only equal or unequal."""
    encoding: Encoding | None = None
    is_transposed: bool = False
    """Whether the source's rows are the features."""
    included: Included | None = None
    """The columns of ``include=``; for a dask DataFrame, once it has been read."""
    tells_copies_apart: bool = False
    """Whether the verb gives equal rows unequal results, as by keeping only the first."""
    is_relabelled: bool = False
    """Whether its samples have labels that were given one by one."""
    bits: int | None = None
    """If the source gives words of bits in place of the features, how many a row has."""

    @property
    def is_float32(self) -> bool:
        return set(self.types) == {np.dtype("float32")}

    @property
    def is_boolean(self) -> bool:
        return set(self.types) == {np.dtype(bool)}

    @property
    def precision(self) -> np.ndarray:
        """Each feature's relative rounding error as it was given."""
        each = np.array([np.finfo(t if t.kind == "f" else float).eps for t in self.types], float)
        return np.broadcast_to(each.max() if self.is_transposed else each, self.features.size)

    @property
    def source_axis(self) -> Axis:
        """The axis of the source's own rows."""
        return self.features if self.is_transposed else self.samples

    def counted(self, length: int, index: pd.Index | None, is_renumbered: bool) -> Self:
        """The table with the number and labels of the source's rows, as pass 1 found them."""
        axis = replace(self.source_axis, shape=(length,), index=index, is_renumbered=is_renumbered)
        return replace(self, features=axis) if self.is_transposed else replace(self, samples=axis)

    def in_memory(self, values: Values) -> Self:
        """The table with these values, a row for each sample, in place of its source."""
        types = self.types
        if self.is_transposed:  # They no longer go with the source's columns.
            types = [FLOAT32 if self.is_float32 else FLOAT64]
        source = Source(values, self.source.dtype, values.shape[1], is_sparse=is_sparse(values))
        return replace(self, source=source, types=types, is_chunked=False, is_transposed=False)

    def with_columns_in(self, order: np.ndarray) -> Self:
        """The table with its features, which are the source's columns, in this order."""
        assert self.features.index is not None
        return replace(
            self,
            source=self._source_with_columns_in(order),
            features=replace(self.features, index=self.features.index[order]),
            types=[self.types[n] for n in order] if self.types[1:] else self.types,
            nominal=None if self.nominal is None else self.nominal[order],
        )

    def _source_with_columns_in(self, order: np.ndarray) -> Source:
        return replace(self.source, data=self.source.data[:, order])

    def as_bits(self) -> Self:
        """The table whose source gives its truth values, or its integers' bits, as words."""
        bits = sum(map(bits_in, self.types)) * (self.source.columns // len(self.types))
        return replace(self, source=self._source_of_words(-(-bits // WORD_BITS)), bits=bits)

    def _source_of_words(self, words: int) -> Source:
        source, data = self.source, self.source.data
        pack = partial(_words_of, self.types[0])
        if source.is_dask:
            data = data.rechunk({1: -1})
            meta = np.empty((0, 0), WORD_TYPE)
            data = data.map_blocks(pack, chunks=(data.chunks[0], (words,)), meta=meta)
        else:
            data = (
                pack(data) if source.is_in_memory else Converted(data, (data.shape[0], words), pack)
            )
        return replace(source, data=data, dtype=WORD_TYPE, columns=words)

    def as_truth_values(self) -> Self:
        """A table of bits in memory, with a source that gives those one by one again."""
        assert self.bits is not None
        shape, unpack = (self.samples.size, self.bits), partial(unpacked, bits=self.bits)
        source = Source(Converted(self.source.data, shape, unpack), FLOAT32, self.bits)
        return replace(self, source=source, bits=None)

    def with_labels(self, labels: pd.Index) -> Self:
        if len(self.samples.dims) > 1:
            raise ValueError("A grid is labelled by its coordinates. Leave out label=.")
        return replace(self, samples=self.samples.with_labels(labels), is_relabelled=True)

    # Results

    def matrix(
        self, values: Array, name: str, sides: tuple[MatrixSide, MatrixSide]
    ) -> MatrixResult:
        return values.reshape(sides[0].axis.size, sides[1].axis.size)

    def neighbors(self, edges: BlockTables, name: str, k: int, corpus: Axis) -> NeighborsResult:
        if "p_value" in edges.like:  # Two arrays have no place for them.
            return edges.frame()
        return Neighbors(edges.by_rank(name, k, np.nan), edges.by_rank("j", k, -1))

    def column(self, tables: BlockTables, name: str) -> ColumnResult:
        return tables.column(name)

    def scores(self, tables: BlockTables) -> ScoresResult:
        return tables.frame((*(block.rows.start for block in tables.grid), self.samples.size - 1))

    @property
    def needs_lining_up(self) -> bool:
        """Whether it is a dask DataFrame whose index may not tell its rows apart."""
        return False

    def stored_rows(self, stored: "dd.DataFrame") -> "dd.DataFrame":
        """A table on disk that has an entry for each row."""
        return stored

    def statistic(self, values: np.ndarray) -> StatisticResult:
        """One number for each feature, or for each pair of them."""
        return values


def float_type(types: Iterable[np.dtype]) -> np.dtype:
    """The smaller of float32 and float64 that holds all these."""
    return np.dtype("f4" if all(np.can_cast(each, "f4") for each in set(types)) else "f8")


def _words_of(dtype: np.dtype, values: Any) -> np.ndarray:
    return as_words(np.asarray(values[:, :], dtype))  # Truth values may have become floats.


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
