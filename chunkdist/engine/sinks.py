"""Sinks: where the blocks of a result go. A lazy result needs none, since dask takes its tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from chunkdist.loops.layouts import condense, copy_into
from chunkdist.runtime.grid import Block
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.storage.formats import FORMAT, part_name
from chunkdist.storage.store import Store
from chunkdist.storage.writer import Receipt

BlockKey = TypeVar("BlockKey")
"""Says which block: a `Block` of rows, or for a matrix a pair of them."""
Value = TypeVar("Value")
Result = TypeVar("Result")
MatrixKey = tuple[Block, Block]


class Sink(ABC, Generic[BlockKey, Value, Result]):
    """A place for a result's blocks, which knows those that it lacks."""

    @property
    def wave(self) -> int:
        """Blocks in one graph, for each thread. Their results stay in memory until it ends."""
        return 2

    def is_missing(self, key: BlockKey) -> bool:
        return True

    def write(self, key: BlockKey, value: Call[Value]) -> Call:
        """What to do with a block in its own task."""
        return value

    @abstractmethod
    def receive(self, key: BlockKey, written: Any) -> None:
        """What to do with that task's result, in the calling process."""

    @abstractmethod
    def publish(self) -> Result: ...


def fill(
    sink: Sink[BlockKey, Value, Result],
    blocks: Callable[[], Iterable[tuple[BlockKey, float]]],
    compute: Callable[[BlockKey], Call[Value]],
    runner: Runner,
    title: str,
) -> Result:
    """Compute the blocks that a sink lacks. `blocks` lists them all, each with its work."""
    keys: dict[Call, BlockKey] = {}

    def calls() -> Iterable[Call]:
        for key, _ in blocks():
            if sink.is_missing(key):
                keys[call := sink.write(key, compute(key))] = key
                yield call

    total = sum(work for _, work in blocks())
    done = sum(work for key, work in blocks() if not sink.is_missing(key))
    waves = runner.waves(calls(), sink.wave)
    runner.run_waves(
        waves, lambda call, result: sink.receive(keys.pop(call), result), title, total, done
    )
    return sink.publish()


class ArraySink(Sink[MatrixKey, np.ndarray, np.ndarray]):
    """An array in this process. Tasks on its threads put their blocks there themselves."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, runner: Runner) -> None:
        self.values, self.is_shared = np.empty(shape, dtype), not runner.budget.is_remote

    @abstractmethod
    def put(self, key: MatrixKey, block: np.ndarray) -> None: ...

    @property
    def wave(self) -> int:
        return 64 if self.is_shared else super().wave

    def write(self, key: MatrixKey, value: Call[np.ndarray]) -> Call:
        return Call(self.put, key, value) if self.is_shared else value

    def receive(self, key: MatrixKey, written: np.ndarray) -> None:
        if not self.is_shared:
            self.put(key, written)

    def publish(self) -> np.ndarray:
        return self.values


class SquareArray(ArraySink):
    """A matrix in memory. With groups, their matrices lie one below another."""

    def __init__(
        self, shape: tuple[int, int], dtype: np.dtype, runner: Runner, is_mirrored: bool
    ) -> None:
        super().__init__(shape, dtype, runner)
        self.is_mirrored = is_mirrored

    def _put(self, rows: range, columns: range, values: np.ndarray) -> None:
        left = columns.start % self.values.shape[1]
        copy_into(self.values[rows.start : rows.stop, left : left + len(columns)], values)

    def put(self, key: MatrixKey, block: np.ndarray) -> None:
        self._put(key[0].rows, key[1].rows, block)
        if self.is_mirrored:
            self._put(key[1].rows, key[0].rows, block.T)


class CondensedArray(ArraySink):
    """The pairs i < j, in the order of scipy's ``pdist``."""

    def __init__(self, rows: int, dtype: np.dtype, runner: Runner) -> None:
        super().__init__((rows * (rows - 1) // 2,), dtype, runner)
        self.rows = rows

    def is_missing(self, key: MatrixKey) -> bool:
        return key[0].number <= key[1].number

    def put(self, key: MatrixKey, block: np.ndarray) -> None:
        condense(block, key[0].rows.start, key[1].rows.start, self.rows, self.values)


class StoredSink(Sink[BlockKey, Value, Any]):
    """A sink on disk. Tasks write files, and the calling process moves them into the result."""

    def __init__(self, store: Store, runner: Runner) -> None:
        self.store = store
        # On an object store, a move is a copy that takes a while.
        self._movers = ThreadPoolExecutor(min(2 * runner.budget.slots, 64), "chunkdist-move")
        self._moves: list[Future] = []
        store.on_exit.callback(self._movers.shutdown, cancel_futures=True)

    def receive(self, key: object, written: list[Receipt]) -> None:
        if self.store.folder.is_local:
            for receipt in written:
                self.store.keep(receipt)
            return
        self._moves += (self._movers.submit(self.store.keep, receipt) for receipt in written)
        while self._moves and self._moves[0].done():
            self._moves.pop(0).result()

    def wait_for_moves(self) -> None:
        while self._moves:
            self._moves.pop(0).result()


class StoredTable(StoredSink[Block, pd.DataFrame]):
    """A table in Parquet, with a file for each block."""

    def __init__(self, store: Store, runner: Runner, with_index: bool) -> None:
        from chunkdist.storage.parquet import schema_of, write_part  # Slow to import.

        super().__init__(store, runner)
        assert store.manifest is not None
        self.write_part, self.with_index = write_part, with_index
        # An earlier run may have had the same labels in another type, such as int32.
        self.schema = schema_of(store.folder / min(store.intact)) if store.intact else None
        self.about = {"format": FORMAT, **store.manifest.about}

    @property
    def wave(self) -> int:
        return 16

    @staticmethod
    def lacks(store: Store, block: Block) -> bool:
        return part_name(block.number[0]) not in store.intact

    def is_missing(self, key: Block) -> bool:
        return self.lacks(self.store, key)

    def write(self, key: Block, value: Call[pd.DataFrame]) -> Call:
        arguments = self.store.writer, key.number[0], self.about, value, self.with_index
        return Call(self.write_part, *arguments, self.schema)

    def publish(self) -> None:
        self.wait_for_moves()
        self.store.publish()
