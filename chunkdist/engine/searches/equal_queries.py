"""Queries that come many times, as ratings and counts of few features do, are searched once."""

from typing import NamedTuple

import numpy as np

from chunkdist.engine.screens.placement import hash_factors
from chunkdist.loops.codes import earlier_copies
from chunkdist.loops.components import roots
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows

SAMPLE_ROWS, MOST_FEATURES = 512, 16


class EqualQueries(NamedTuple):
    """The distinct rows among some queries, and for each query the number of its own."""

    distinct: Rows
    numbers: np.ndarray
    positions: range

    @classmethod
    def among(cls, queries: Rows) -> "EqualQueries | None":
        """Those of dense rows, or None if a sample shows too few copies to be worth it."""
        if len(queries) < 4 * SAMPLE_ROWS or queries.width > MOST_FEATURES:
            return None
        sample = queries[:SAMPLE_ROWS].read()
        if sample.dtype.kind != "f" or (_latest_copies(sample) >= 0).mean() < 1 / 4:
            return None
        values, everyone = queries.read(), np.arange(len(queries))
        before = _latest_copies(values)
        firsts = roots(np.where(is_first := before < 0, everyone, before))
        distinct = Rows.of(values[is_first], queries.dtype)
        return cls(distinct, (np.cumsum(is_first) - 1)[firsts], queries.positions)

    def entries(self, found: Records) -> np.ndarray:
        """How many of the distinct rows' records each query gets."""
        return np.bincount(found["i"], minlength=len(self.distinct))[self.numbers]

    def for_all(self, found: Records, counts: np.ndarray) -> Records:
        """Each query's records, from the distinct rows', which are in order, and its `entries`."""
        starts = np.searchsorted(found["i"], np.arange(len(self.distinct)))[self.numbers]
        at = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        at += np.arange(len(at))
        i = np.repeat(np.arange(self.positions.start, self.positions.stop), counts)
        return Records({name: i if name == "i" else own[at] for name, own in found.arrays.items()})


def _latest_copies(values: np.ndarray) -> np.ndarray:
    """For each row, the last before it that has its values, or −1."""
    words = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    return earlier_copies(words, np.zeros(len(words), np.uint64), hash_factors())[1]
