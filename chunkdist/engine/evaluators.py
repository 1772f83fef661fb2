"""A kernel applied to rows: whole, or if they are very long, a panel of features at a time."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums
from chunkdist.loops.numerics import quietly
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import LONG, Sizes
from chunkdist.runtime.tasks import fold


@dataclass(frozen=True)
class Evaluator:
    """A kernel with the sizes that it works in, for rows that are read whole."""

    kernel: Kernel
    sizes: Sizes
    is_absolute: bool = False
    """Whether a search goes by the magnitude of a similarity."""

    @staticmethod
    def of(kernel: Kernel, sizes: Sizes, is_absolute: bool = False) -> "Evaluator":
        return (InPanels if sizes.layout is LONG else Evaluator)(kernel, sizes, is_absolute)

    @property
    def preparation(self) -> Hashable:
        """A key that two evaluators of one space share if they prepare rows alike."""
        return self.kernel.preparation, self.sizes.layout

    @quietly
    def prepare(self, rows: Rows) -> PreparedRows | Rows:
        return self.kernel.prepare(rows.read_for(self.sizes))

    @quietly
    def sums(self, x: Any, y: Any, at: Pairs | None, work: float = 0) -> Sums:
        """The sums of prepared rows: for the pairs `at`, or for all. They count as `work` done."""
        sums = self.kernel.sum_features(x, y, at)
        advance(work)
        return sums

    @quietly
    def finish(self, sums: Sums, out: np.ndarray | None = None) -> np.ndarray:
        return self.kernel.finish(sums, out)

    @quietly
    def write_tile(self, x: Any, y: Any, work: float, out: np.ndarray) -> None:
        """The values of all pairs."""
        self.kernel.write_tile(x, y, out)
        advance(work)


class InPanels(Evaluator):
    """Rows stay where they are, and each tile reads them anew."""

    def prepare(self, rows: Rows) -> Rows:
        return rows

    @quietly
    def sums(self, x: Rows, y: Rows, at: Pairs | None, work: float = 0) -> Sums:
        # As wide for a short tile as for a full one, so that a pair rounds alike in either.
        rows = 2 * self.sizes.tile if self.kernel.is_reproducible else len(x) + len(y)
        panels = spans(len(x.features), self.sizes.panel(rows))

        def sum_panel(panel: slice) -> Sums:
            kernel = self.kernel.for_panel(x.features[panel])
            u = kernel.prepare(x[:, panel].read())
            v = u if y is x else kernel.prepare(y[:, panel].read())
            sums = kernel.sum_features(u, v, at)
            advance(work / len(panels))
            return sums

        return fold(self.kernel.merge, map(sum_panel, panels))

    def write_tile(self, x: Rows, y: Rows, work: float, out: np.ndarray) -> None:
        self.finish(self.sums(x, y, None, work), out)


@quietly
def merge_sums(kernel: Kernel, a: Sums, b: Sums) -> Sums:
    return kernel.merge(a, b)
