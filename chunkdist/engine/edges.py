"""`Edges`: the pairs that a search found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from chunkdist.kernels.sorting import edge_order, ranks_in_runs
from chunkdist.rows.parcels import Parcel
from chunkdist.rows.rows import Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Renumber = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Edges:
    """By position, in order of i, then score, then j."""

    i: np.ndarray
    j: np.ndarray
    score: np.ndarray
    target: pd.Index | None = None
    """The label of j."""
    count: np.ndarray | None = None
    """How many features the pair shares, if gaps are omitted."""
    sign: np.ndarray | None = None
    """Of the similarity, if the score has only its magnitude."""

    def __len__(self) -> int:
        return len(self.i)

    @classmethod
    def none(cls) -> "Edges":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def as_parcel(self) -> Parcel:
        arrays = {name: getattr(self, name) for name in ("i", "j", "score", "count", "sign")}
        return Parcel({name: a for name, a in arrays.items() if a is not None}, self.target)

    @classmethod
    def _of(cls, parcel: Parcel) -> "Edges":
        return cls(**parcel.arrays, target=parcel.labels)

    @classmethod
    def from_parcel(cls, parcel: Parcel) -> "Edges":
        """Its entries may be in any order."""
        return cls.in_order([cls._of(parcel)])

    def take(self, at: np.ndarray | slice) -> "Edges":
        return self._of(self.as_parcel().take(at))

    def with_targets(self, corpus: Rows) -> "Edges":
        return replace(self, target=corpus.labels_at(self.j))

    def renumbered(self, rows: Renumber, columns: Renumber) -> "Edges":
        return replace(
            self, i=rows(self.i), j=columns(self.j), score=self.score.astype(float, copy=False)
        )

    @classmethod
    def end_to_end(cls, runs: Sequence["Edges"]) -> "Edges":
        filled = [run for run in runs if len(run)] or runs[-1:]
        return cls._of(Parcel.join([run.as_parcel() for run in filled]))

    @classmethod
    def in_order(cls, runs: Sequence["Edges"]) -> "Edges":
        edges = cls.end_to_end(runs)
        return edges.take(edge_order(edges.i, edges.score, edges.j))

    @property
    def rank(self) -> np.ndarray:
        """From 0, within each query."""
        return ranks_in_runs(self.i)

    def as_graph(self, shape: tuple[int, int], dtype: np.dtype, with_self: bool) -> "csr_matrix":
        from scipy.sparse import csr_matrix  # Slow to import, and seldom needed.

        starts = np.searchsorted(self.i, np.arange(shape[0] + 1))
        values, j = self.score.astype(dtype), self.j
        if with_self:
            values = np.insert(values, starts[:-1], 0)
            j = np.insert(j, starts[:-1], range(shape[0]))
            starts += np.arange(shape[0] + 1)
        return csr_matrix((values, j, starts), shape=shape)
