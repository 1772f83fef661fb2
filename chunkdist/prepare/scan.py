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

from chunkdist.prepare.fingerprint import Fingerprint
from chunkdist.prepare.survey import Questions, Survey, survey_rows, task_cuts
from chunkdist.rows.labels import emptied, join_labels
from chunkdist.rows.rows import Part, Piece, Rows, as_float
from chunkdist.rows.staging import Scratch
from chunkdist.runtime.budget import Plan
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Blocks, Call, blocks_of, tree

GATHERED_LABELS = 2_000_000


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
    def likely_length(self) -> int:
        return self.length or 100_000 * self._blocks.blocks.size

    @property
    def most_bytes(self) -> float:
        return (self.length or np.inf) * self.columns * self.dtype.itemsize

    @property
    def length(self) -> int | None:
        return None if self.is_frame or np.isnan(self.values.shape[0]) else self.values.shape[0]

    @cached_property
    def _blocks(self) -> Blocks:
        found = blocks_of(self.values)
        calls = [Call(self.split, block) for block in found.blocks.flat]
        return found._replace(blocks=np.array(calls).reshape(len(found.blocks), -1))

    @property
    def repeatable(self) -> bool:
        return not self.is_dask or self._blocks.independent

    @property
    def is_shuffled(self) -> bool:
        return self.is_frame and self._blocks.shuffled

    def rows(self) -> Rows:
        """The rows as they stand, for a source of known length."""
        if not self.is_dask:
            return Rows.of(self.values, self.dtype)
        down, across = map(_ranges, self.values.chunks)
        pieces = [
            Piece(call, down[r], across[c]) for (r, c), call in np.ndenumerate(self._blocks.blocks)
        ]
        pieces = [piece for piece in pieces if piece.rows and piece.features]
        return Rows(pieces, range(down[-1].stop), range(self.columns), self.dtype)

    def parts(self, plan: Plan) -> np.ndarray:
        """A 2-D array of calls that each make a `Part`."""
        if self.is_dask:
            return self._blocks.blocks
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
    """What to do with a source's pieces, by the size in bytes of all of them."""

    gather: float
    """Up to this they are brought to the calling process."""
    leave: float
    """Up to this they are left, to be read again. Past it they are staged."""
    scratch: Scratch | None
    fingerprint: bool


class Seen(NamedTuple):
    """One piece. Its `values` and `labels` are gathered, staged, or None if left."""

    shape: tuple[int, ...]
    values: Any
    labels: Any = None
    shown: pd.Index | None = None
    """Its labels, if they are few or take no room."""
    only_counts: bool = False
    no_labels: pd.Index | None = None
    checksum: int | None = None
    fingerprint: Fingerprint | None = None


class Scanned(NamedTuple):
    rows: Rows
    labels: pd.Index | None
    survey: Survey | None
    fingerprint: Fingerprint | None


def _as_range(labels: pd.Index) -> pd.Index:
    """Consecutive integers as a RangeIndex, which takes no room."""
    if len(labels) and labels.dtype == np.int64 and not isinstance(labels, pd.RangeIndex):
        run = pd.RangeIndex(labels[0], int(labels[0]) + len(labels), name=labels.name)
        return run if labels.equals(run) else labels
    return labels


def is_row_number(labels: Any) -> bool:
    counting = labels is not None and labels.name is None and labels.dtype == np.int64
    return counting and labels.equals(pd.RangeIndex(len(labels)))


def _only_counts(labels: pd.Index) -> bool:
    """From 0, and perhaps again from 0: dask joins small files into one partition."""
    if labels.name is not None or labels.dtype != np.int64 or labels[0] != 0:
        return False
    if isinstance(labels, pd.RangeIndex):
        return is_row_number(labels)
    values = labels.to_numpy()
    return bool(((np.diff(values) == 1) | (values[1:] == 0)).all())


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ravel(values, "K").data)


def _unchanged(part: Part, shape: tuple[int, ...], checksum: int | None) -> Part:
    if part.values.shape != shape or (checksum is not None and checksum != _checksum(part.values)):
        raise ValueError(
            "A partition of the input changed since the first pass, so its rows and labels "
            "would no longer match. Call again if the files were rewritten; if the input is "
            "random or unordered, save it first (to_parquet) and read that."
        )
    return part


def _see(part: Part, dtype: np.dtype, keep: Keeping, pieces: int) -> Seen:
    values, labels = part
    if not values.size:
        return Seen(values.shape, None)
    values = values if type(values) is np.ndarray else as_float(values, dtype)
    size, scratch = values.nbytes * pieces, keep.scratch
    kept: Any = None
    if size <= keep.gather:
        kept = values.copy(order="K") if values.base is not None else values
    elif scratch and size > keep.leave:
        kept = scratch.put_values(values)
    seen = Seen(values.shape, kept)
    if keep.fingerprint:
        seen = seen._replace(fingerprint=Fingerprint.of(values, labels))
    if labels is None:
        return seen
    labels, kept_labels = _as_range(labels), None
    if labels.memory_usage(deep=True) * pieces <= keep.gather:
        kept_labels = labels
    elif scratch and kept is not None:
        kept_labels = scratch.put_labels(labels)
    few = isinstance(labels, pd.RangeIndex) or len(labels) * pieces <= GATHERED_LABELS
    return seen._replace(
        labels=kept_labels,
        shown=labels if few else None,
        only_counts=_only_counts(labels),
        no_labels=emptied(labels),
        checksum=_checksum(values) if kept is None or kept_labels is None else None,
    )


def _see_and_ask(
    part: Part, dtype: np.dtype, keep: Keeping, pieces: int, questions: Questions | None, plan: Plan
) -> tuple[Seen, Survey | None]:
    seen = _see(part, dtype, keep, pieces)
    if questions is None:
        return seen, None
    if not len(part.values):
        return seen, Survey.of(as_float(part.values, dtype), questions)
    return seen, survey_rows(Rows.of(part.values, dtype), questions, plan)


def scan(
    source: Source, keep: Keeping, questions: Questions | None, plan: Plan, runner: Runner
) -> Scanned:
    """Read every piece once, answering `questions` on the way if each piece holds whole rows."""
    parts = source.parts(plan)
    width = parts.shape[1]
    asked = questions if width == 1 and not plan.wide else None
    steps = [Call(_see_and_ask, p, source.dtype, keep, parts.size, asked, plan) for p in parts.flat]
    wanted = [Call(itemgetter(0), step) for step in steps]
    if asked:
        wanted.append(tree(Survey.below, [Call(itemgetter(1), step) for step in steps]))
    results = runner.run(wanted, "Reading", steps)
    survey = results.pop() if asked else None

    down = _ranges([seen.shape[0] for seen in results[::width]])
    across = _ranges([seen.shape[1] for seen in results[:width]])
    pieces, prints, indexes, no_labels = [], [], [], None
    for ((r, c), part), seen in zip(np.ndenumerate(parts), results):
        if down[r] and across[c]:
            again = Call(_unchanged, part, seen.shape, seen.checksum)
            pieces.append(Piece(again if seen.values is None else seen.values, down[r], across[c]))
            prints.append((seen.fingerprint, down[r].start, across[c].start))
            if (no_labels := seen.no_labels) is not None:
                pieces.append(Piece(again if seen.labels is None else seen.labels, down[r]))
                indexes.append(seen.shown)
    rows = Rows(pieces, range(down[-1].stop), range(source.columns), source.dtype, no_labels)
    index = None
    if not source.is_dask and not keep.scratch:
        rows = source.rows()
    elif indexes and all(seen.only_counts for seen in results if seen.no_labels is not None):
        rows = rows.labelled(index := pd.RangeIndex(len(rows)))
    elif indexes and all(each is not None for each in indexes):
        index = join_labels(indexes)
    return Scanned(rows, index, survey, Fingerprint.total(prints) if keep.fingerprint else None)


def gather_labels(rows: Rows, runner: Runner) -> pd.Index | None:
    """The labels, unless there are too many to bring to this process."""
    if not rows.has_labels or len(rows) > GATHERED_LABELS:
        return None
    labels = rows.only_labels()
    calls = [Call(Rows.labels, labels[cut].deferred()) for cut in rows.cuts(0, len(rows))]
    return join_labels(runner.run(calls, "Labels"))
