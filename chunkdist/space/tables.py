"""From a block's records to the table that users see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.loops.sorting import ranks_in_runs
from chunkdist.rows.included import Included
from chunkdist.rows.labels import LabelType, label_columns, storable
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows

Columns = dict[str, Any]
"""Arrays of one length, by name."""


@dataclass(frozen=True, eq=False)
class RowTable:
    """A table with a row for each row of the input, whose labels are its index."""

    blanks: Mapping[str, Any]
    """The arrays to take from the records, each with its value for a row that has no entry."""
    derive: Callable[[Columns], Columns] | None
    """What turns those into the table's columns."""
    is_stored: bool

    def columns(self, found: Records, rows: range) -> Columns:
        assert len(found) <= len(rows), "A row may have at most one entry."
        columns = {name: found[name] for name in self.blanks}
        if len(found) < len(rows):
            for name, blank in self.blanks.items():
                columns[name] = np.full(len(rows), blank, found[name].dtype)
                columns[name][found["i"] - rows.start] = found[name]
        return self.derive(columns) if self.derive else columns

    def begun(self, rows: Rows, found: Records) -> Records:
        return found

    def make(self, found: Records, rows: Rows) -> pd.DataFrame:
        columns, index = self.columns(found, rows.positions), rows.labels()
        if index is None or rows.label_type is None:
            index = pd.RangeIndex(rows.positions.start, rows.positions.stop)
        else:
            index = rows.label_type.conform(index)
        if self.is_stored and index.nlevels > 1:  # dask has no MultiIndex.
            return pd.DataFrame(label_columns(index, None, "source") | columns)
        if self.is_stored:
            name = f"{index.name}_" if index.name in columns else index.name
            index = pd.Index(storable(index, rows.label_type).iloc[:, 0]).rename(name)
        return pd.DataFrame(columns, index, copy=False)


@dataclass(frozen=True, eq=False)
class EdgeTable:
    """A table with a row for each pair. On disk, each level of a label is a column."""

    value_name: str
    dtype: np.dtype
    is_ranked: bool
    features: int
    p_values: Callable[[np.ndarray, np.ndarray], np.ndarray] | None
    """The metric's, if they are wanted."""
    targets: Rows
    """The corpus's labels, for edges that came without theirs."""
    included: Included | None
    is_stored: bool

    def numbers(self, edges: Records) -> Records:
        """Edges with the table's columns of numbers in place of their scores."""
        columns = {"i": edges["i"], "j": edges["j"]}
        values = edges["score"] if self.value_name == "distance" else -edges["score"]
        values = values * edges["sign"] if "sign" in edges else values
        columns[self.value_name] = values.astype(self.dtype, copy=False)
        if self.is_ranked:
            columns["rank"] = ranks_in_runs(edges["i"], first=1)
        if "count" in edges:
            columns["count"] = edges["count"]
        if self.p_values:
            values = columns[self.value_name].astype(float)
            distances = values if self.value_name == "distance" else 1 - np.abs(values)
            sizes = edges.arrays.get("sample size", columns.get("count", self.features))
            columns["p_value"] = self.p_values(distances, sizes)
        return Records(columns, edges.labels)

    def begun(self, queries: Rows, edges: Records) -> Records:
        """As much of a table in memory as threads can make side by side: all that is numbers."""
        found = self.numbers(edges)
        for role, rows, at in ("source", queries, "i"), ("target", self.targets, "j"):
            if (first := rows.first_of_counting_labels) is not None:
                found.arrays[role] = edges[at] + first
        return found

    def make(self, edges: Records, queries: Rows) -> pd.DataFrame:
        edges = self.numbers(edges) if "score" in edges else edges
        columns = {"i": edges["i"], "j": edges["j"]}
        if "source" not in edges:
            columns |= self._labels("source", queries.labels_at(edges["i"]), queries.label_type)
        columns |= {role: edges[role] for role in ("source", "target") if role in edges}
        if "target" not in edges:
            targets = self.targets.labels_at(edges["j"]) if edges.labels is None else edges.labels
            columns |= self._labels("target", targets, self.targets.label_type)
        columns |= edges.arrays
        beside = self.included.at(edges["j"]) if self.included else {}
        for name, column in beside.items():
            columns[f"{name}_other" if name in columns else str(name)] = column
        return pd.DataFrame(columns, copy=False)

    def _labels(self, role: str, labels: pd.Index | None, like: LabelType | None) -> Columns:
        if labels is None or like is None:
            return {}
        labels = like.conform(labels)
        return (
            label_columns(labels, like, role) if self.is_stored else {role: labels.to_flat_index()}
        )
