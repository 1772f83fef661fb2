"""A copy of some rows in another order, such as by group, made within a bounded memory.

Tasks deal the rows into buckets. Each bucket is then put in order, and becomes one partition of the
copy. Every row takes its position along, as a key.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from chunkdist.rows.records import Records
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.rows.shuffle import Piece, Shuffle, packs
from chunkdist.rows.staging import staged_here
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.checksums import checksum
from chunkdist.storage.scratch import Scratch

Outline = TypeVar("Outline")
BUCKET = "bucket"
TITLE = "Sorting"


class Order(ABC, Generic[Outline]):
    """Which bucket each row goes in, and where in it."""

    buckets: int

    @abstractmethod
    def assign(self, rows: Records) -> np.ndarray:
        """Each row's bucket, or `buckets` to leave it out. It may add keys to the rows."""

    @abstractmethod
    def sort(self, rows: Records) -> Records:
        """A bucket's rows, which come in order of position."""

    @abstractmethod
    def can_cut(self, bucket: int) -> bool:
        """Whether a bucket that is too large may be sorted a part at a time."""

    @abstractmethod
    def outline(self, rows: Records) -> Outline:
        """What the calling process is to know of a partition."""


@dataclass(frozen=True, eq=False)
class Arranged(Generic[Outline]):
    """A copy of some rows in another order."""

    rows: Rows
    outlines: list[tuple[range, Outline]]
    """Spans of the copy, each with what the calling process knows of it."""
    name: str
    """A hash that two copies of one input share only if they are in the same order."""


def arrange(
    rows: Rows,
    order: Order[Outline],
    sizes: Sizes,
    runner: Runner,
    scratch: Scratch,
    in_memory: bool = False,
) -> Arranged[Outline]:
    """Make the copy: in memory if it fits or has to be, and otherwise in `scratch`."""
    in_memory = in_memory or len(rows) * rows.row_bytes <= runner.budget.max_gather_bytes
    if not in_memory:
        scratch.create()
        scratch.require_shared()
    elif rows.is_in_memory and not rows.is_streamed:
        runner = runner.local()
    most, names = sizes.sorted_block(None, rows.row_bytes), rows.label_names
    shuffle = Shuffle(BUCKET, np.arange(order.buckets + 1), most, scratch, names)
    common = shared(order), shared(shuffle), in_memory
    cuts = rows.cuts(sizes.sorted_block(len(rows), rows.row_bytes)) if len(rows) else []
    calls = [Call(_deal_rows, rows[cut].deferred(), *common, work=1) for cut in cuts]
    dealt = runner.reading(rows.streamed_partition_bytes).run(calls, TITLE)
    buckets = shuffle.buckets(chain.from_iterable(dealt), runner)
    sorting = [
        Call(_sort_bucket, pack, *common, work=1)
        for bucket in buckets
        for pack in packs(bucket.pieces, most if order.can_cut(bucket.keys.start) else np.inf)
    ]
    if not sorting:
        return Arranged(replace(rows.no_data()[:0], label_type=rows.label_type), [], "")
    partitions, outlines, hashes = zip(*runner.run(sorting, TITLE))
    shuffle.discard(piece for bucket in buckets for piece in bucket.pieces)
    copy = replace(Rows.end_to_end(partitions), label_type=rows.label_type, scratch=scratch)
    spans = (each.rows for each in copy.partitions)
    return Arranged(copy, [*zip(spans, outlines)], checksum("".join(hashes).encode()))


def _deal_rows(rows: Rows, order: Order, shuffle: Shuffle, in_memory: bool) -> list[Piece]:
    records = Records.of_rows(rows)
    records.arrays[POSITION] = np.arange(rows.positions.start, rows.positions.stop)[:, None]
    records.arrays[BUCKET] = buckets = order.assign(records)
    if not (is_kept := buckets < order.buckets).all():
        records = records.take(np.flatnonzero(is_kept))
    return shuffle.deal([records], np.inf if in_memory else 0)


def _sort_bucket(
    pieces: list[Piece], order: Order[Outline], shuffle: Shuffle, in_memory: bool
) -> tuple[Rows, Outline, str]:
    records = shuffle.read(pieces)
    arrays = {name: array for name, array in records.arrays.items() if name != BUCKET}
    records = order.sort(Records(arrays, records.labels))
    rows = records.as_rows() if in_memory else staged_here(records.as_rows(), shuffle.scratch)
    return rows, order.outline(records), checksum(records[POSITION].tobytes())
