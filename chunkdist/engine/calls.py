"""Deferred function calls: running them now, or handing them to dask as a lazy collection."""

import itertools
import os
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

import dask
import dask.base
import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.core import flatten, toposort
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from distributed import as_completed
from tqdm.auto import tqdm

from chunkdist.engine.plan import Budget, active_client

T = TypeVar("T")
FAN_IN = 4
_numbers, _token = itertools.count(), uuid.uuid4().hex


class Block:
    """One block of a user's dask collection."""

    def __init__(self, key: Any, graph: dict[Any, Any]) -> None:
        self.key, self.graph = key, graph


class Call:
    """`function(*arguments)`, later. An argument that is a `Call` or `Block` is its result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        name = getattr(function, "__name__", "call").strip("_<>")
        self.key = (f"{name}-{_token}{os.getpid():x}", next(_numbers))


def _same(value: T) -> T:
    return value


def shared(value: Any) -> Call:
    """`value` as one node of the graph, however many tasks use it."""
    return Call(_same, value)


def tree(merge: Callable[[T, T], T], calls: Sequence[Call]) -> Call:
    """Merge results in order, a few at a time."""
    while len(calls) > 1:
        calls = [Call(_merge, merge, *calls[n : n + FAN_IN]) for n in range(0, len(calls), FAN_IN)]
    return calls[0]


def _merge(merge: Callable[[T, T], T], *parts: T) -> T:
    return fold(merge, parts)


def fold(merge: Callable[[T, T], T], parts: Iterable[T]) -> T:
    """Merge in order and in pairs, which keeps both rounding error and memory logarithmic."""
    stack: list[T] = []
    for count, part in enumerate(parts, 1):
        stack.append(part)
        while count % 2 == 0:
            stack[-2:], count = [merge(*stack[-2:])], count // 2
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0]


def graph_of(calls: Iterable[Call]) -> dict[Any, Any]:
    graph: dict[Any, Any] = {}
    sources, wanted, pending = {}, defaultdict(list), list(calls)
    while pending:
        node: Call | Block = pending.pop()
        if isinstance(node, Block):
            sources[id(node.graph)] = node.graph
            wanted[id(node.graph)].append(node.key)
        elif node.key not in graph:
            deferred = [isinstance(each, Call | Block) for each in node.arguments]
            arguments = [
                TaskRef(a.key) if later else a for a, later in zip(node.arguments, deferred)
            ]
            graph[node.key] = Task(node.key, node.function, *arguments)
            pending += itertools.compress(node.arguments, deferred)
    for name, source in sources.items():
        graph |= cull(source, wanted[name])[0]
    return graph


def blocks_of(collection: Any) -> tuple[np.ndarray, bool]:
    """A dask collection's blocks, and whether each can be made again on its own.

    They cannot if some task both joins several results and feeds several blocks. That is the
    mark of a shuffle, whose order changes from run to run, and of a global reduction.
    """
    delayed = np.asarray(collection.to_delayed(), object)
    keys = [each.key for each in delayed.flat]
    graph, needs = cull(dict(delayed.flat[0].dask), list(flatten(keys, list)))
    order = toposort(graph, dependencies=needs)
    joins: dict[Any, bool] = {}
    for key in order:
        joins[key] = len(needs[key]) > 1 or any(joins[each] for each in needs[key])
    feeds: dict[Any, Any] = {key: number for number, key in enumerate(keys)}
    for key in reversed(order):
        for each in needs[key]:
            feeds[each] = feeds[key] if feeds.get(each, feeds[key]) == feeds[key] else None
    independent = not any(joins[key] and feeds[key] is None for key in order)
    return np.array([Block(key, graph) for key in keys]).reshape(delayed.shape), independent


def to_array(calls: Sequence[Call], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """A dask array whose blocks, in C order, are these calls' results."""
    import dask.array as da  # Slow to import, and in-memory jobs never need it.

    name, graph = f"chunkdist-{uuid.uuid4().hex}", graph_of(calls)
    for index, call in zip(itertools.product(*(range(len(each)) for each in chunks)), calls):
        graph[(name, *index)] = Task((name, *index), _same, TaskRef(call.key))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def threaded(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> Iterator[T]:
    """`map` on threads of this process, for work that shares memory."""
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


class _Silent:
    disable = True

    def update(self, steps: int = 1) -> None:
        pass


class Runner:
    """Runs calls on dask's current scheduler, or `in_process` on threads, and shows progress."""

    def __init__(self, budget: Budget, progress: bool | None, in_process: bool = False) -> None:
        self.budget, self.progress, self.in_process = budget, progress, in_process

    def local(self) -> "Runner":
        """A runner for data that is in this process, and should not be shipped."""
        return Runner(Budget.of(self.budget.memory, True), self.progress, True)

    def bar(self, title: str, total: int, done: int = 0) -> Any:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not (self.progress or (self.progress is None and watched and total > 1)):
            return nullcontext(_Silent())
        delay = 0 if self.progress else 2
        return tqdm(
            desc=title,
            total=total,
            initial=done,
            unit="block",
            delay=delay,
            leave=bool(self.progress),
        )

    def run(
        self, calls: Sequence[Call], title: str, steps: Sequence[Call] | None = None
    ) -> list[Any]:
        """The results of `calls`. Progress counts `steps`, which they depend on, or else them."""
        steps = calls if steps is None else steps
        with self.bar(title, len(steps)) as bar:
            return self._run(calls, steps, bar)

    def waves(self, calls: Iterable[Call], size: int, bar: Any) -> Iterator[Any]:
        """Results in order, with at most `size` calls in a graph."""
        pending = iter(calls)
        while wave := list(itertools.islice(pending, size)):
            yield from self._run(wave, wave, bar)

    def _run(self, calls: Sequence[Call], steps: Sequence[Call], bar: Any) -> list[Any]:
        if self.in_process and len(steps) == 1:
            known: dict[Any, Any] = {}
            results = [_evaluate(call, known) for call in calls]
            bar.update()
            return results
        # A tick lets its step's result go, which a future for the step itself would not.
        ticks = [] if bar.disable else [Call(_tick, step) for step in steps]
        graph = graph_of([*calls, *ticks])
        keys, counted = [call.key for call in (*calls, *ticks)], {tick.key for tick in ticks}
        if not self.in_process and (client := active_client()):
            futures = client.get(graph, keys, sync=False)
            try:
                for future in as_completed(futures):
                    if future.status != "finished":
                        future.result()
                    bar.update(future.key in counted)
                return client.gather(futures[: len(calls)])
            except BaseException:
                client.cancel(futures)
                raise
        get = None if self.in_process else dask.base.get_scheduler()
        with (
            Callback(posttask=lambda key, *_: bar.update(key in counted))
            if ticks
            else nullcontext()
        ):
            results = (get or dask.threaded.get)(graph, keys, num_workers=self.budget.threads)
        return list(results[: len(calls)])


def _tick(result: Any) -> None:
    pass


def _evaluate(node: Any, known: dict[Any, Any]) -> Any:
    if not isinstance(node, Call):
        return node
    if node.key not in known:
        known[node.key] = node.function(*(_evaluate(each, known) for each in node.arguments))
    return known[node.key]
