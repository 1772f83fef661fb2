"""Some rows of an input as rows of their own, for a round that concerns only those."""

import numpy as np

from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.rows.staging import staged_here
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import LONG, Sizes
from chunkdist.runtime.tasks import Call
from chunkdist.storage.scratch import Scratch


def picked(
    rows: Rows, positions: np.ndarray, sizes: Sizes, runner: Runner, scratch: Scratch
) -> Rows:
    """The rows at these positions, which are in order: with their keys, and counted from 0.

    They are copied into memory if they fit, and otherwise into `scratch`.
    """
    rows = rows.with_labels(None)
    if not len(positions):
        return rows[:0]
    if positions[-1] - positions[0] < len(positions) or sizes.layout is LONG:  # They need no copy.
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
        return Rows.end_to_end([rows[run[0] : run[-1] + 1] for run in runs])
    in_memory = len(positions) * rows.row_bytes <= runner.budget.max_gather_bytes
    if not in_memory:
        scratch.create()
        scratch.require_shared()
    calls = []
    for cut in rows.cuts(sizes.batch):
        if len(own := positions[slice(*np.searchsorted(positions, [cut.start, cut.stop]))]):
            span = rows[own[0] : own[-1] + 1].deferred()
            calls.append(Call(_pick, span, own - own[0], None if in_memory else scratch, work=1))
    parts = (runner.local() if rows.is_in_memory else runner).run(calls, "Picking")
    if in_memory and parts[1:]:
        return Records.join([*map(Records.of_rows, parts)]).as_rows()
    return Rows.end_to_end(parts)


def _pick(rows: Rows, at: np.ndarray, scratch: Scratch | None) -> Rows:
    own = Records.of_rows(rows).take(at).as_rows()
    return staged_here(own, scratch) if scratch else own
