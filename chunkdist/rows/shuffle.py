"""Records dealt into buckets by a whole-number key, within a bounded memory.

A task deals its records into a few ranges of keys, and leaves each range's as a *piece*. While a
piece spans several buckets, further tasks deal it again, together with others of its range. So a
task reads and writes only a few dozen pieces, and requests grow in step with the data.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from chunkdist.loops.sorting import in_order_of
from chunkdist.rows.records import Records
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, shared
from chunkdist.storage.scratch import Scratch, StagedTable

FAN_OUT = 48
T = TypeVar("T", bound="Piece | Bucket | Records")


@dataclass(frozen=True, eq=False)
class Piece:
    """Some of the records whose keys lie in one range."""

    keys: range
    count: int
    content: Records | StagedTable

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class Bucket:
    """All records whose keys lie in one range, in the order in which they were dealt."""

    keys: range
    pieces: list[Piece]

    def __len__(self) -> int:
        return sum(map(len, self.pieces))


class Shuffle(NamedTuple):
    """The buckets of one shuffle, and the means to deal records into them."""

    key: str
    """The array that holds the keys."""
    borders: np.ndarray
    """Each bucket's first key, and then the end of the last bucket."""
    most: int
    """Records that a task may hold."""
    scratch: Scratch
    label_names: Sequence[object]

    def deal(self, pages: Iterable[Records], to_hold: float) -> list[Piece]:
        """Deal records in a task. Up to `to_hold` stay in memory, and the rest go to scratch."""
        return self._deal(
            pages, self._borders_in(range(self.borders[0], self.borders[-1])), to_hold
        )

    def _borders_in(self, keys: range) -> np.ndarray:
        """The borders to deal these keys by: their ends, and some of the buckets' between."""
        inner = self.borders[slice(*np.searchsorted(self.borders, [keys.start + 1, keys.stop]))]
        step = -(-(len(inner) + 1) // FAN_OUT)
        return np.r_[keys.start, inner[step - 1 :: step], keys.stop]

    def _deal(self, pages: Iterable[Records], borders: np.ndarray, to_hold: float) -> list[Piece]:
        pieces = list[Piece]()
        for records in map(Records.join, packs(filter(len, pages), self.most)):
            numbers = np.searchsorted(borders, records[self.key], "right") - 1
            order, starts = in_order_of(numbers, len(borders) - 1)
            records = records if len(borders) == 2 else records.take(order)
            ends = zip(pairwise(borders.tolist()), pairwise(starts.tolist()))
            spans = {range(*keys): slice(*at) for keys, at in ends if at[0] < at[1]}
            contents: Sequence[Records | StagedTable]
            if (to_hold := to_hold - len(records)) >= 0:
                contents = [records.take(span) for span in spans.values()]
            else:
                table = records.as_table()
                contents = self.scratch.put(table[span] for span in spans.values())
            counts = (span.stop - span.start for span in spans.values())
            pieces += map(Piece, spans, counts, contents)
        return pieces

    def read(self, pieces: Sequence[Piece]) -> Records:
        """The records of one or more pieces, one after another."""
        contents = [piece.content for piece in pieces]
        if all(isinstance(each, StagedTable) for each in contents):
            return Records.of_tables([each.read() for each in contents], self.label_names)  # type: ignore[union-attr]
        return Records.join(
            [
                each if isinstance(each, Records) else self.read([piece])
                for piece, each in zip(pieces, contents)
            ]
        )

    def _deal_again(self, pieces: list[Piece], borders: np.ndarray) -> list[Piece]:
        to_hold = sum(len(each) for each in pieces if isinstance(each.content, Records))
        return self._deal([self.read(pieces)], borders, to_hold)

    def buckets(
        self, pieces: Iterable[Piece], runner: Runner, splits_large: bool = False
    ) -> list[Bucket]:
        """The buckets that have records, in order, from what tasks have dealt.

        With `splits_large`, one that is too large for a task becomes several, down to single keys.
        """
        handle, pieces = shared(self), list(pieces)
        while True:
            by_keys = defaultdict[range, list[Piece]](list)
            for piece in pieces:
                by_keys[piece.keys].append(piece)
            buckets = [
                Bucket(keys, by_keys[keys]) for keys in sorted(by_keys, key=lambda keys: keys.start)
            ]
            finer = {each: self._finer_borders(each, splits_large) for each in buckets}
            calls = [
                Call(Shuffle._deal_again, handle, pack, borders, work=1)
                for bucket, borders in finer.items()
                if len(borders) > 2
                for pack in packs(bucket.pieces, self.most)
            ]
            if not calls:
                return buckets
            settled = [p for each in buckets if len(finer[each]) == 2 for p in each.pieces]
            dealt = list(chain.from_iterable(runner.run(calls, "Sorting")))
            self.discard(pieces, keep=settled)
            pieces = settled + dealt

    def _finer_borders(self, bucket: Bucket, splits_large: bool) -> np.ndarray:
        borders = self._borders_in(bucket.keys)
        if len(borders) == 2 and splits_large and len(bucket) > self.most:
            parts = min(FAN_OUT, 4 * len(bucket) // self.most)
            return np.unique(
                np.linspace(borders[0], borders[1], parts + 1).round().astype(np.int64)
            )
        return borders

    def discard(self, pieces: Iterable[Piece], keep: Iterable[Piece] = ()) -> None:
        """Remove their files from this scratch folder, unless those also hold pieces to `keep`."""
        gone, kept = (
            {each.content.file for each in own if isinstance(each.content, StagedTable)}
            for own in (pieces, keep)
        )
        for file in gone - kept:
            if file.parent == self.scratch.folder:
                file.remove()


def packs(items: Iterable[T], most: float) -> Iterator[list[T]]:
    """Consecutive items together, as long as they have at most so many records."""
    pack, count = list[T](), 0
    for item in items:
        if pack and count + len(item) > most:
            yield pack
            pack, count = [], 0
        pack.append(item)
        count += len(item)
    if pack:
        yield pack
