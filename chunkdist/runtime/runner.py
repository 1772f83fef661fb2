"""Run calls now, on threads or on the active cluster, and show progress."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import dask.base
import dask.threaded
from dask.callbacks import Callback
from distributed import Client, as_completed

from chunkdist.runtime.budget import Budget, active_client
from chunkdist.runtime.tasks import Call, graph_of, key_of

T = TypeVar("T")
_runs = itertools.count()
QUIET_SECONDS = 2  # Unless asked for, a bar appears only after this long.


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
        widgets = "ipykernel" in sys.modules and find_spec("ipywidgets")
        tqdm = import_module("tqdm.auto" if widgets else "tqdm").tqdm
        shown = {"leave": True} if self.progress else {"leave": False, "delay": QUIET_SECONDS}
        return tqdm(desc=title, total=total, initial=done, unit="block", **shown)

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
        if self.in_process and len(steps) == 1 and _is_chain(steps[0]):
            known: dict[Any, Any] = {}
            results = [_evaluate(call, known) for call in calls]
            bar.update()
            return results
        # A tick lets its step's result go, which a future for the step itself would not.
        ticks = [] if bar.disable else [Call(_tick, step) for step in steps]
        wanted, run = [*calls, *ticks], (next(_runs),)
        graph, keys = graph_of(wanted, run), [key_of(call, run) for call in wanted]
        counted = set(keys[len(calls) :])

        def done(key: Any, *details: Any) -> None:
            bar.update(key in counted)

        if not self.in_process and (client := active_client()):
            return _on_cluster(client, graph, keys, done)[: len(calls)]
        get = None if self.in_process else dask.base.get_scheduler()
        with ExitStack() as stack:
            if ticks:
                stack.enter_context(Callback(posttask=done))
            if get in (None, dask.threaded.get):
                return _on_threads(graph, keys, self.budget.threads)[: len(calls)]
            return list(get(graph, keys)[: len(calls)])


def _on_cluster(client: Client, graph: Any, keys: list[Any], done: Any) -> list[Any]:
    futures = client.get(graph, keys, sync=False)
    try:
        for future in as_completed(futures):
            if future.status != "finished":
                future.result()
            done(future.key)
        return client.gather(futures)
    except BaseException:
        client.cancel(futures)
        raise


def _on_threads(graph: Any, keys: list[Any], threads: int) -> list[Any]:
    pool = ThreadPoolExecutor(threads)
    try:
        return list(dask.threaded.get(graph, keys, pool=pool))
    except Exception:
        pool.shutdown()  # So that no task is still writing when the job clears up.
        raise
    finally:
        pool.shutdown(wait=False)


def _is_chain(call: Call) -> bool:
    """Whether no two parts of it could run at the same time."""
    busy = [each for each in call.arguments if isinstance(each, Call) and not each.is_value]
    return len(busy) <= 1 and all(map(_is_chain, busy))


def _tick(result: Any) -> None:
    pass


def _evaluate(node: Any, known: dict[Any, Any]) -> Any:
    if not isinstance(node, Call):
        return node
    if node.key not in known:
        known[node.key] = node.function(*(_evaluate(each, known) for each in node.arguments))
    return known[node.key]
