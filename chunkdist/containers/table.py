"""`Table`: a container taken apart, which also knows how to dress results in its own kind.

The methods here give the results for plain arrays; other containers override them.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from chunkdist.containers.features import Encoding
from chunkdist.containers.keys import Key
from chunkdist.containers.matching import listing
from chunkdist.containers.results import BlockTables
from chunkdist.containers.types import (
    Array,
    ColumnResult,
    MatrixResult,
    Neighbors,
    NeighborsResult,
    ScoresResult,
    StatisticResult,
)
from chunkdist.loops.numerics import FLOAT32, FLOAT64
from chunkdist.loops.sparse_rows import Values, is_sparse
from chunkdist.rows.rows import Rows
from chunkdist.rows.source import Source

if TYPE_CHECKING:
    import dask.dataframe as dd
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Axis:
    """The samples or the features of a table."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...] | None
    """None until the first pass has counted them."""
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
        """For xarray's, without its first dimensions."""
        dims = self.dims[count:]
        coords = {name: each for name, each in self.coords.items() if set(each.dims) <= set(dims)}
        return Axis(dims, self.known_shape[count:], None, coords)

    def with_labels(self, labels: pd.Index) -> "Axis":
        """Along its first dimension alone. If it had coordinates, they become the only one."""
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
    """Whose labels serve, if the axis has none in this process."""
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


@dataclass(frozen=True, eq=False)
class Table:
    source: Source
    samples: Axis
    features: Axis
    types: list[np.dtype]
    """Of the numbers in each of the source's columns, or of all."""
    is_chunked: bool
    is_transposed: bool = False
    """Whether the source's rows are the features."""
    nominal: np.ndarray | None = None
    """Which features are only equal or unequal."""
    encoding: Encoding | None = None
    keys: Mapping[str, Key] = field(default_factory=dict)
    """About each sample, by the option that gave them."""

    @property
    def is_float32(self) -> bool:
        return set(self.types) == {np.dtype("float32")}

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
        """With the number and labels of the source's rows, as the first pass found them."""
        axis = replace(self.source_axis, shape=(length,), index=index, is_renumbered=is_renumbered)
        return replace(self, features=axis) if self.is_transposed else replace(self, samples=axis)

    def in_memory(self, values: Values) -> Self:
        """With these values, a row for each sample, in place of its source."""
        types = self.types
        if self.is_transposed:  # They no longer go with the source's columns.
            types = [FLOAT32 if self.is_float32 else FLOAT64]
        source = Source(values, values.dtype, values.shape[1], is_sparse=is_sparse(values))
        return replace(self, source=source, types=types, is_chunked=False, is_transposed=False)

    def with_columns_in(self, order: np.ndarray) -> Self:
        """With the features, which are the source's columns, in this order."""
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
