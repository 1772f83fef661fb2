"""Pass 2: the values of a metric between blocks of rows, kept whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkdist.metrics.base import Metric, quietly
from chunkdist.metrics.block import Block, Sums
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import CACHE_CELLS, Plan, spans
from chunkdist.runtime.runner import Runner, threaded
from chunkdist.runtime.tasks import fold


@dataclass(frozen=True)
class Tiler:
    """A metric and the sizes to run it at."""

    metric: Metric
    plan: Plan

    @quietly
    def prepare(self, rows: Rows) -> Any:
        """A `Block`; or wide rows as they are, to be read a panel at a time."""
        return rows if self.plan.wide else self.metric.prepare(rows.read())

    @quietly
    def sums(self, x: Rows, y: Rows, paired: bool = False) -> Sums:
        """Totals over these rows' features: for every pair, or row against row if `paired`."""

        def panel(span: slice) -> Sums:
            features = x.features[span]
            metric = self.metric.window(slice(features.start, features.stop))
            u = metric.prepare(x[:, span].read())
            v = u if y is x else metric.prepare(y[:, span].read())
            return metric.pairs(u, v, *[np.arange(len(u))] * 2) if paired else metric.tile(u, v)

        panels = spans(len(x.features), self.plan.panel(len(x) + len(y)))
        return fold(self.metric.merge, map(panel, panels))

    @quietly
    def merge(self, a: Sums, b: Sums) -> Sums:
        return self.metric.merge(a, b)

    @quietly
    def value(self, sums: Sums, diagonal: bool = False, out: Any = None) -> np.ndarray:
        values = self.metric.value(sums, out)
        if diagonal and self.metric.symmetric:
            np.copyto(values, values.T.copy(), where=np.tri(len(values), k=-1, dtype=bool))
        return values

    @quietly
    def tile(self, x: Any, y: Any, out: Any = None, threads: int = 1) -> np.ndarray:
        """Values for two prepared strips; the same object twice marks a self-matrix's diagonal."""
        if isinstance(x, Block):
            return self.value(self.metric.tile(x, y), x is y, out)
        groups = spans(len(x.features), -(-len(x.features) // threads))
        parts = threaded(lambda span: self.sums(*_panels(x, y, span)), groups, threads)
        return self.value(fold(self.merge, parts), x is y, out)

    def matrix(self, x: Rows, y: Rows, runner: Runner | None = None) -> np.ndarray:
        """Every value, written straight into the result; on threads, given a `runner`."""
        plan, out = self.plan, np.empty((len(x), len(y)), self.metric.dtype)
        mirrored, threads = y is x and self.metric.symmetric, plan.budget.threads if runner else 1
        across, within = (1, threads) if plan.wide else (threads, 1)
        width = plan.strip
        while width % 64 == 0 and len(x) < 3 * across * width and width * plan.features > 2**15:
            width //= 2  # So that few, long rows still busy every thread.
        # Against a few rows, taller strips keep Python's share of the time small.
        height = width if y is x else min(width * max(1, width // len(y)), plan.batch)

        def fill(rows: slice) -> None:
            ready = strips[rows.start] if y is x and rows.start in strips else self.prepare(x[rows])
            for start, other in strips.items():
                columns = slice(start, start + len(other))
                if not mirrored or start >= rows.start:
                    values = self.tile(ready, other, out[rows, columns], within)
                    if mirrored and start > rows.start:
                        out[columns, rows] = values.T

        batches = spans(len(y), plan.batch)
        todo = [spans(batch.stop if mirrored else len(x), height) for batch in batches]
        with (runner or Runner(plan.budget, False)).bar("Distances", sum(map(len, todo))) as bar:
            for batch, heights in zip(batches, todo):
                whole = self.prepare(y[batch])
                strips = {batch.start + s.start: whole[s] for s in spans(len(whole), width)}
                for _ in threaded(fill, heights, across):
                    bar.update()
        return out

    def paired(self, x: Rows, y: Rows) -> np.ndarray:
        plan = self.plan
        step = min(plan.batch, plan.strip if plan.wide else -(-CACHE_CELLS // plan.features))
        parts = (self.sums(x[rows], y[rows], paired=True) for rows in spans(len(x), step))
        return np.concatenate([self.value(sums) for sums in parts])


def _panels(x: Rows, y: Rows, span: slice) -> tuple[Rows, Rows]:
    own = x[:, span]
    return own, own if y is x else y[:, span]
