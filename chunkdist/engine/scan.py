"""The first read of a source: its lengths and labels, and where each piece will be read from.

A small piece is gathered. A large one is left to be computed again when it is needed once and
comes out the same, and is staged otherwise.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from chunkdist.engine.calls import Call, Runner, blocks_of, tree
from chunkdist.engine.fingerprint import Fingerprint
from chunkdist.engine.plan import Plan
from chunkdist.engine.rows import Part, Piece, Rows, as_float, emptied
from chunkdist.engine.scratch import Scratch
from chunkdist.engine.survey import Questions, Survey, survey_rows, task_cuts


@dataclass(eq=False)
class Source:
    """A table of numbers as a container hands it over."""

    values: Any
    """A dask collection, or anything 2-D that can be sliced."""
    dtype: np.dtype
    """A float type that holds the values."""
    columns: int
    split: Callable[[Any], Part] = Part
    """Takes a dask block apart. Only dask DataFrames bring labels this way."""
    remote: bool = False
    """Whether workers can slice it for themselves."""

    @cached_property
    def is_dask(self) -> bool:
        return is_dask_collection(self.values)

    @property
    def is_frame(self) -> bool:
        return self.split is not Part

    @property
    def is_local(self) -> bool:
        """Whether only this process has it."""
        return not self.is_dask and not self.remote

    @property
    def size_hint(self) -> float:
        """Rows; for a guess, a partition has many."""
        return self.length or 100_000 * self._blocks[0].size

    @property
    def length(self) -> int | None:
        return None if self.is_frame or np.isnan(self.values.shape[0]) else self.values.shape[0]

    @cached_property
    def _blocks(self) -> tuple[np.ndarray, bool]:
        blocks, independent = blocks_of(self.values)
        calls = [Call(self.split, block) for block in blocks.flat]
        return np.array(calls).reshape(len(blocks), -1), independent

    @property
    def repeatable(self) -> bool:
        return not self.is_dask or self._blocks[1]

    def rows(self) -> Rows:
        """The rows as they stand, for a source of known length."""
        if not self.is_dask:
            return Rows.of(self.values, self.dtype)
        down, across = map(_ranges, self.values.chunks)
        pieces = [
            Piece(call, down[r], across[c]) for (r, c), call in np.ndenumerate(self._blocks[0])
        ]
        pieces = [piece for piece in pieces if piece.rows and piece.features]
        return Rows(pieces, range(down[-1].stop), range(self.columns), self.dtype)

    def parts(self, plan: Plan) -> np.ndarray:
        """A 2-D array of calls that each make a `Part`."""
        if self.is_dask:
            return self._blocks[0]
        rows = self.rows()
        step = min(plan.batch, task_cuts(rows, 0, plan)[0].stop)
        down, across = rows.cuts(0, step), rows.cuts(1, plan.panel(step))
        return np.array([[Call(_read, rows[r, c]) for c in across] for r in down])


def _read(rows: Rows) -> Part:
    return Part(rows.read())


def _ranges(sizes: Any) -> list[range]:
    return [range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes))]


@dataclass(frozen=True)
class Keeping:
    """Limits in bytes for one piece: to be gathered, and to be left where it is."""

    gather: float
    leave: float
    gather_labels: float
    scratch: Scratch | None
    fingerprint: bool


class Seen(NamedTuple):
    shape: tuple[int, ...]
    values: Any
    labels: Any
    """Like `values`: gathered, staged, or None if left."""
    no_labels: pd.Index | None
    """An empty index of the labels' type."""
    checksum: int | None
    fingerprint: Fingerprint | None


class Scanned(NamedTuple):
    rows: Rows
    survey: Survey | None
    fingerprint: Fingerprint | None


def _as_range(labels: pd.Index) -> pd.Index:
    """Consecutive integers as a RangeIndex, which takes no room."""
    if len(labels) and labels.dtype == np.int64 and not isinstance(labels, pd.RangeIndex):
        run = pd.RangeIndex(labels[0], int(labels[0]) + len(labels), name=labels.name)
        return run if labels.equals(run) else labels
    return labels


def _checksum(part: Part) -> int:
    return zlib.crc32(np.ascontiguousarray(part.values).data) if part.values.size else 0


def _unchanged(part: Part, shape: tuple[int, ...], checksum: int | None) -> Part:
    if part.values.shape != shape or checksum not in (None, _checksum(part)):
        raise ValueError(
            "A partition of the input changed since the first pass, so its rows and labels "
            "would no longer match. Call again if the files were rewritten; if the input is "
            "random or unordered, save it first (to_parquet) and read that."
        )
    return part


def _see(
    part: Part, dtype: np.dtype, keep: Keeping, questions: Questions | None, plan: Plan
) -> tuple[Seen, Survey | None]:
    values, labels = part
    if type(values) is not np.ndarray:
        values = as_float(values, dtype)
    gather, stage = values.nbytes <= keep.gather, values.nbytes > keep.leave and keep.scratch
    kept = values if gather else stage.put_values(values) if stage else None
    kept_labels: Any = None
    if labels is not None:
        labels = _as_range(labels)
        if (
            isinstance(labels, pd.RangeIndex)
            or labels.memory_usage(deep=True) <= keep.gather_labels
        ):
            kept_labels = labels
        elif keep.scratch and (stage or gather):
            kept_labels = keep.scratch.put_labels(labels)
    checksum = (
        _checksum(part) if labels is not None and (kept is None or kept_labels is None) else None
    )
    fingerprint = Fingerprint.of(values, labels) if keep.fingerprint and values.size else None
    seen = Seen(
        values.shape,
        kept,
        kept_labels,
        None if labels is None else emptied(labels),
        checksum,
        fingerprint,
    )
    if questions is None:
        return seen, None
    if not len(values):
        return seen, Survey.of(as_float(values, dtype), questions)
    return seen, survey_rows(Rows.of(values, dtype), questions, plan)


def scan(
    source: Source,
    plan: Plan,
    runner: Runner,
    *,
    reused: bool,
    scratch: Scratch | None,
    durable: bool = False,
    labels: pd.Index | None = None,
    fingerprint: bool = False,
    questions: Questions | None = None,
) -> Scanned:
    """Read every piece once.

    `reused` says that many tasks will need each piece, and `durable` that all must be staged.
    Known `labels` join the `fingerprint`. The `questions` are answered on the way if each piece holds whole rows.
    """
    parts, budget = source.parts(plan), plan.budget
    gather, leave = budget.gathered / parts.size, budget.kept / parts.size if reused else np.inf
    if durable or not source.repeatable:
        gather = leave = 0 if durable else gather
    if not source.is_dask:
        gather, leave = 0, 0 if scratch else np.inf
    labels_limit = 0 if durable else budget.gathered / parts.size
    keep = Keeping(gather, leave, labels_limit, scratch, fingerprint)
    questions = questions if parts.shape[1] == 1 and not plan.wide else None
    steps = [Call(_see, part, source.dtype, keep, questions, plan) for part in parts.flat]
    wanted = [Call(itemgetter(0), step) for step in steps]
    wanted += (
        [tree(Survey.below, [Call(itemgetter(1), step) for step in steps])] if questions else []
    )
    results = runner.run(wanted, "Reading", steps)
    survey = results.pop() if questions else None

    down = _ranges([each.shape[0] for each in results[:: parts.shape[1]]])
    across = _ranges([each.shape[1] for each in results[: parts.shape[1]]])
    pieces, named, prints, no_labels = [], [], [], None
    for ((r, c), part), seen in zip(np.ndenumerate(parts), results):
        if down[r] and across[c]:
            again = Call(_unchanged, part, seen.shape, seen.checksum)
            pieces.append(Piece(again if seen.values is None else seen.values, down[r], across[c]))
            prints.append((seen.fingerprint, down[r].start, across[c].start))
            if (no_labels := seen.no_labels) is not None:
                named.append(Piece(again if seen.labels is None else seen.labels, down[r]))
    rows = Rows(
        pieces + named, range(down[-1].stop), range(source.columns), source.dtype, no_labels
    )
    if not source.is_dask and not scratch:
        rows = source.rows()
    if named and all(_counts_from_zero(piece.source) for piece in named):
        rows = rows.labelled(pd.RangeIndex(len(rows)))
    elif named and (index := rows.index) is not None:
        rows = rows.labelled(index)
    if fingerprint and labels is not None and not source.is_frame:
        prints.append((Fingerprint.of_labels(labels), 0, 0))
    return Scanned(rows, survey, Fingerprint.total(prints) if fingerprint else None)


def _counts_from_zero(labels: Any) -> bool:
    return (
        isinstance(labels, pd.RangeIndex)
        and labels.name is None
        and labels.equals(pd.RangeIndex(len(labels)))
    )
