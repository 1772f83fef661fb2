"""A kernel applied to rows: whole, or if they are very long, a panel of features at a time."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.prepared import Pairs, PreparedRows, Sums, pairs_of_tile
from chunkdist.loops.layouts import row_major, transpose_into
from chunkdist.loops.numerics import borrow, quietly
from chunkdist.rows.rows import Rows, as_float
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import CACHE_CELLS, LONG, Sizes
from chunkdist.runtime.tasks import Call, fold, shared, tree

NARROW = 16  # So few columns fill vectors badly, and a tile of them is summed on its side.


@dataclass(frozen=True, eq=False)
class PreparedOnDemand:
    """Dense rows in memory, as they were given. A slice or a list of them is prepared anew.

    An index keeps its rows so, since prepared ones take up to eight bytes a value more.
    """

    values: np.ndarray
    dtype: np.dtype
    kernel: Kernel

    def __len__(self) -> int:
        return len(self.values)

    @quietly
    def __getitem__(self, at: slice | np.ndarray) -> PreparedRows:
        if isinstance(at, slice):
            return self.kernel.prepare(as_float(self.values[at], self.dtype))
        values = borrow((len(at), self.values.shape[1]), self.values.dtype)
        self.values.take(at, axis=0, out=values, mode="clip")  # Other modes go through a copy.
        return self.kernel.prepare(as_float(values, self.dtype))

    @cached_property
    def is_defined(self) -> np.ndarray:
        runs = spans(len(self), max(1, CACHE_CELLS // self.values.shape[1]))
        return np.concatenate([self[run].is_defined for run in runs])

    def words(self) -> np.ndarray:
        return as_float(self.values, self.dtype).view(f"u{self.dtype.itemsize}")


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
        if isinstance(y, PreparedOnDemand) and at:
            picked, j = (
                (at[1], np.arange(len(at[1])))
                if len(x) == 1
                else np.unique(at[1], return_inverse=True)
            )
            y, at = y[picked], (at[0], j)
        sums = self.kernel.sum_features(x, y, at)
        advance(work)
        return sums

    @quietly
    def counts(self, x: Any, y: Any, at: Pairs) -> np.ndarray | int:
        """How many features count for these pairs, which may cost less than their sums."""
        is_plain = isinstance(x, PreparedRows) and isinstance(y, PreparedRows)
        return self.kernel.counts(x, y, at) if is_plain else self.sums(x, y, at).count

    @quietly
    def finish(self, sums: Sums, out: np.ndarray | None = None) -> np.ndarray:
        return self.kernel.finish(sums, out)

    @quietly
    def write_tile(self, x: Any, y: Any, work: float, out: np.ndarray) -> None:
        """The values of all pairs."""
        kernel = self.kernel
        can_turn = kernel.metric.symmetric and not kernel.is_reproducible
        if can_turn and len(y) < NARROW < len(x) // 8:
            turned = borrow(out.shape[::-1], out.dtype)
            kernel.write_tile(y, x, turned)
            transpose_into(out, turned)
        else:
            kernel.write_tile(x, y, out)
        advance(work)


class OnDemand(Evaluator):
    """For a corpus in memory, of which a screen lists only a few rows for each query."""

    @property
    def preparation(self) -> Hashable:
        return OnDemand, self.kernel.preparation

    def prepare(self, rows: Rows) -> Any:
        (partition,) = rows.partitions
        values = partition.read((rows.positions, rows.features))
        return PreparedOnDemand(values, rows.dtype, self.kernel)


class Unprepared(Evaluator):
    """Rows go through the kernel's shortcut as they are read. It serves tiles alone."""

    def prepare(self, rows: Rows) -> Any:
        return row_major(rows.read())

    @quietly
    def write_tile(self, x: np.ndarray, y: np.ndarray, work: float, out: np.ndarray) -> None:
        values = borrow((out.size,), out.dtype)
        self.kernel.write_pairs(x, y, _all_pairs(len(x), len(y)), values)
        out[...] = values.reshape(out.shape)
        advance(work)


_all_pairs = lru_cache(maxsize=2)(partial(pairs_of_tile, is_mirrored=False))


class InPanels(Evaluator):
    """Rows stay where they are, and each tile reads them anew."""

    def prepare(self, rows: Rows) -> Rows:
        return rows

    @quietly
    def sums(self, x: Rows, y: Rows, at: Pairs | None, work: float = 0) -> Sums:
        # As wide for a short tile as for a full one, so that a pair rounds alike in either.
        rows = len(x) if y is x else len(x) + len(y)
        rows = 2 * self.sizes.tile if self.kernel.is_reproducible else rows
        panels = spans(len(x.features), self.sizes.panel(rows))

        def sum_panel(panel: slice) -> Sums:
            kernel = self.kernel.for_panel(x.features[panel])
            u = x[:, panel].read()
            sums = kernel.sum_panel(u, u if y is x else y[:, panel].read(), at)
            advance(work / len(panels))
            return sums

        return fold(self.kernel.merge, map(sum_panel, panels))

    def write_tile(self, x: Rows, y: Rows, work: float, out: np.ndarray) -> None:
        self.finish(self.sums(x, y, None, work), out)


def sums_by_panels(
    evaluator: Evaluator, x: Rows, y: Rows, at: Pairs | None, work: float
) -> Call[Sums]:
    """The call for the sums of long rows, as a tree over spans of their features."""
    cuts = (y if y.is_streamed else x).task_cuts(evaluator.sizes, axis=1, pairs=int(work))
    handle, share, sums = shared(evaluator), work / len(cuts), []
    for cut in cuts:
        own = x[:, cut].deferred()
        theirs = None if y is x else y[:, cut].deferred()
        sums.append(Call(_sum_panels, handle, own, theirs, at, share, work=share))
    return tree(partial(_merge_sums, evaluator.kernel.for_panel(range(0))), sums)


def _sum_panels(
    evaluator: Evaluator, x: Rows, y: Rows | None, at: Pairs | None, work: float
) -> Sums:
    return evaluator.sums(x, x if y is None else y, at, work)


@quietly
def _merge_sums(kernel: Kernel, a: Sums, b: Sums) -> Sums:
    return kernel.merge(a, b)
