"""One input of a job, once pass 1 has read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from chunkdist.containers.matching import listing
from chunkdist.containers.table import Table
from chunkdist.prepare.survey import Survey
from chunkdist.rows.rows import Rows
from chunkdist.runtime.memo import Memo
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    """The argument that it came in."""
    table: Table
    source_rows: Rows
    """As the source has them, which for ``between="columns"`` is transposed."""
    survey: Survey | None = None
    keys: Mapping[str, Rows] = field(default_factory=dict)
    """Those that did not come with the source's partitions."""

    @cached_property
    def rows(self) -> Rows:
        """What is compared, with its labels."""
        rows = self.source_rows.transposed() if self.table.is_transposed else self.source_rows
        return (rows if rows.label_type else rows.with_labels(self.table.samples.index)).with_keys(
            self.keys
        )

    def runner(self, general: Runner) -> Runner:
        """For a pass over these rows. Those that are in this process are not sent anywhere."""
        is_here = self.table.source.is_local or self.source_rows.is_in_memory
        if is_here and not self.source_rows.is_streamed:
            return general.local()
        return general.reading(self.source_rows.streamed_partition_bytes)

    def row_name(self, position: int, runner: Runner) -> str:
        """For a message."""
        if self.table.samples.index is not None or not self.rows.label_type:
            return self.table.samples.name(position)
        label = Call(Rows.labels, self.rows.only_labels()[position : position + 1].deferred())
        return listing(runner.run([label], "Reading")[0])


@dataclass(frozen=True, eq=False)
class Corpus:
    """An index's rows, in memory, and what searches have made of them so far."""

    input: Input
    windows: tuple[float, ...]
    """Of its ``exclude=``."""
    prepared: Memo = field(default_factory=Memo)
