"""`Job`: all that pass 2 needs. Pass 1 makes it, complete, and nothing changes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkdist.engine.work import BlockByBlock, OfRows
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.settings import Settings
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, same
from chunkdist.space.inputs import Input
from chunkdist.space.request import Options, Request
from chunkdist.space.results import Output, Result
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

    @property
    def output(self) -> Output:
        return Output(self.x, self.sizes, self.runner, self.scratch, self.store, self.is_lazy)

    def map_rows(self, function: OfRows, title: str) -> Result:
        """What `function` gives each of the rows of x, a block at a time."""
        return Result(BlockByBlock.mapping(title, self.x.rows, self.sizes, function), self.output)

    def per_row(self, **columns: np.ndarray) -> Any:
        """The user's result for columns that are in this process."""
        rows = self.x.rows.only_labels()
        found = Records.for_each(rows.positions, **columns)

        def of_block(block: Block, own: Call[Rows]) -> Call[Records]:
            return Call(same, found.take(block.span), work=len(block.rows))

        work = BlockByBlock("Rows", rows, self.sizes, found.take(slice(0)), of_block)
        return Result(work, self.output).per_row(dict.fromkeys(columns))
