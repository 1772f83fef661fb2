"""From edges to the tables that users see: labels, counts, signs and p-values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from chunkdist.engine.edges import Edges
from chunkdist.engine.evaluators import Evaluator
from chunkdist.metrics.batch import Pairs
from chunkdist.rows.labels import LabelType, label_columns
from chunkdist.rows.rows import Rows


@dataclass(frozen=True, eq=False)
class EdgeDetails:
    """What a task looks up for its edges while it still has the corpus at hand."""

    evaluator: Evaluator
    wants_counts: bool = False

    def add_to(self, edges: Edges, x: Rows, y: Rows) -> Edges:
        evaluator = self.evaluator
        counts = np.zeros(len(edges), np.int64) if self.wants_counts else None
        signs = np.ones(len(edges), np.int8) if self.evaluator.is_absolute else None
        if counts is not None or signs is not None:
            for at, u, v, pairs in self._batch_by_batch(edges, x, y):
                sums = evaluator.sums(evaluator.prepare(u), evaluator.prepare(v), pairs)
                if counts is not None:
                    counts[at] = sums.count
                if signs is not None:
                    signs[at] = np.where(evaluator.finish(sums) < 0, -1, 1)
        return replace(edges, target=y.labels_at(edges.j), count=counts, sign=signs)

    def _batch_by_batch(
        self, edges: Edges, x: Rows, y: Rows
    ) -> Iterator[tuple[np.ndarray, Rows, Rows, Pairs]]:
        size = self.evaluator.sizes.batch
        i, j = edges.i - x.positions.start, edges.j - y.positions.start
        batch_pairs = pd.Series(i).groupby([i // size, j // size]).indices if len(i) else {}
        for (down, across), at in batch_pairs.items():
            u, v = (side[n * size : (n + 1) * size] for side, n in ((x, down), (y, across)))
            yield at, u, v, (i[at] % size, j[at] % size)


@dataclass(frozen=True)
class EdgeTable:
    """Makes the table. On disk, each level of a label is a column."""

    value_name: str
    dtype: np.dtype
    is_ranked: bool
    is_stored: bool
    target_type: LabelType | None
    wants_p_values: bool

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
        values = values if edges.sign is None else values * edges.sign
        columns[self.value_name] = values.astype(self.dtype, copy=False)
        if self.is_ranked:
            columns["rank"] = edges.rank + 1
        if edges.count is not None:
            columns["count"] = edges.count
        if self.wants_p_values:
            counts = len(queries.features) if edges.count is None else edges.count
            columns["p_value"] = self._p_values(values.astype(float), counts)
        return pd.DataFrame(columns, copy=False)

    def _p_values(self, values: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """Two-sided, from Student's t. That two points correlate perfectly shows nothing."""
        distances = values if self.value_name == "distance" else 1 - np.abs(values)
        unexplained = np.clip(distances * (2 - distances), 0, 1)
        degrees = np.subtract(counts, 2)
        return np.where(
            degrees > 0, special.betainc(np.maximum(degrees, 1) / 2, 0.5, unexplained), 1
        )
