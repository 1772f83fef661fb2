"""`Call`: a function call for later, and how calls become a dask graph."""

import itertools
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from chunkdist.runtime.progress import Run, as_part_of

T = TypeVar("T")
Graph = dict[Any, Any]
FAN_IN = 4
verb_name = ContextVar("verb_name", default="chunkdist")
"""The verb of the call in progress. Its tasks are named after it."""
_numbers, _token = itertools.count(), uuid.uuid4().hex


@dataclass(frozen=True, eq=False)
class SourceGraph:
    """The tasks behind a user's dask collection, and what each of them needs."""

    tasks: Graph
    needs: dict[Hashable, list[Hashable]]

    def behind(self, keys: Iterable[Hashable]) -> Graph:
        found: Graph = {}
        pending = list(keys)
        while pending:
            if (key := pending.pop()) not in found:
                found[key] = self.tasks[key]
                pending += self.needs[key]
        return found


@dataclass(frozen=True, eq=False)
class SourceKey:
    """One partition of a user's dask collection."""

    key: Key
    graph: SourceGraph


class Call(Generic[T]):
    """`function(*arguments)`, later. An argument that is a `Call` or `SourceKey` is its result.

    `work` is its share of a progress bar, in any unit.
    """

    def __init__(self, function: Callable[..., T], *arguments: Any, work: float = 0) -> None:
        self.function, self.arguments, self.work = function, arguments, work
        name = f"{verb_name.get()}-{_step_name(function)}".replace("_", "-")
        self.key = (f"{name}-{_token}{os.getpid():x}", next(_numbers))

    @property
    def is_value(self) -> bool:
        return self.function is same and not (self.work or self.reads_source)

    @property
    def reads_source(self) -> bool:
        return any(isinstance(each, SourceKey) for each in self.arguments)

    def key_in(self, run: Run | None, wave: int = 0) -> tuple[str | int, ...]:
        """Its key in one graph. A cluster may still know an earlier graph's, perhaps fused."""
        return self.key if run is None else (*self.key, run.id, wave)


def _step_name(function: Callable) -> str:
    """What dask's dashboard calls a task of this function."""
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__).strip("_<>").lower()
    return {"same": "value", "attrgetter": "pick", "itemgetter": "pick"}.get(name, name)


def same(value: T) -> T:
    return value


def shared(value: T) -> Call[T]:
    """`value` as one node of the graph, however many tasks use it."""
    return Call(same, value)


def tree(merge: Callable[[T, T], T], calls: Sequence[Call[T]]) -> Call[T]:
    """Merge results in order, a few at a time."""
    while len(calls) > 1:
        calls = [Call(_merge, merge, *calls[n : n + FAN_IN]) for n in range(0, len(calls), FAN_IN)]
    return calls[0]


def _merge(merge: Callable[[T, T], T], *results: T) -> T:
    return fold(merge, results)


def fold(merge: Callable[[T, T], T], results: Iterable[T]) -> T:
    """Merge in order and in pairs, which keeps both rounding error and memory logarithmic."""
    stack: list[T] = []
    for count, result in enumerate(results, 1):
        stack.append(result)
        while count % 2 == 0:
            stack[-2:], count = [merge(*stack[-2:])], count // 2
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0]


def all_behind(calls: Iterable[Call]) -> Iterator[Call]:
    """These calls and all that they need, once each."""
    seen, pending = set(), list(calls)
    while pending:
        if (call := pending.pop()).key not in seen:
            seen.add(call.key)
            pending += (each for each in call.arguments if isinstance(each, Call))
            yield call


def graph_of(calls: Iterable[Call], run: Run | None = None, wave: int = 0) -> Graph:
    """The graph for a lazy result; or else for the runner, whose tasks report to their `run`."""
    graph: Graph = {}
    from_sources: dict[SourceGraph, list[Key]] = defaultdict(list)

    def reference(argument: Any) -> Any:
        if isinstance(argument, SourceKey):
            from_sources[argument.graph].append(argument.key)
            return TaskRef(argument.key)
        return TaskRef(argument.key_in(run, wave)) if isinstance(argument, Call) else argument

    for call in all_behind(calls):
        function = partial(as_part_of, run, call.work, call.function) if run else call.function
        key = call.key_in(run, wave)
        if call.is_value:  # As a task it could wait, and keep the results that need it waiting.
            graph[key] = DataNode(key, *call.arguments)
        else:
            graph[key] = Task(key, function, *map(reference, call.arguments))
    for source, keys in from_sources.items():
        graph |= source.behind(keys)
    return graph
