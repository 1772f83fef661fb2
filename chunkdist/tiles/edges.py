"""`Edges`: the pairs that a search found."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from chunkdist.kernels import reduce
from chunkdist.kernels.formula import trace
from chunkdist.kernels.sorting import edge_order
from chunkdist.rows.labels import LabelType, join_labels, label_columns
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.sizes import Sizes

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

BOTH_PRESENT = trace(lambda u, v, used: np.isfinite(u) & np.isfinite(v) & (used > 0), 3)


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

    def __len__(self) -> int:
        return len(self.i)

    @classmethod
    def none(cls) -> "Edges":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def take(self, at: np.ndarray | slice) -> "Edges":
        columns = (getattr(self, each.name) for each in fields(self))
        return Edges(*(None if column is None else column[at] for column in columns))  # type: ignore[arg-type]

    @classmethod
    def end_to_end(cls, runs: Sequence["Edges"]) -> "Edges":
        if len(runs) == 1:
            return runs[0]
        i, j, score = (
            np.concatenate([getattr(r, name) for r in runs]) for name in ("i", "j", "score")
        )
        targets = [run.target for run in runs if run.target is not None]
        counts = [run.count for run in runs if run.count is not None]
        return cls(
            i,
            j,
            score,
            join_labels(targets) if targets else None,
            np.concatenate(counts) if counts else None,
        )

    @classmethod
    def in_order(cls, runs: Sequence["Edges"]) -> "Edges":
        edges = cls.end_to_end(runs)
        return edges.take(edge_order(edges.i, edges.score, edges.j))

    @property
    def rank(self) -> np.ndarray:
        """From 0, within each query."""
        at = np.arange(len(self))
        return at - np.maximum.accumulate(np.where(np.diff(self.i, prepend=-1), at, 0))

    def as_graph(self, shape: tuple[int, int], dtype: np.dtype, with_self: bool) -> "csr_matrix":
        from scipy.sparse import csr_matrix  # Slow to import, and seldom needed.

        starts = np.searchsorted(self.i, np.arange(shape[0] + 1))
        values, j = self.score.astype(dtype), self.j
        if with_self:
            values, j = (
                np.insert(values, starts[:-1], 0),
                np.insert(j, starts[:-1], range(shape[0])),
            )
            starts += np.arange(shape[0] + 1)
        return csr_matrix((values, j, starts), shape=shape)


@dataclass(frozen=True, eq=False)
class EdgeDetails:
    """What a task looks up for its edges while it still has the corpus at hand."""

    sizes: Sizes
    counted_features: np.ndarray | None = None
    """Which features count as shared, if `count` is wanted."""

    def add_to(self, edges: Edges, x: Rows, y: Rows) -> Edges:
        return replace(edges, target=y.labels_at(edges.j), count=self._shared_counts(edges, x, y))

    def _shared_counts(self, edges: Edges, x: Rows, y: Rows) -> np.ndarray | None:
        if self.counted_features is None:
            return None
        counts, size = np.zeros(len(edges), np.int64), self.sizes.batch
        i, j = edges.i - x.positions.start, edges.j - y.positions.start
        batch_pairs = pd.Series(i).groupby([i // size, j // size]).indices if len(i) else {}
        for (down, across), at in batch_pairs.items():
            u, v = (side[n * size : (n + 1) * size] for side, n in ((x, down), (y, across)))
            for panel in spans(len(x.features), self.sizes.panel(len(u) + len(v))):
                values = u[:, panel].read(), v[:, panel].read()
                pairs, used = (i[at] % size, j[at] % size), self.counted_features[panel]
                counts[at] += reduce.pairs(BOTH_PRESENT, "add", *values, *pairs, used)[0].astype(
                    int
                )
        return counts


@dataclass(frozen=True)
class EdgeTable:
    """Makes the table that users see. On disk, each level of a label is a column."""

    value_name: str
    dtype: np.dtype
    is_ranked: bool
    is_stored: bool
    target_type: LabelType | None

    def make(self, edges: Edges, queries: Rows) -> pd.DataFrame:
        columns = {"i": edges.i, "j": edges.j}
        sides = {
            "source": (queries.labels_at(edges.i), queries.label_type),
            "target": (edges.target, self.target_type),
        }
        for role, (labels, like) in sides.items():
            if labels is not None and self.is_stored:
                columns |= label_columns(labels, like, role)
            elif labels is not None:
                columns[role] = labels.to_flat_index()
        values = edges.score if self.value_name == "distance" else -edges.score
        columns[self.value_name] = values.astype(self.dtype, copy=False)
        if self.is_ranked:
            columns["rank"] = edges.rank + 1
        if edges.count is not None:
            columns["count"] = edges.count
        return pd.DataFrame(columns, copy=False)
