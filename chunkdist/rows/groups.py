"""Rows in order of their ``by=`` keys, and where each group then is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkdist.rows.arranging import Arranged, Order, arrange
from chunkdist.rows.records import Records
from chunkdist.rows.rows import WORD, Rows
from chunkdist.rows.sampling import spread_sample
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.storage.scratch import Scratch

LARGE_GROUP = 1024
SAMPLE_ROWS_A_BUCKET = 64


class GroupRun(NamedTuple):
    """One large group, or consecutive small ones."""

    rows: range
    low: complex
    high: complex
    """Its first and its last key."""
    groups: int
    group_size: float
    """The size of a row's group, on average."""


def group_starts(keys: np.ndarray) -> np.ndarray:
    """Where each group starts, in keys that are in order."""
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])


@dataclass(frozen=True, eq=False)
class _KeyOrder(Order[list[GroupRun]]):
    """Ranges of keys. A very common key has a range to itself, which then needs no sorting."""

    role: str
    borders: np.ndarray
    buckets: int

    @classmethod
    def of(cls, role: str, sample: np.ndarray) -> "_KeyOrder":
        sample = np.sort(sample[~np.isnan(sample)])
        keys, counts = np.unique(sample, return_counts=True)
        common = keys[counts >= SAMPLE_ROWS_A_BUCKET // 2]
        quantiles = sample[SAMPLE_ROWS_A_BUCKET::SAMPLE_ROWS_A_BUCKET]
        borders = np.unique(np.r_[quantiles, common, _just_after(common)])
        return cls(role, borders, len(borders) + 1)

    def assign(self, records: Records) -> np.ndarray:
        keys = records[self.role][:, 0]
        return np.where(np.isnan(keys), self.buckets, np.searchsorted(self.borders, keys, "right"))

    def sort(self, records: Records) -> Records:
        keys = records[self.role][:, 0]
        return records if (keys == keys[0]).all() else records.take(np.argsort(keys, kind="stable"))

    def can_cut(self, bucket: int) -> bool:
        is_inner = 0 < bucket < len(self.borders)
        return is_inner and bool(_just_after(self.borders[bucket - 1]) == self.borders[bucket])

    def outline(self, records: Records) -> list[GroupRun]:
        keys = records[self.role][:, 0]
        starts = np.r_[group_starts(keys), len(keys)]
        is_large = (lengths := np.diff(starts)) >= LARGE_GROUP
        firsts = np.flatnonzero(np.r_[True, is_large[1:] | is_large[:-1]])
        pairs, runs = np.add.reduceat(lengths**2, firsts), []
        for first, stop, own_pairs in zip(firsts, [*firsts[1:], len(lengths)], pairs):
            rows = range(starts[first], starts[stop])
            ends = keys[rows.start], keys[rows.stop - 1]
            runs.append(GroupRun(rows, *ends, int(stop - first), own_pairs / len(rows)))
        return runs


def _just_after(keys: np.ndarray) -> np.ndarray:
    return keys.real + 1j * np.nextafter(keys.imag, np.inf)


@dataclass(frozen=True, eq=False)
class Grouped(Arranged[list[GroupRun]]):
    """The rows that have a key, in order of it. Within a group, they keep their order."""

    runs: list[GroupRun]

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.array([[run.low for run in self.runs], [run.high for run in self.runs]], WORD)

    def runs_between(self, low: complex, high: complex) -> list[GroupRun]:
        lows, highs = self._ends
        return self.runs[np.searchsorted(highs, low) : np.searchsorted(lows, high, "right")]

    def largest_between(self, low: complex, high: complex) -> float:
        return max((run.group_size for run in self.runs_between(low, high)), default=0)

    def partners_of(self, keys: np.ndarray) -> Iterator[tuple[GroupRun, slice, Rows]]:
        """For keys in order: each run that they meet, which keys do, and its rows among those."""
        for run in self.runs_between(keys[0], keys[-1]):
            own = _between(keys, run.low, run.high)
            rows = self.rows[run.rows.start : run.rows.stop]
            if own.start < own.stop and run.groups > 1:
                theirs = rows.keys["by"].read()[:, 0]
                rows = rows[_between(theirs, keys[own.start], keys[own.stop - 1])]
            if own.start < own.stop and len(rows):
                yield run, own, rows


def _between(keys: np.ndarray, low: complex, high: complex) -> slice:
    return slice(int(np.searchsorted(keys, low)), int(np.searchsorted(keys, high, "right")))


def in_groups(
    rows: Rows,
    sizes: Sizes,
    runner: Runner,
    scratch: Scratch,
    role: str = "by",
    in_memory: bool = False,
) -> Grouped:
    buckets = -(-len(rows) // sizes.bucket(len(rows), rows.row_bytes))
    sample = np.empty(0, WORD)
    if buckets > 1:
        count = min(len(rows), SAMPLE_ROWS_A_BUCKET * buckets)
        sample = spread_sample(rows.keys[role], count, Sizes(sizes.budget, 1), runner)[:, 0]
    arranged = arrange(rows, _KeyOrder.of(role, sample), sizes, runner, scratch, in_memory)
    runs = list[GroupRun]()
    for partition, outline in arranged.outlines:
        for run in outline:
            own = partition[run.rows.start : run.rows.stop]
            if runs and runs[-1].high == run.low:  # One group in several partitions.
                own = range(runs.pop().rows.start, own.stop)
                run = run._replace(group_size=len(own))
            runs.append(run._replace(rows=own))
    return Grouped(arranged.rows, arranged.outlines, arranged.name, runs)
