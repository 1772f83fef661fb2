"""`run`: pass 1, from a request to a space, and then a verb's algorithm on that space."""

import uuid
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from chunkdist.containers import unwrap, unwrap_all
from chunkdist.containers.table import Table
from chunkdist.engine.schedules import Matrix
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.cluster import on_workers
from chunkdist.runtime.runner import Runner
from chunkdist.space import checks, keys
from chunkdist.space.identity import about, identify
from chunkdist.space.inputs import Input
from chunkdist.space.loading import Loader, with_streams_read
from chunkdist.space.reading import read, refuse_empty, without_empty_features
from chunkdist.space.request import Request
from chunkdist.space.resuming import in_the_earlier_order, load_or_fit
from chunkdist.space.robust import robust_moments
from chunkdist.space.settings import fit_inputs, statistics_needed
from chunkdist.space.space import Space
from chunkdist.space.survey import SurveyRequest, survey
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.moments import Moments
from chunkdist.storage.scratch import Scratch, temporary_folder
from chunkdist.storage.store import Store

T = TypeVar("T")
observer = ContextVar[Callable[[Space], None] | None]("observer", default=None)
"""A function, if any, that is shown each space that is read, with the gaps counted."""


def run(request: Request, algorithm: Callable[..., T], /, **parameters: object) -> T:
    """The result of ``algorithm(space, **parameters)``, unless it is stored already.

    All `parameters` go into a stored job's identity, so the algorithm must get nothing else.
    """
    index, observe = request.other, observer.get()
    other = index.x if isinstance(index, Space) else index
    request = replace(request, other=other, counts_gaps=observe is not None)
    resources = request.resources
    with ExitStack() as cleanup:
        store = cleanup.enter_context(_store(request)) if resources.out is not None else None
        scratch = Scratch.inside(
            store.staged
            if store
            else temporary_folder(resources.scratch, resources.storage_options)
        )
        clearing = cleanup.enter_context(ExitStack())
        clearing.callback(scratch.remove)
        tables = _unwrap(request := with_streams_read(request, scratch))
        is_chunked = resources.chunks is not None or any(table.is_chunked for table in tables)
        is_lazy = is_chunked and not request.needs.at_once and resources.out is None
        if is_lazy:
            request = replace(request, metric=request.metric.for_later())
        runner = _runner(request, in_process=not is_chunked and resources.out is None)
        if store and any(table.source.is_shuffled for table in tables):
            clearing.pop_all()  # A stopped job keeps these rows, since it cannot make them again.
        space = without_empty_features(read(tables, Loader(request, runner, scratch, is_lazy)))
        checks.check_inputs(space)
        if observe:
            observe(space)
        space = _with_cache(_with_budget_of_pass_two(replace(space, store=store)), index, cleanup)
        if store:
            identity, described = identify(space, parameters), about(space, parameters)
            store.claim(identity, described, resources.overwrite, space.runner)
            if store.is_whole:
                return space.output.stored()
            space = in_the_earlier_order(space, store, parameters)
        result = algorithm(_with_statistics(space), **parameters)
        if is_lazy and scratch.is_created:
            clearing.pop_all()
            scratch.remove_when_unused()
        return result


def _unwrap(request: Request) -> list[Table]:
    if request.has_an_index:
        first = request.other.table
        selection = replace(
            request.selection, first=first, may_be_for_other=True, is_one_of_two=True
        )
        tables = [unwrap(request.data, selection), first]
    else:
        tables = unwrap_all(request.data, request.other, request.selection)
    refuse_empty(request, tables)
    keys.refuse_unfit(request, tables)
    return tables


def _runner(request: Request, in_process: bool) -> Runner:
    memory = request.resources.memory_bytes
    budget = Budget.of_this_process(memory) if in_process else Budget.of_scheduler(memory)
    return Runner(budget.with_threads_that_fit(), request.resources.progress, in_process)


def _store(request: Request) -> Store:
    resources, is_matrix = request.resources, request.needs.schedule is Matrix
    assert resources.out is not None
    places = resources.scratch, resources.storage_options
    return Store(resources.out, ".zarr" if is_matrix else ".parquet", *places)


def _with_budget_of_pass_two(space: Space) -> Space:
    runner = space.runner
    if space.is_lazy and not runner.budget.is_remote:  # dask will use all of its threads.
        budget = Budget.of_this_process(runner.budget.memory)
    else:
        largest = max(each.source_rows.streamed_partition_bytes for each in space.inputs)
        budget = runner.reading(largest).budget
    sizes = replace(space.sizes, budget=budget)
    if space.request.is_search and not space.is_lazy:
        sizes = sizes.with_threads_for_a_search()
    runner = replace(runner, budget=sizes.budget.with_threads_that_fit())
    return replace(space, sizes=sizes, runner=runner)


def _with_cache(space: Space, index: Any, cleanup: ExitStack) -> Space:
    """The space with its index's cache, or else with one of its own that `cleanup` clears."""
    if isinstance(index, Space) and space.y.source_rows is index.x.source_rows:
        return replace(space, cache=index.cache, reuse="index")
    has_rounds = space.request.needs.rounds
    cache = Cache(space.sizes.prepared_rows, name=uuid.uuid4().hex if has_rounds else None)
    if has_rounds:
        cleanup.callback(on_workers, space.runner.client, Cache.clear, cache)
    cleanup.callback(cache.clear)
    return replace(space, cache=cache, reuse="rounds" if has_rounds else "never")


def _with_statistics(space: Space) -> Space:
    """The space with what its metric learns from the rows. Other rows are checked against that."""
    request, sizes = space.request, space.sizes
    is_needed = statistics_needed(request, space.settings, sizes)
    teachers = fit_inputs(request, space.inputs) if is_needed else []
    if teachers:
        space = replace(space, settings=replace(space.settings, statistics=_learnt(space)))
    for each in (each for each in space.inputs if each not in teachers):
        if teachers and request.is_search and (relations := space.settings.relations()):
            asked = SurveyRequest(relations=relations)
            found = survey(each.rows, asked, sizes, each.runner(space.runner))
            checks.refuse_bad_values(space, replace(each, survey=found))
            checks.warn_of_rows_left_out(request, [replace(found, incomplete=0)])
        checks.warn_of_values_unlike_the_fit(space, _with_extremes(space, each))
    return space


def _with_extremes(space: Space, each: Input) -> Input:
    """An input with each feature's range, if some feature was constant where the metric learnt."""
    statistics, has_them = space.settings.statistics, each.survey and each.survey.moments
    if has_them or not (statistics and space.request.has_pairs) or statistics.moments.varies.all():
        return each
    asked = SurveyRequest("spread", space.settings.min_periods)
    return replace(each, survey=survey(each.rows, asked, space.sizes, each.runner(space.runner)))


def _learnt(space: Space) -> FeatureStatistics:
    teachers, y = fit_inputs(space.request, space.inputs), space.y
    surveys = [each.survey for each in teachers if each.survey]
    nominal = [e.of_kept(e.table.nominal) for e in teachers if e.table.nominal is not None]
    classical = FeatureStatistics(
        moments=reduce(Moments.merge, [each.moments for each in surveys if each.moments]),
        precision=reduce(np.maximum, [each.precision for each in teachers]),
        nominal=reduce(np.logical_or, nominal, np.zeros(space.settings.size, bool)),
        distinct_rows=len(frozenset().union(*(each.distinct for each in surveys))),
    )

    def fit() -> list[Moments]:
        if not space.request.needs.robust:
            return [classical.moments]
        return robust_moments(y.rows, y.features, classical, space.sizes, y.runner(space.runner))

    moments, *bound = load_or_fit(space.store, fit)
    return replace(classical, moments=moments, inlier_bound=bound[0] if bound else None)
