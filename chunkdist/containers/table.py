"""`Table`: a container taken apart, which also knows how to dress results in its own kind.

The methods here give the results for plain arrays; other containers override them.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from chunkdist.containers.results import Strips
from chunkdist.prepare.scan import Source


class Neighbors(NamedTuple):
    """Arrays of shape (rows, k), closest first; NaN and −1 where a row has fewer than k."""

    distances: Any
    indices: Any


@dataclass(frozen=True, eq=False)
class Axis:
    """The samples or the features of a table."""

    dims: tuple[Any, ...]
    shape: tuple[int, ...] | None
    """None until the first pass has counted them."""
    index: pd.Index | None = None
    """A label for each, if there are labels and they are in this process."""
    coords: dict[Any, Any] = field(default_factory=dict)
    """xarray's variables along `dims`."""

    @property
    def size(self) -> int:
        assert self.shape is not None
        return math.prod(self.shape)

    def name(self, position: Any) -> str:
        return repr(int(position) if self.index is None else self.index[[position]].tolist()[0])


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


def listing(names: Any, most: int = 8) -> str:
    shown = ", ".join(map(repr, pd.Index(names[:most], tupleize_cols=False).tolist()))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True, eq=False)
class Table:
    source: Source
    samples: Axis
    features: Axis
    types: list[np.dtype]
    """Of the numbers in each of the source's columns, or of all."""
    lazy: bool
    transposed: bool = False
    """Whether the source's rows are the features."""
    nominal: Any = False
    encoding: Any = None

    @property
    def is_float32(self) -> bool:
        return set(self.types) == {np.dtype("float32")}

    @property
    def precision(self) -> np.ndarray:
        """Each feature's relative rounding error as it was given."""
        each = np.array([np.finfo(t if t.kind == "f" else float).eps for t in self.types], float)
        return np.broadcast_to(each.max() if self.transposed else each, self.features.size)

    @property
    def down(self) -> Axis:
        """The axis of the source's own rows."""
        return self.features if self.transposed else self.samples

    def counted(self, length: int, index: pd.Index | None) -> Self:
        """With the number and labels of the source's rows, as the first pass found them."""
        axis = replace(self.down, shape=(length,), index=index)
        return replace(self, features=axis) if self.transposed else replace(self, samples=axis)

    def reordered(self, order: np.ndarray) -> Self:
        """With the features in this order."""
        values = self.source.values
        source = replace(self.source, values=values[order] if self.transposed else values[:, order])
        return self.with_order(source, order)

    def with_order(self, source: Source, order: np.ndarray) -> Self:
        assert self.features.index is not None
        each = not self.transposed and len(self.types) > 1
        return replace(
            self,
            source=source,
            features=replace(self.features, index=self.features.index[order]),
            types=[self.types[n] for n in order] if each else self.types,
            nominal=self.nominal[order] if np.ndim(self.nominal) else self.nominal,
        )

    # Results

    def matrix(self, values: Any, name: str, sides: Any) -> Any:
        """`sides` holds the `Axis` and `Rows` of both inputs."""
        return values.reshape(self.samples.size, sides[1][0].size)

    def neighbors(self, edges: Strips, name: str, k: int, corpus: Axis) -> Any:
        return Neighbors(edges.ranked(name, k, np.nan), edges.ranked("j", k, -1))

    def column(self, table: Strips, name: str) -> Any:
        return table.column(name)

    def scores(self, table: Strips) -> Any:
        starts = [span.start for _, span, _ in table.grid]
        return table.frame((*starts, self.samples.size - 1))

    def statistic(self, values: np.ndarray) -> Any:
        """One number for each feature, or for each pair of them."""
        return values


def float_type(types: Any) -> np.dtype:
    """The smaller of float32 and float64 that holds all these."""
    return np.dtype("f4" if all(np.can_cast(each, "f4") for each in set(types)) else "f8")
