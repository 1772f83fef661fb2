"""Rows prepared for a kernel, a batch at a time."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkdist.engine.evaluators import Evaluator, PreparedOnDemand
from chunkdist.kernels.prepared import PreparedRows
from chunkdist.kernels.sparse import PreparedSparse
from chunkdist.loops.select import NO_HANDICAPS
from chunkdist.rows.rows import HANDICAP, POSITION, Rows
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.grid import inside, overlap


@dataclass(eq=False)
class Batch:
    """Consecutive rows, as an `Evaluator` takes them."""

    rows: range
    positions: np.ndarray
    data: PreparedRows | PreparedOnDemand | PreparedSparse | Rows
    keys: dict[str, np.ndarray] = field(default_factory=dict)
    cache: Cache = field(default_factory=Cache)
    """What tilings have made of them, such as codes or a tree."""
    level: int = 0
    """The level of a screen's precision at which these rows, as queries, last ended."""

    @classmethod
    def of(cls, rows: Rows, evaluator: Evaluator | None = None) -> "Batch":
        """The rows prepared, without their keys. Without an evaluator, they stay unread."""
        positions = np.arange(rows.positions.start, rows.positions.stop)
        return cls(rows.positions, positions, evaluator.prepare(rows) if evaluator else rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> "Batch":
        if self.rows[span] == self.rows:
            return self
        keys = {role: own[span] for role, own in self.keys.items()}
        return Batch(self.rows[span], self.positions[span], self.data[span], keys)

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """``positions[rows]``. Adding is much faster than looking up, unless rows were picked."""
        is_whole = len(self.positions) == len(self.rows)
        return rows + self.rows.start if is_whole else self.positions[rows]

    @property
    def ids(self) -> np.ndarray:
        """Their positions in the input, even if this is a copy in another order."""
        return self.keys[POSITION][:, 0] if POSITION in self.keys else self.positions

    @property
    def handicaps(self) -> np.ndarray:
        return self.keys.get(HANDICAP, NO_HANDICAPS)

    @property
    def prepared(self) -> PreparedRows:
        """The dense rows for a screen. No screen is used on rows so long that they stay unread."""
        assert isinstance(self.data, PreparedRows)
        return self.data


class Shelf(NamedTuple):
    """A place in a space's cache, where the prepared batches of one set of rows stay."""

    cache: Cache
    name: str


class BatchReader:
    """Rows cut into batches, the latest `keep` of which stay prepared. Threads may share it."""

    def __init__(
        self, rows: Rows, evaluator: Evaluator | None, size: int, keep: int, shelf: Shelf | None
    ) -> None:
        self.rows, self.evaluator, self.size, self.shelf = rows, evaluator, size, shelf
        self._latest = Cache(capacity=keep)

    def covering(self, wanted: range) -> list[range]:
        """`wanted`, cut where the batches end."""
        first = self._batch_of(wanted.start).start
        return [overlap(self._batch_of(at), wanted) for at in range(first, wanted.stop, self.size)]

    def _batch_of(self, row: int) -> range:
        own = self.rows.positions
        start = row - (row - own.start) % self.size
        return range(start, min(start + self.size, own.stop))

    def get(self, wanted: range) -> Batch:
        """One of the ranges that `covering` gives."""
        batch = self._batch_of(wanted.start)
        if wanted != batch and not (self.shelf or batch in self._latest):
            return self._read(wanted)
        return self._latest.get(batch, partial(self._read, batch), size=1)[inside(wanted, batch)]

    def _read(self, wanted: range) -> Batch:
        rows = self.rows[inside(wanted, self.rows.positions)]
        prepare = partial(Batch.of, rows, self.evaluator)
        if self.shelf and self.evaluator:
            key = self.shelf.name, self.evaluator.preparation, wanted
            prepare = partial(self.shelf.cache.get, key, prepare, len(wanted))
        return replace(prepare(), keys=rows.read_keys())  # Keys may change from round to round.
