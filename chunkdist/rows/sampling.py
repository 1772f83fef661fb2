"""Samples of rows, fixed by position so that they do not depend on chunks."""

import numpy as np

from chunkdist.loops.numerics import incomplete_rows
from chunkdist.loops.sparse_rows import stacked
from chunkdist.rows.rows import Rows
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call

RUNS = 8


def stretches(length: int, count: int) -> np.ndarray:
    """The edges of `count` equal stretches."""
    return np.linspace(0, length, count + 1).astype(int)


def _pick(rows: Rows, positions: np.ndarray, sizes: Sizes, complete_only: bool) -> np.ndarray:
    values = rows.read_at(positions, sizes)
    return values[~incomplete_rows(values)] if complete_only else values


def values_at(
    rows: Rows, positions: np.ndarray, sizes: Sizes, runner: Runner, complete_only: bool = False
) -> np.ndarray:
    """The values of the rows at these positions, which are in order."""
    rows, calls = rows.with_labels(None), []
    for part in (rows[cut] for cut in rows.task_cuts(sizes)):
        ends = np.searchsorted(positions, [part.positions.start, part.positions.stop])
        if len(own := positions[slice(*ends)]):
            calls.append(Call(_pick, part.deferred(), own, sizes, complete_only, work=1))
    return stacked((runner.local() if rows.is_in_memory else runner).run(calls, "Sampling"))


def spread_sample(
    rows: Rows, count: int, sizes: Sizes, runner: Runner, complete_only: bool = False
) -> np.ndarray:
    """One row from each of `count` stretches, so that sorted data is sampled fairly."""
    edges = stretches(len(rows), count)
    positions = rows.positions.start + np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return values_at(rows, positions, sizes, runner, complete_only)


def quick_sample(rows: Rows, count: int, runner: Runner) -> np.ndarray:
    """A few runs of rows, without a pass over all of them."""
    rows = rows.with_labels(None)
    if rows.is_streamed:
        return runner.run([Call(Rows.read, rows[rows.cuts(count)[0]].deferred())], "Sampling")[0]
    if rows.is_in_memory and len(rows.partitions) == 1:
        values = rows.partitions[0].read((rows.positions, rows.features))
        return Rows.of(values[:: max(1, len(rows) // count)][:count], rows.dtype).read()
    starts = np.unique(stretches(len(rows), RUNS)[:-1])
    length = max(1, min(count, len(rows)) // RUNS)
    return np.concatenate([rows[start : start + length].read() for start in starts.tolist()])
