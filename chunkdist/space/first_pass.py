"""Pass 1, from a request to a job; and `run`, which every verb is a call of."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Generic, NamedTuple

import numpy as np

from chunkdist.containers import unwrap, unwrap_all
from chunkdist.containers.arrow import from_arrow
from chunkdist.containers.table import Table
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.sparse import kernel_for
from chunkdist.rows.staging import is_staged
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import SPARSE, Sizes
from chunkdist.runtime.tasks import verb_name
from chunkdist.space import aligning, checks, keys
from chunkdist.space.identity import about, identify
from chunkdist.space.inputs import Input
from chunkdist.space.job import Job
from chunkdist.space.loading import Loader
from chunkdist.space.request import Request, Result
from chunkdist.space.results import Output
from chunkdist.space.resuming import in_the_earlier_order, load_or_fit
from chunkdist.space.robust import robust_moments
from chunkdist.space.settings import (
    fit_inputs,
    settings_for,
    sizes_for,
    statistics_needed,
    survey_requests,
)
from chunkdist.space.survey import SurveyRequest, empty_everywhere, survey
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.moments import Moments
from chunkdist.storage.scratch import Scratch, temporary_folder
from chunkdist.storage.store import Store


class Counts(NamedTuple):
    rows: int
    features: int
    incomplete: int | None
    """None if nothing called for looking."""
    is_renumbered: bool


class Outcome(NamedTuple, Generic[Result]):
    result: Result
    counts: list[Counts]
    """For each input."""
    scratch: Scratch
    """What a lazy result reads from. It removes itself once nothing uses it."""


def run(request: Request[Result]) -> Outcome[Result]:
    """Both passes; or for a lazy result, pass 1 and the graph of pass 2."""
    verb, options = request.verb, request.options
    tables = _unwrap(request)
    _refuse_empty(request, tables)
    keys.refuse_unfit(request, tables)
    is_chunked = options.chunks is not None or any(table.is_chunked for table in tables)
    is_lazy = is_chunked and verb.can_be_lazy and options.out is None
    if is_lazy:
        request = replace(request, metric=request.metric.for_later())
    runner = _runner(request, in_process=not is_chunked and options.out is None)
    with ExitStack() as cleanup:
        cleanup.callback(verb_name.reset, verb_name.set(verb.name))
        store = None
        if options.out is not None and verb.suffix is not None:
            store = cleanup.enter_context(
                Store(options.out, verb.suffix, options.scratch, options.storage_options)
            )
        scratch = Scratch.inside(
            store.staged if store else temporary_folder(options.scratch, options.storage_options)
        )
        # A stopped job keeps a shuffle's staged rows, since it cannot make them again.
        clearing = cleanup.enter_context(ExitStack())
        if not (store and any(table.source.is_shuffled for table in tables)):
            clearing.callback(scratch.remove)
        loader = Loader(request, runner, scratch, is_lazy)
        inputs, settings, sizes = read_inputs(request, tables, loader)
        counts = [
            Counts(
                len(each.rows),
                settings.size,
                each.survey.incomplete if each.survey else None,
                each.table.samples.is_renumbered,
            )
            for each in inputs
        ]
        sizes = replace(sizes, budget=_budget(request, runner, inputs, is_lazy))
        if verb.is_search and not is_lazy:
            sizes = sizes.with_threads_for_a_search()
        runner = replace(runner, budget=sizes.budget.with_threads_that_fit())
        lists_pairs = verb.name == "within" and len(inputs) == 1
        is_directed = lists_pairs and (
            request.metric.symmetric is False
            or not checks.seems_symmetric(request.metric, settings, inputs[0].rows, sizes, runner)
        )
        if store:
            identity_of = partial(
                identify, request, settings, sizes=sizes, runner=runner, is_directed=is_directed
            )
            store.claim(
                identity_of(inputs),
                about(request, settings, inputs[0].table),
                options.overwrite,
                runner,
            )
            if store.is_whole:
                stored = Output(inputs[0], sizes, runner, scratch, store, is_lazy).stored()
                return Outcome(stored, counts, scratch)
            inputs = in_the_earlier_order(inputs, scratch, store, identity_of, sizes, runner)
        settings = _with_statistics(request, settings, inputs, sizes, runner, store)
        kernel = kernel_for(request.metric, settings, sizes.layout)
        job = Job(
            request,
            inputs[0],
            inputs[-1],
            settings,
            kernel,
            sizes,
            runner,
            scratch,
            store,
            is_lazy,
            lists_pairs and not is_directed,
        )
        result = verb.compute(job)
        if is_lazy and scratch.is_created:
            clearing.pop_all()
            scratch.remove_when_unused()
        return Outcome(result, counts, scratch)


def _unwrap(request: Request) -> list[Table]:
    if request.corpus is None:
        return unwrap_all(request.data, request.other, request.selection)
    corpus = request.corpus.input.table
    selection = replace(request.selection, first=corpus, may_be_for_other=True, is_one_of_two=True)
    return [unwrap(from_arrow(request.data), selection), corpus]


def _runner(request: Request, in_process: bool) -> Runner:
    memory = request.options.memory_bytes
    budget = Budget.of_this_process(memory) if in_process else Budget.of_scheduler(memory)
    return Runner(budget.with_threads_that_fit(), request.options.progress, in_process)


def _budget(request: Request, runner: Runner, inputs: list[Input], is_lazy: bool) -> Budget:
    """For pass 2. dask computes a lazy result on all of its threads."""
    if is_lazy and not runner.budget.is_remote:
        return Budget.of_this_process(runner.budget.memory)
    return runner.reading(max(each.source_rows.streamed_partition_bytes for each in inputs)).budget


def _refuse_empty(request: Request, tables: list[Table]) -> None:
    may_lack_queries = request.verb.is_search and len(tables) == 2
    for table, name in zip(tables, ("data", request.verb.other_name)):
        for axis, what in ((table.samples, "rows"), (table.features, "features")):
            is_allowed = may_lack_queries and (name, what) == ("data", "rows")
            if axis.shape is not None and not axis.size and not is_allowed:
                raise ValueError(f"{name} has no {what}. Check how it was read or filtered.")


def read_inputs(
    request: Request, tables: list[Table], loader: Loader
) -> tuple[list[Input], Settings, Sizes]:
    """Load, align, survey and check the inputs. The settings lack only what is yet to be learnt."""
    runner = loader.runner
    are_transposed = any(table.is_transposed for table in tables)
    if are_transposed:  # The features are the sources' rows, which only reading them shows.
        inputs = loader.load_all(tables, [None] * len(tables))
    else:
        tables = aligning.with_columns_in_order(request, tables)
        settings = settings_for(request, tables)
        sizes = sizes_for(request, settings, tables, runner.budget)
        asked = [
            own if is_needed else None
            for own, is_needed in survey_requests(request, settings, sizes, tables)
        ]
        inputs = loader.load_all(
            tables, [None] * len(tables) if sizes.layout is SPARSE or settings.kept else asked
        )
    _refuse_empty(request, [each.table for each in inputs])
    if len(inputs) == 2 and (are_transposed or request.verb.pairs_by_label):
        aligning.refuse_two_unlabelled_shuffles(inputs)
    if are_transposed:
        inputs = aligning.with_source_rows_in_order(request, inputs, loader)
        settings = settings_for(request, [each.table for each in inputs])
    if request.verb.pairs_by_label:
        inputs = aligning.with_samples_matched(request, inputs, loader)
    inputs = [keys.with_own_keys(each, loader.scratch, runner) for each in inputs]
    if any(is_staged(rows) for each in inputs for rows in (each.source_rows, each.rows)):
        loader.scratch.require_shared()
    else:
        loader.scratch.remove()
    inputs, settings, sizes = _surveyed(request, settings, inputs, runner)
    if len(empty := _features_to_leave_out(request, inputs)):
        checks.warn_of_empty_features(inputs[0], empty)
        kept = np.setdiff1d(np.arange(settings.size), empty, assume_unique=True)
        settings = settings_for(request, [each.table for each in inputs], kept)
        inputs, settings, sizes = _surveyed(request, settings, inputs, runner)
    _check(request, settings, sizes, inputs, runner)
    return inputs, settings, sizes


def _surveyed(
    request: Request, settings: Settings, inputs: list[Input], runner: Runner
) -> tuple[list[Input], Settings, Sizes]:
    """The inputs with the features that count, and with the surveys that the job needs."""
    if settings.kept:
        inputs = [
            each
            if each.kept is not None
            else replace(each, kept=settings.kept.positions, survey=None)
            for each in inputs
        ]
    sizes = sizes_for(request, settings, [each.table for each in inputs], runner.budget)
    if sizes.layout is SPARSE:
        sizes = replace(sizes, features=max(each.rows.width for each in inputs))
        sizes.require_whole_rows_to_fit(request.metric.name)
    inputs = [
        replace(each, survey=survey(each.rows, asked, sizes, each.runner(runner)))
        if not each.survey and (is_needed or _starts_with_a_gap(request, each, runner, sizes))
        else each
        for each, (asked, is_needed) in zip(
            inputs, survey_requests(request, settings, sizes, [each.table for each in inputs])
        )
    ]
    return inputs, settings, sizes


def _can_leave_out_features(request: Request) -> bool:
    """A fit has settled which features count, and a place needs both of its own."""
    propagates = request.options.nan_policy == "propagate" and not request.omits
    return propagates and not request.fitted and request.metric.family.columns != "places"


def _starts_with_a_gap(request: Request, each: Input, runner: Runner, sizes: Sizes) -> bool:
    """If its first row is complete, then no feature is missing throughout."""
    if not (_can_leave_out_features(request) and each.may_have_gaps and len(each.rows)):
        return False
    first = survey(each.rows[:1], SurveyRequest(), sizes, each.runner(runner))
    return first.incomplete > 0


def _features_to_leave_out(request: Request, inputs: list[Input]) -> np.ndarray:
    """Those that every row lacks, such as the land in maps of the sea."""
    surveys = [each.survey for each in inputs if each.survey]
    if len(surveys) < len(inputs) or not _can_leave_out_features(request):
        return np.empty(0, int)
    empty = empty_everywhere(surveys)
    return empty if len(empty) < inputs[0].features.size else empty[:0]


def _check(
    request: Request, settings: Settings, sizes: Sizes, inputs: list[Input], runner: Runner
) -> None:
    checks.warn_of_guessed_places(request, settings, inputs)
    for each in inputs:
        checks.refuse_bad_values(request, settings, each, runner)
        checks.warn_of_radians(request, settings, each)
    if not (request.fitted and request.verb.scores_against_fit):  # The model stands for `other`.
        checks.refuse_no_complete_row(request, fit_inputs(request, inputs))
    if inputs[1:] and (settings.kept or len(inputs[1].rows) > 1):
        checks.refuse_no_complete_row(request, inputs[1:])
    if request.verb.is_search:
        doubts = keys.doubtful_groups(inputs, request.corpus is not None)
        surveys = [each.survey for each in inputs if each.survey]
        checks.refuse_thin_overlaps(request, settings, surveys)
        keyless = sum(keys.count_missing(each, sizes, runner) for each in inputs)
        checks.warn_of_rows_left_out(request, surveys, request.verb.leaves_out_of, keyless, doubts)
    elif statistics_needed(request, settings, sizes) or "by" in inputs[-1].table.keys:
        surveys = [each.survey for each in fit_inputs(request, inputs) if each.survey]
        checks.warn_of_rows_left_out(request, surveys, "statistics")


def _with_statistics(
    request: Request,
    settings: Settings,
    inputs: list[Input],
    sizes: Sizes,
    runner: Runner,
    store: Store | None,
) -> Settings:
    taught_by = fit_inputs(request, inputs) if statistics_needed(request, settings, sizes) else []
    if taught_by:
        surveys = [each.survey for each in taught_by if each.survey]
        nominal = [e.of_kept(e.table.nominal) for e in taught_by if e.table.nominal is not None]
        classical = FeatureStatistics(
            moments=reduce(Moments.merge, [each.moments for each in surveys if each.moments]),
            precision=reduce(np.maximum, [each.precision for each in taught_by]),
            nominal=reduce(np.logical_or, nominal, np.zeros(settings.size, bool)),
            distinct_rows=len(frozenset().union(*(each.distinct for each in surveys))),
        )

        def fit() -> list[Moments]:
            if request.options.robust:
                rows, features = inputs[-1].rows, inputs[-1].features
                return robust_moments(rows, features, classical, sizes, inputs[-1].runner(runner))
            return [classical.moments]

        moments, *bound = load_or_fit(store, fit)
        settings = replace(
            settings,
            statistics=replace(
                classical, moments=moments, inlier_bound=bound[0] if bound else None
            ),
        )
    for each in inputs:
        if taught_by and each not in taught_by and request.verb.is_search and settings.relations():
            asked = SurveyRequest(relations=settings.relations())
            found = survey(each.rows, asked, sizes, each.runner(runner))
            checks.refuse_bad_values(request, settings, replace(each, survey=found), runner)
            checks.warn_of_rows_left_out(
                request, [replace(found, incomplete=0)], request.verb.leaves_out_of
            )
        if settings.statistics and each not in taught_by:
            checks.warn_of_values_unlike_the_fit(request, settings.statistics, each, sizes, runner)
    return settings
