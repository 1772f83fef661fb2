"""A copy of some rows in another order, such as by group, made within a bounded memory.

Tasks sort runs of rows into buckets. Then each bucket is collected, put in order, and becomes one
partition of the copy. Every row takes its position along, as a key.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from chunkdist.rows.parcels import Buckets, Parcel, SpilledBuckets, collect
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.rows.staging import holding_on_to, staged_here
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.scratch import Scratch

Outline = TypeVar("Outline")
Sources = list[Buckets | SpilledBuckets]
TITLE = "Sorting"


class Order(ABC, Generic[Outline]):
    """Which bucket each row goes in, and where in it."""

    buckets: int

    @abstractmethod
    def assign(self, parcel: Parcel) -> np.ndarray:
        """Each row's bucket, or `buckets` to leave it out. It may add keys to the parcel."""

    @abstractmethod
    def sort(self, parcel: Parcel) -> Parcel:
        """A bucket's rows, which come in order of position."""

    @abstractmethod
    def can_cut(self, bucket: int) -> bool:
        """Whether a bucket that is too large may be sorted a part at a time."""

    @abstractmethod
    def outline(self, parcel: Parcel) -> Outline:
        """What the calling process is to know of a partition."""


class Arranged(NamedTuple, Generic[Outline]):
    rows: Rows
    outlines: list[tuple[range, Outline]]
    """For each partition."""


def arrange(
    rows: Rows, order: Order[Outline], sizes: Sizes, runner: Runner, scratch: Scratch | None
) -> Arranged[Outline]:
    """In memory if they fit or there is no `scratch`, and otherwise there."""
    if len(rows) * rows.row_bytes <= runner.budget.max_gather_bytes:
        scratch = None
    if scratch:
        scratch.create()
        scratch.require_shared()
    elif rows.is_in_memory and not rows.is_streamed:
        runner = runner.local()
    sorter = _Sorter(order, rows.label_type.empty.names if rows.label_type else [], scratch)
    most = sizes.sorted_block(len(rows), rows.row_bytes)
    handle, cuts = shared(sorter), rows.cuts(most) if len(rows) else []
    calls = [Call(_Sorter.scatter, handle, rows[cut].deferred(), work=1) for cut in cuts]
    sources: Sources = runner.reading(rows.streamed_partition_bytes).run(calls, TITLE)

    counts = np.reshape([np.diff(each.starts) for each in sources], (-1, order.buckets))
    everything = shared(sources)
    most = sizes.sorted_block(None, rows.row_bytes)
    collecting = [
        Call(_Sorter.collect, handle, everything, bucket, span, work=1)
        for bucket in np.flatnonzero(counts.sum(axis=0)).tolist()
        for span in _sources_together(counts[:, bucket], most if order.can_cut(bucket) else np.inf)
    ]
    pieces = runner.run(collecting, TITLE)
    for source in sources:
        if isinstance(source, SpilledBuckets):
            source.file.remove()
    if not pieces:
        return Arranged(replace(rows.no_data()[:0], label_type=rows.label_type), [])
    copy = replace(Rows.end_to_end([piece for piece, _ in pieces]), label_type=rows.label_type)
    outlines = [(each.rows, outline) for each, (_, outline) in zip(copy.partitions, pieces)]
    return Arranged(holding_on_to(scratch, copy) if scratch else copy, outlines)


def _sources_together(counts: np.ndarray, most: float) -> list[slice]:
    spans, start, total = [], 0, 0
    for number, count in enumerate(counts.tolist()):
        if total and count and total + count > most:
            spans.append(slice(start, number))
            start, total = number, 0
        total += count
    return [*spans, slice(start, None)]


@dataclass(frozen=True, eq=False)
class _Sorter(Generic[Outline]):
    order: Order[Outline]
    label_names: list[object]
    scratch: Scratch | None

    def scatter(self, rows: Rows) -> Buckets | SpilledBuckets:
        parcel = Parcel.of_rows(rows)
        parcel.arrays[POSITION] = np.arange(rows.positions.start, rows.positions.stop)[:, None]
        buckets = Buckets.of(parcel, self.order.assign(parcel), self.order.buckets)
        return buckets.spill(self.scratch.new_file()) if self.scratch else buckets

    def collect(self, sources: Sources, bucket: int, span: slice) -> tuple[Rows, Outline]:
        parcel = collect(sources[span], bucket, self.label_names)
        assert parcel is not None
        rows = (parcel := self.order.sort(parcel)).as_rows()
        return staged_here(rows, self.scratch) if self.scratch else rows, self.order.outline(parcel)
