"""dask's collections: a user's as calls, and calls as a lazy result."""

import itertools
import threading
import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.blockwise import blockwise
from dask.core import get_dependencies, toposort
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from distributed import Future

from chunkdist.runtime.cluster import active_client
from chunkdist.runtime.grid import Grid
from chunkdist.runtime.tasks import Call, Graph, SourceGraph, SourceKey, graph_of, same, verb_name

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd

_CONFIGURING = threading.Lock()


class Partitions(NamedTuple):
    """A dask collection's partitions, and what its graph says about them."""

    keys: np.ndarray
    """A `SourceKey` for each, in the shape of the collection's partitions."""
    are_independent: bool
    """Whether each can be made again on its own."""
    are_shuffled: bool
    """Whether rows may come in another order each time."""


def refuse_array_query_planning() -> None:
    if dask.config.get("array.query-planning", None):
        raise ValueError(
            "chunkdist does not work with dask's experimental 'array.query-planning'. Turn that "
            "setting off before dask.array is imported."
        )


def _source_graph(tasks: Graph) -> SourceGraph:
    # dask's from_delayed makes aliases that do not know their own keys, which fusing relies on.
    tasks |= {key: Alias(key, task) for key, task in tasks.items() if isinstance(task, Alias)}
    if client := active_client():
        # A DataFrame's graph only names its futures, which alone keep their data on the cluster.
        named = {key for task in tasks.values() for key in getattr(task, "dependencies", ())}
        tasks |= {key: Future(key, client) for key in named - tasks.keys() if key in client.futures}
    # A persisted partition is a future that refers to its own key.
    needs: dict[Hashable, list[Hashable]] = {
        key: [each for each in get_dependencies(tasks, key) if each != key and each in tasks]
        for key in tasks
    }
    return SourceGraph(tasks, needs)


def partitions_together(collections: Sequence[Any]) -> list[tuple[SourceKey, ...]]:
    """For collections that are chunked alike, their partitions side by side, in one graph."""
    delayed = [
        np.asarray(each.to_delayed(optimize_graph=False), object).ravel() for each in collections
    ]
    graph = _source_graph(
        {key: task for each in delayed for key, task in dict(each[0].dask).items()}
    )
    return [tuple(SourceKey(each.key, graph) for each in together) for together in zip(*delayed)]


def partitions_of(collection: Any) -> Partitions:
    """A dask collection's partitions, and what its graph says about them."""
    futures: Graph = {}
    if hasattr(collection, "chunks"):
        refuse_array_query_planning()
        # Optimizing an array drops its futures, and the cluster would then drop their data.
        original = collection.__dask_graph__() if active_client() else {}
        futures = {key: task for key, task in original.items() if isinstance(task, Future)}
    delayed = np.asarray(collection.to_delayed(), object)
    keys = [each.key for each in delayed.flat]
    graph = _source_graph(dict(delayed.flat[0].dask) | futures)
    needs = graph.needs
    used = graph.behind(keys)
    # The graph's shape cannot tell: cumsum looks like a shuffle.
    is_shuffled = any(map(_shuffles, used.values()))
    has_hub = _has_hub(keys, toposort(used, dependencies={key: needs[key] for key in used}), needs)
    source_keys = np.array([SourceKey(key, graph) for key in keys]).reshape(delayed.shape)
    return Partitions(source_keys, not (has_hub or is_shuffled), is_shuffled)


def _shuffles(task: Any) -> bool:
    """Whether a task is a step of one of dask's shuffles, going by where its function is from."""
    function = task[0] if isinstance(task, tuple) and task else getattr(task, "func", None)
    package, _, module = (getattr(function, "__module__", None) or "").partition(".")
    # That name is for steps within one partition, such as setting an index that is sorted.
    is_blockwise = getattr(function, "__name__", "") == "operation"
    return package in ("dask", "distributed") and "shuffle" in module and not is_blockwise


def _has_hub(
    partitions: list[Hashable], order: list[Hashable], needs: dict[Hashable, list[Hashable]]
) -> bool:
    """Whether a task joins several results and feeds several partitions, as a global mean does."""
    joins: dict[Hashable, bool] = {}
    for key in order:
        joins[key] = len(needs[key]) > 1 or any(joins[each] for each in needs[key])
    only_feeds: dict[Hashable, int | None] = {key: n for n, key in enumerate(partitions)}
    for key in reversed(order):
        for each in needs[key]:
            is_same = only_feeds.get(each, only_feeds[key]) == only_feeds[key]
            only_feeds[each] = only_feeds[key] if is_same else None
    return any(joins[key] and only_feeds[key] is None for key in order)


def _new_name(prefix: str) -> str:
    return f"{verb_name.get()}-{prefix}-{uuid.uuid4().hex}".replace("_", "-")


def _layer(name: str, calls: Sequence[Call], chunks: tuple[tuple[int, ...], ...]) -> Graph:
    """Keys `(name, *block number)` for these calls' results, in C order."""
    keys = itertools.product([name], *(range(len(each)) for each in chunks))
    return {key: Task(key, same, TaskRef(call.key)) for key, call in zip(keys, calls)}


def _array(
    graph: HighLevelGraph, name: str, chunks: tuple[tuple[int, ...], ...], dtype: np.dtype
) -> "da.Array":
    refuse_array_query_planning()
    import dask.array as da

    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def lazy_array(
    calls: Sequence[Call[np.ndarray]], chunks: tuple[tuple[int, ...], ...], dtype: np.dtype
) -> "da.Array":
    """A dask array whose blocks, in C order, are these calls' results."""
    name, inner = _new_name("block"), _new_name("calls")
    # Were this one layer, dask would build every task of a blockwise layer on top before culling.
    layers = {inner: graph_of(calls), name: _layer(name, calls, chunks)}
    return _array(HighLevelGraph(layers, {inner: set(), name: {inner}}), name, chunks, dtype)


def lazy_outer_product(
    function: Callable[..., np.ndarray | None],
    common: Call,
    sides: tuple[Sequence[Call], Sequence[Call]],
    grids: tuple[Grid, Grid],
    dtype: np.dtype,
    is_mirrored: bool,
) -> "da.Array":
    """A dask array of `function(common, down, across)`, whose tasks are built only when needed.

    If `is_mirrored`, the function gives None below the diagonal, where blocks are mirror images.
    """
    inner, first, down, across, upper = map(
        _new_name, ["calls", "metric", "rows", "columns", "distances"]
    )
    i, j = (tuple(f"{axis}{n}" for n in range(len(g.chunks))) for axis, g in zip("ij", grids))
    counts = [tuple(map(len, grid.chunks)) for grid in grids]
    numblocks = {first: (), down: counts[0], across: counts[1]}
    layers = {
        inner: graph_of([common, *sides[0], *sides[1]]),
        first: _layer(first, [common], ()),
        down: _layer(down, sides[0], grids[0].chunks),
        across: _layer(across, sides[1], grids[1].chunks),
        upper: blockwise(
            function, upper, i + j, first, (), down, i, across, j, numblocks=numblocks
        ),
    }
    needs = {inner: set(), first: {inner}, down: {inner}, across: {inner}}
    needs[name := upper] = {first, down, across}
    if is_mirrored:
        needs[name := _new_name("distances")] = {upper}
        layers[name] = blockwise(
            _own_or_mirror,
            name,
            i + j,
            upper,
            i + j,
            upper,
            j + i,
            numblocks={upper: counts[0] + counts[1]},
        )
    return _array(HighLevelGraph(layers, needs), name, grids[0].chunks + grids[1].chunks, dtype)


def _own_or_mirror(own: np.ndarray | None, mirror: np.ndarray) -> np.ndarray:
    if own is not None:
        return own
    return mirror.transpose(np.roll(range(mirror.ndim), mirror.ndim // 2))


def lazy_frame(
    calls: Sequence[Call[pd.DataFrame]], empty: pd.DataFrame, divisions: tuple | None = None
) -> "dd.DataFrame":
    import dask.dataframe as dd
    from dask.dataframe.utils import clear_known_categories

    empty = clear_known_categories(empty)  # Each block of staged labels has its own.
    partitions = [Delayed(call.key, graph_of([call])) for call in calls]
    # Tuples are labels too. The setting is global, so overlapping changes would make it stick.
    with _CONFIGURING, dask.config.set({"dataframe.convert-string": False}):
        # Without verify_meta, dask makes aliases on which its arrays fail.
        return dd.from_delayed(
            partitions, empty, divisions, f"{verb_name.get()}-block", verify_meta=True
        )
