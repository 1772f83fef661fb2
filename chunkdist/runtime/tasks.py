"""Deferred function calls: how they become a dask graph, and how a user's collection joins it."""

import itertools
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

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

    @property
    def is_value(self) -> bool:
        return self.function is _same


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


def key_of(node: Call | Block, run: tuple[int, ...] = ()) -> Any:
    return (*node.key, *run) if isinstance(node, Call) else node.key


def graph_of(calls: Iterable[Call], run: tuple[int, ...] = ()) -> dict[Any, Any]:
    """`run` ends each key. A cluster may still know a key, and dask's fusing can redefine it."""
    graph: dict[Any, Any] = {}
    sources, wanted, pending = {}, defaultdict(list), list(calls)
    while pending:
        node: Call | Block = pending.pop()
        if isinstance(node, Block):
            sources[id(node.graph)] = node.graph
            wanted[id(node.graph)].append(node.key)
        elif (key := key_of(node, run)) not in graph:
            deferred = [isinstance(each, Call | Block) for each in node.arguments]
            arguments = [
                TaskRef(key_of(each, run)) if later else each
                for each, later in zip(node.arguments, deferred)
            ]
            graph[key] = Task(key, node.function, *arguments)
            pending += itertools.compress(node.arguments, deferred)
    for name, source in sources.items():
        graph |= cull(source, wanted[name])[0]
    return graph


class Blocks(NamedTuple):
    blocks: np.ndarray
    independent: bool
    """Whether each can be made again on its own."""
    shuffled: bool
    """Whether rows move between blocks, and so may come in another order each time."""


def _only_block_fed(keys: list[Any], order: list[Any], needs: Any, skipped: Any) -> dict[Any, Any]:
    """For each task, the number of the one block that needs it; None if several do."""
    fed: dict[Any, Any] = {key: number for number, key in enumerate(keys)}
    for key in reversed(order):
        for each in needs[key] if key in fed and key not in skipped else ():
            fed[each] = fed[key] if fed.get(each, fed[key]) == fed[key] else None
    return fed


def blocks_of(collection: Any) -> Blocks:
    """A dask collection's blocks, and what the shape of its graph says about them.

    A hub is a task that joins several results and feeds several blocks. Shuffles and global
    reductions have hubs; after a shuffle, a block's data also reach it through nothing else.
    """
    delayed = np.asarray(collection.to_delayed(), object)
    keys = [each.key for each in delayed.flat]
    graph, needs = cull(dict(delayed.flat[0].dask), keys)
    order = toposort(graph, dependencies=needs)
    joins: dict[Any, bool] = {}
    for key in order:
        joins[key] = len(needs[key]) > 1 or any(joins[each] for each in needs[key])
    fed = _only_block_fed(keys, order, needs, ())
    hubs = {key for key in order if joins[key] and fed[key] is None}
    direct = _only_block_fed(keys, order, needs, hubs) if hubs else fed
    rooted = {block for key, block in direct.items() if not needs[key]} - {None}
    blocks = np.array([Block(key, graph) for key in keys]).reshape(delayed.shape)
    return Blocks(blocks, not hubs, bool(hubs) and len(rooted) < len(keys))


def to_array(calls: Sequence[Call], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """A dask array whose blocks, in C order, are these calls' results."""
    import dask.array as da  # Slow to import, and in-memory jobs never need it.

    name, inner = (f"{prefix}-{uuid.uuid4().hex}" for prefix in ("chunkdist", "calls"))
    keys = itertools.product([name], *(range(len(each)) for each in chunks))
    blocks = {key: Task(key, _same, TaskRef(call.key)) for key, call in zip(keys, calls)}
    # Were this one layer, dask would build every task of a blockwise layer on top before culling.
    graph = HighLevelGraph({inner: graph_of(calls), name: blocks}, {inner: set(), name: {inner}})
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
