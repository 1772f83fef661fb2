"""`Job`: all that pass 2 needs. Pass 1 makes it, complete, and nothing changes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chunkdist.metrics import Kernel, Settings
from chunkdist.prepare.identity import about
from chunkdist.prepare.inputs import Input
from chunkdist.prepare.request import Options, Request
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store


@dataclass(frozen=True, eq=False)
class Job:
    request: Request
    x: Input
    y: Input
    """`other`, or else `x` itself."""
    settings: Settings
    kernel: Kernel
    sizes: Sizes
    runner: Runner
    scratch: Scratch
    store: Store | None
    is_lazy: bool
    lists_each_pair_once: bool
    """Whether it is a `within` among rows, by a metric that is the same in both directions."""

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def is_self(self) -> bool:
        return self.y is self.x

    @property
    def value_name(self) -> str:
        return "similarity" if self.request.metric.similarity else "distance"

    def row_blocks(self, rows: int) -> Grid:
        """Blocks of x: of ``chunks=`` rows, or else of at most `rows` and within partitions."""
        shape = (len(self.x.rows),) if self.store else self.x.table.samples.known_shape
        if self.options.block_rows or len(shape) != 1 or not shape[0]:
            return Grid.regular(shape, self.options.block_rows or rows)
        return Grid.of_spans(self.x.rows.cuts(rows))

    def result_blocks(self, plan: "Callable[[Job], Grid]", entries_per_row: int = 1) -> Grid:
        """Blocks of x as planned. A stored job begins now, and keeps those of an earlier run."""
        if self.store is None:
            return plan(self)
        new_plan = {} if self.store.manifest else {"block_rows": plan(self).chunks[0]}
        size = len(self.x.rows) * entries_per_row * self.kernel.dtype.itemsize
        return Grid((tuple(self.begin_storing(new_plan, [], size)[1]["block_rows"]),))

    def begin_storing(
        self, plan: dict[str, Any], entries: list[str], size: int
    ) -> tuple[Store, dict[str, Any]]:
        """Start or resume writing about `size` bytes. An earlier run's block plan prevails."""
        assert self.store is not None
        described = about(self.request, self.settings, self.x.table)
        return self.store, self.store.begin(described, plan, entries, size).plan
