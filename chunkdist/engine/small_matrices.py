"""A small matrix for each of many groups, such as rolling windows. Tasks take many at a time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.rows.rows import Rows
from chunkdist.runtime.collections import lazy_array
from chunkdist.runtime.grid import Grid, spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, shared

if TYPE_CHECKING:
    import dask.array as da

MOST_TERMS = 2**21  # In one matrix. Listing so many takes as long as a task of its own would.


@dataclass(frozen=True, eq=False)
class SmallMatrices:
    """The matrices of rows that lie group after group, in both x and y."""

    evaluator: Evaluator
    x: Rows
    y: Rows
    groups: tuple[int, ...]
    """The shape in which the groups are laid out."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """Those of one group's rows in x and in y."""

    @property
    def _sides(self) -> tuple[int, int]:
        return int(np.prod(self.shapes[0])), int(np.prod(self.shapes[1]))

    @property
    def are_small(self) -> bool:
        (height, width), sizes = self._sides, self.evaluator.sizes
        fits = max(height, width) <= sizes.batch and height * width <= sizes.listed_pairs
        return fits and height * width * (sizes.features + 128) <= MOST_TERMS

    def _blocks(self) -> tuple[Grid, list[Call[np.ndarray]]]:
        (height, width), sizes = self._sides, self.evaluator.sizes
        most = max(1, sizes.matrix_side**2 // (height * width))
        least = max(1, sizes.cached_batch // height)
        count = sizes.even(int(np.prod(self.groups)), most, min(least, most))
        if self.x.is_streamed:
            count = min(count, max(1, self.x.longest_partition // height))
        grid = Grid.regular(self.groups, count)
        handle, calls = shared(self.evaluator), []
        for block in grid:
            x, y = (
                side.with_labels(None)[block.rows.start * size : block.rows.stop * size].deferred()
                for side, size in ((self.x, height), (self.y, width))
            )
            shape = block.shape + self.shapes[0] + self.shapes[1]
            arguments = x, None if self.y is self.x else y, height, width, shape
            calls.append(Call(_matrices, handle, *arguments, work=len(block.rows)))
        return grid, calls

    def lazy(self) -> "da.Array":
        grid, calls = self._blocks()
        whole = tuple((length,) for length in self.shapes[0] + self.shapes[1])
        return lazy_array(calls, grid.chunks + whole, self.evaluator.kernel.dtype)

    def in_memory(self, runner: Runner) -> np.ndarray:
        """The matrices, one below another."""
        (grid, calls), (height, width) = self._blocks(), self._sides
        out = np.empty((len(self.x) // height, height * width), self.evaluator.kernel.dtype)
        places = {call: block.span for call, block in zip(calls, grid)}

        def put(call: Call[np.ndarray], values: np.ndarray) -> None:
            out[places[call]] = values.reshape(-1, height * width)

        runner.run_all(calls, put, "Distances")
        return out.reshape(-1, width)


def _matrices(
    evaluator: Evaluator, x: Rows, y: Rows | None, height: int, width: int, shape: tuple[int, ...]
) -> np.ndarray:
    """The matrices of some groups, from listed pairs. Without `y`, those of x among itself."""
    sizes, is_symmetric = evaluator.sizes, y is None and evaluator.kernel.metric.symmetric
    down, across = np.triu_indices(height, 0 if is_symmetric else -height, width)
    out = np.empty((len(x) // height, height, width), evaluator.kernel.dtype)
    step = min(sizes.passing_batch // max(height, width), sizes.listed_pairs // len(down))
    for span in spans(len(out), max(step, 1)):
        u = evaluator.prepare(x[span.start * height : span.stop * height])
        v = u if y is None else evaluator.prepare(y[span.start * width : span.stop * width])
        groups = np.arange(span.stop - span.start)[:, None]
        at = (groups * height + down).ravel(), (groups * width + across).ravel()
        values = evaluator.finish(evaluator.sums(u, v, at)).reshape(len(groups), -1)
        out[span, down, across] = values
        if is_symmetric:
            out[span, across, down] = values
    return out.reshape(shape)
