"""Run calls now, on this process's threads or on dask's scheduler; with progress, and stoppably."""

import itertools
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import dask.base
import dask.local
import dask.threaded
from dask.callbacks import Callback
from distributed import Client, as_completed

from chunkdist.runtime import progress
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.cluster import active_client, on_workers, waiting
from chunkdist.runtime.progress import Progress, Run
from chunkdist.runtime.tasks import Call, all_behind, graph_of

T = TypeVar("T")
OnResult = Callable[[Call[T], T], None]
POLL_SECONDS = 0.5
LONG_WAVE_SECONDS = 0.25  # Beside this, it costs little to fetch memory anew.
STOP_SECONDS = 2  # How long to wait for running tasks after a failure or Ctrl-C.


@dataclass(frozen=True)
class Runner:
    """What runs calls now, within a budget."""

    budget: Budget
    progress: Progress
    in_process: bool = False
    """Whether to use this process's threads, whatever dask's scheduler is."""

    @classmethod
    def on_this_thread(cls, budget: Budget) -> "Runner":
        """A quiet runner for use inside a task."""
        return cls(replace(budget, threads=1, is_remote=False), progress=False, in_process=True)

    def local(self) -> "Runner":
        """A runner for data that is in this process, and should not be sent anywhere."""
        if self.in_process:
            return self
        budget = Budget.of_this_process(self.budget.memory).with_threads_that_fit()
        return Runner(budget, self.progress, in_process=True)

    def reading(self, partition_bytes: int) -> "Runner":
        """A runner for tasks that each hold a partition of this size."""
        return replace(self, budget=self.budget.with_threads_that_fit(partition_bytes))

    @property
    def client(self) -> Client | None:
        return None if self.in_process else active_client()

    def run(self, calls: Sequence[Call[T]], title: str) -> list[T]:
        """The results of `calls`, in order."""
        results: dict[Call[T], T] = {}
        work = sum(call.work for call in all_behind(calls))
        self.run_waves([calls], results.__setitem__, title, work)
        return [results[call] for call in calls]

    def run_all(self, calls: Sequence[Call[T]], on_result: OnResult[T], title: str) -> None:
        """Hand over each result as soon as it is there. Only a few are held at one time."""
        work = sum(call.work for call in all_behind(calls))
        self.run_waves(self.waves(calls, 16), on_result, title, work)

    def waves(self, calls: Iterable[Call[T]], per_thread: int) -> Iterator[list[Call[T]]]:
        """`calls` in graphs of bounded size, which grows as workers join."""
        pending = iter(calls)
        while True:
            slots = sum(self.client.nthreads().values()) if self.client else self.budget.slots
            if not (wave := list(itertools.islice(pending, per_thread * max(slots, 1)))):
                return
            yield wave

    def run_waves(
        self,
        waves: Iterable[Sequence[Call[T]]],
        on_result: OnResult[T],
        title: str,
        work: float,
        work_done: float = 0,
    ) -> None:
        """Run one wave after another, and hand over each result as soon as it is there."""
        with self._watching(title, work, work_done) as watched:
            for number, wave in enumerate(waves):
                if not wave:
                    continue
                start = time.monotonic()
                if client := self.client:
                    _on_cluster(client, wave, watched, number, on_result)
                elif self.budget.is_remote:
                    _on_processes(wave, watched, on_result)
                elif self.budget.threads == 1 or (len(wave) == 1 and _is_chain(wave[0])):
                    _on_this_thread(wave, watched, on_result)
                elif self.in_process and _are_apart(wave):
                    _side_by_side(self.budget.threads, wave, watched, on_result)
                elif self.in_process and (branches := _few_branches(wave, self.budget.threads)):
                    known: dict[Call, Any] = {}
                    _side_by_side(self.budget.threads, branches, watched, known.__setitem__)
                    on_result(wave[0], _evaluate(watched, wave[0], known))
                else:
                    _on_threads(self.budget.threads, wave, watched, on_result)
                if time.monotonic() - start > LONG_WAVE_SECONDS:
                    self.budget.return_freed_memory()

    @contextmanager
    def _watching(self, title: str, work: float, work_done: float) -> Iterator[Run]:
        bar = progress.progress_bar(title, self.progress, work, work_done) if work else None
        run = Run(uuid.uuid4().hex, bar is not None)
        client = self.client
        ended = threading.Event()

        def show() -> None:
            while bar is not None and not ended.wait(POLL_SECONDS):
                done = progress.work_done(run) + sum(on_workers(client, progress.work_done, run))
                if not ended.is_set():
                    bar.update(min(done, work - bar.n))  # A task may run twice.

        if bar is not None:
            threading.Thread(target=show, daemon=True).start()
        try:
            yield run
            if bar is not None:
                ended.set()
                bar.update(work - bar.n)
                progress.work_done(run)
        except BaseException:
            progress.stop(run)
            if client:  # Cancelling a future does not stop its task.
                _wait_briefly(lambda: on_workers(client, progress.stop, run))
            raise
        finally:
            ended.set()
            if bar is not None:
                bar.close()


def _wait_briefly(action: Callable[[], object]) -> None:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(STOP_SECONDS)


def _on_cluster(
    client: Client, calls: Sequence[Call[T]], run: Run, wave: int, on_result: OnResult[T]
) -> None:
    by_key = {call.key_in(run, wave): call for call in calls}
    futures = client.get(graph_of(calls, run, wave), list(by_key), sync=False)
    try:
        with waiting():
            for finished in as_completed(futures).batches():
                for future, result in zip(finished, client.gather(finished)):
                    on_result(by_key[future.key], result)
    except BaseException:
        _wait_briefly(lambda: client.cancel(futures))
        raise


def _with_dask(
    get: Callable[..., Any],
    calls: Sequence[Call[T]],
    run: Run,
    on_result: OnResult[T],
    **options: Any,
) -> None:
    by_key = {call.key_in(run): call for call in calls}

    def finished(key: Any, result: T, *state: object) -> None:
        if key in by_key:
            on_result(by_key.pop(key), result)

    keys = list(by_key)
    # A callback is (start, start_state, pretask, posttask, finish). The user's own stay active.
    callbacks = [*Callback.active, (None, None, None, finished, None)]
    results = get(graph_of(calls, run), keys, callbacks=callbacks, **options)
    for key, result in zip(keys, results):  # For a scheduler that has no callbacks.
        finished(key, result)


def _on_processes(calls: Sequence[Call[T]], run: Run, on_result: OnResult[T]) -> None:
    """Run calls on dask's pool of processes, where work counts only when its result arrives."""

    def count(call: Call[T], result: T) -> None:
        work = sum(each.work for each in all_behind([call]))
        progress.as_part_of(run, work, on_result, call, result)

    _with_dask(dask.base.get_scheduler(), calls, run._replace(is_watched=False), count)


@contextmanager
def _threads_of(run: Run, threads: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads, "chunkdist", progress.join_run, (run,))
    try:
        yield pool
    except BaseException:
        progress.stop(run)
        # So that no task is still writing when the job clears up.
        _wait_briefly(partial(pool.shutdown, cancel_futures=True))
        raise
    finally:
        pool.shutdown(wait=False)


def _on_threads(threads: int, calls: Sequence[Call[T]], run: Run, on_result: OnResult[T]) -> None:
    with _threads_of(run, threads) as pool:
        _with_dask(dask.threaded.get, calls, run, on_result, pool=pool)


def _side_by_side(
    threads: int, chains: Sequence[Call[T]], run: Run, on_result: OnResult[T]
) -> None:
    """Run chains that share nothing. They need no graph, which costs more than a small job."""
    with _threads_of(run, threads) as pool:
        for call, result in zip(chains, pool.map(partial(_evaluate, run), chains)):
            on_result(call, result)


def _on_this_thread(calls: Sequence[Call[T]], run: Run, on_result: OnResult[T]) -> None:
    if not _are_apart(calls):
        _with_dask(dask.local.get_sync, calls, run, on_result)
        return
    for call in calls:
        on_result(call, _evaluate(run, call))


def _evaluate(run: Run, node: Any, known: dict[Call, Any] | None = None) -> Any:
    """The result of a chain, or of a tree whose branches are `known`."""
    if not isinstance(node, Call):
        return node
    if known and node in known:
        return known.pop(node)
    arguments = [_evaluate(run, each, known) for each in node.arguments]
    return progress.as_part_of(run, node.work, node.function, *arguments)


def _few_branches(calls: Sequence[Call], threads: int) -> list[Call]:
    """The chains that a sole call merges, if they are apart, and few enough to hold all results."""
    branches, pending, merges = list[Call](), list(calls), list[Call]()
    while pending and len(calls) == 1 and len(branches) <= 2 * threads:
        if _is_chain(call := pending.pop()):
            branches.append(call)
        elif call.reads_source or call in merges:
            return []
        else:
            merges.append(call)
            pending += _busy_arguments(call)
    is_few = not pending and len(branches) <= 2 * threads
    return branches[::-1] if is_few and _are_apart(branches) else []


def _busy_arguments(call: Call) -> list[Call]:
    return [each for each in call.arguments if isinstance(each, Call) and not each.is_value]


def _are_apart(calls: Sequence[Call]) -> bool:
    """Whether they are chains that have no step in common."""
    if not all(map(_is_chain, calls)):
        return False
    if len(calls) == 1:
        return True
    steps = [step for call in calls for step in all_behind([call]) if not step.is_value]
    return len(steps) == len(set(steps))


def _is_chain(call: Call) -> bool:
    """Whether it is all our own, and no two steps of it could run at the same time."""
    busy = _busy_arguments(call)
    return not call.reads_source and len(busy) <= 1 and all(map(_is_chain, busy))
