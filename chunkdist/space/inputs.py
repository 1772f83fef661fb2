"""One input of a job, once pass 1 has read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from chunkdist.containers.matching import listing
from chunkdist.containers.table import Axis, Table
from chunkdist.rows.rows import Rows
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.space.survey import Survey


@dataclass(frozen=True, eq=False)
class Input:
    """One input: its table, where its rows are, and what pass 1 found in them."""

    name: str
    """The argument that it came in."""
    table: Table
    source_rows: Rows
    """The rows as the source has them, which for ``between="columns"`` is transposed."""
    survey: Survey | None = None
    keys: Mapping[str, Rows] = field(default_factory=dict)
    """The keys that did not come with the source's partitions."""
    kept: np.ndarray | None = None
    """The positions of the features that count, unless all do."""
    may_have_gaps: bool = True

    @cached_property
    def rows(self) -> Rows:
        """What is compared, with its labels."""
        rows = self.source_rows.transposed() if self.table.is_transposed else self.source_rows
        rows = rows if self.kept is None else rows.only_features(self.kept)
        return (rows if rows.label_type else rows.with_labels(self.table.samples.index)).with_keys(
            self.keys
        )

    @cached_property
    def features(self) -> Axis:
        """The features that count."""
        given = self.table.features
        if self.kept is None:
            return given
        names = pd.Index(self.kept) if given.index is None else given.index[self.kept]
        return Axis(given.dims[:1], (len(self.kept),), names)

    def with_rows(self, rows: Rows) -> "Input":
        """The input for a copy of some of its rows."""
        table = replace(self.table, is_transposed=False, samples=Axis((), (len(rows),)))
        return Input(self.name, table, rows, self.survey)

    def of_kept(self, values: np.ndarray) -> np.ndarray:
        """From an entry for each of the table's features, those for the features that count."""
        return values if self.kept is None else values[self.kept]

    @property
    def precision(self) -> np.ndarray:
        return self.of_kept(self.table.precision)

    def runner(self, general: Runner) -> Runner:
        """The runner for a pass over these rows. Those in this process are not sent anywhere."""
        is_here = self.table.source.is_local or self.source_rows.is_in_memory
        if is_here and not self.source_rows.is_streamed:
            return general.local()
        return general.reading(self.source_rows.streamed_partition_bytes)

    def row_name(self, position: int, runner: Runner) -> str:
        """What a message calls the row at a position."""
        if self.table.samples.index is not None or not self.rows.label_type:
            return self.table.samples.name(position)
        label = Call(Rows.labels, self.rows.only_labels()[position : position + 1].deferred())
        return listing(runner.run([label], "Reading")[0])
