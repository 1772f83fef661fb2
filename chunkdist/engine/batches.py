"""Rows prepared for a kernel, a batch at a time."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from chunkdist.engine.evaluators import Evaluator
from chunkdist.kernels.prepared import PreparedRows
from chunkdist.kernels.sparse import PreparedSparse
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.runtime.grid import inside, overlap


@dataclass(eq=False)
class Batch:
    """Consecutive rows, as an `Evaluator` takes them."""

    rows: range
    data: PreparedRows | PreparedSparse | Rows
    keys: dict[str, np.ndarray] = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict)
    """What a tiling has made of them."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> "Batch":
        rows = self.rows[span]
        if rows == self.rows:
            return self
        return Batch(rows, self.data[span], {role: own[span] for role, own in self.keys.items()})

    @cached_property
    def positions(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop)

    @property
    def ids(self) -> np.ndarray:
        """Their positions in the input, even if this is a copy in another order."""
        return self.keys[POSITION][:, 0] if POSITION in self.keys else self.positions

    @property
    def prepared(self) -> PreparedRows:
        """For a screen, which is never used on rows so long that they stay unread."""
        assert isinstance(self.data, PreparedRows)
        return self.data


class BatchReader:
    """Rows cut into batches, the latest `keep` of which stay prepared. Threads may share it.

    Without an evaluator, they stay unread.
    """

    def __init__(self, rows: Rows, evaluator: Evaluator | None, size: int, keep: int = 1) -> None:
        self.rows, self.evaluator, self.size, self.keep = rows, evaluator, size, keep
        self._kept: OrderedDict[range, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchReader, (self.rows, self.evaluator, self.size, self.keep)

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
        with self._lock:
            if wanted == batch:
                self._kept[batch] = slot = self._kept.pop(batch, None) or _Slot()
                while len(self._kept) > self.keep:
                    self._kept.popitem(last=False)
            elif batch in self._kept:
                slot = self._kept[batch]
            else:
                slot, batch = _Slot(), wanted
        with slot.lock:
            if slot.prepared is None:
                rows = self.rows[inside(batch, self.rows.positions)]
                data = self.evaluator.prepare(rows) if self.evaluator else rows
                slot.prepared = Batch(batch, data, rows.read_keys())
        return slot.prepared[inside(wanted, batch)]


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.prepared: Batch | None = None
