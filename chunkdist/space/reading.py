"""From tables to a space: load the inputs, align them, and survey their values."""

from dataclasses import replace

import numpy as np

from chunkdist.containers.frames import StreamTable
from chunkdist.containers.table import Table
from chunkdist.rows.rows import Rows
from chunkdist.rows.staging import is_staged
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import SPARSE, Sizes
from chunkdist.space import aligning, checks, keys
from chunkdist.space.inputs import Input
from chunkdist.space.labelling import with_given_labels
from chunkdist.space.loading import Loader
from chunkdist.space.packing import with_bits_packed
from chunkdist.space.request import Request
from chunkdist.space.settings import settings_for, sizes_for, survey_requests
from chunkdist.space.space import Space
from chunkdist.space.survey import SurveyRequest, empty_everywhere, survey


def refuse_empty(request: Request, tables: list[Table]) -> None:
    may_lack_queries = request.is_search and len(tables) == 2
    for table, name in zip(tables, request.names):
        for axis, what in ((table.samples, "rows"), (table.features, "features")):
            is_allowed = may_lack_queries and (name, what) == ("data", "rows")
            if axis.shape is not None and not axis.size and not is_allowed:
                hint = " A stream can be read only once." if isinstance(table, StreamTable) else ""
                raise ValueError(f"{name} has no {what}. Check how it was read or filtered.{hint}")


def read(tables: list[Table], loader: Loader) -> Space:
    """A space whose settings lack only what is yet to be learnt."""
    request, runner, scratch = loader.request, loader.runner, loader.scratch
    holds_a_stream = scratch.is_created
    are_transposed = any(table.is_transposed for table in tables)
    if are_transposed:  # The features are the sources' rows, which only reading them shows.
        inputs = _loaded(with_bits_packed(request, tables), [None] * len(tables), loader)
        inputs = aligning.with_source_rows_in_order(request, inputs, loader)
        tables = [each.table for each in inputs]
    else:
        tables = with_bits_packed(request, aligning.with_columns_in_order(request, tables))
    settings = settings_for(request, tables)
    sizes = sizes_for(request, settings, tables, runner.budget)
    if not are_transposed:
        can_survey = sizes.layout is not SPARSE and not settings.kept
        asked = survey_requests(request, settings, sizes, tables)
        surveys = [own if can_survey and is_needed else None for own, is_needed in asked]
        inputs = _loaded(tables, surveys, loader)
    if request.selection.row_by_row:
        inputs = aligning.with_samples_matched(request, inputs, loader)
    inputs = [keys.with_own_keys(each, scratch, runner) for each in inputs]
    is_any_staged = any(
        is_staged(rows) for each in inputs for rows in (each.source_rows, each.rows)
    )
    if is_any_staged or getattr(inputs[-1].table.included, "scratch", None):
        scratch.require_shared()
    elif not holds_a_stream:
        scratch.remove()
    return _surveyed(Space(request, inputs, settings, sizes, runner, scratch, loader.is_lazy))


def _loaded(
    tables: list[Table], surveys: list[SurveyRequest | None], loader: Loader
) -> list[Input]:
    inputs = loader.load_all(tables, surveys)
    if any(table.samples.shape is None or table.features.shape is None for table in tables):
        refuse_empty(loader.request, [each.table for each in inputs])
    return with_given_labels(loader.request, inputs)


def _surveyed(space: Space) -> Space:
    """The space with just the features that count, and with the surveys that it needs."""
    request, settings, inputs, sizes = space.request, space.settings, space.inputs, space.sizes
    if kept := settings.kept:
        inputs = [
            replace(each, kept=kept.positions, survey=None) if each.kept is None else each
            for each in inputs
        ]
    if sizes.layout is SPARSE:
        sizes = replace(sizes, features=max(each.rows.width for each in inputs))
        sizes.require_whole_rows_to_fit(request.metric.name)

    def with_survey(each: Input, asked: SurveyRequest, is_needed: bool) -> Input:
        runner = each.runner(space.runner)
        may_matter = each.table.source.is_local or _can_lose_features(request)
        if not (each.survey or is_needed) and each.may_have_gaps and may_matter:
            # If its first row is complete, then some row is, and no feature is missing throughout.
            is_needed = _has_gaps(each.rows[:1], sizes, runner)
        if each.survey or not is_needed:
            return each
        return replace(each, survey=survey(each.rows, asked, sizes, runner))

    asked = survey_requests(request, settings, sizes, [each.table for each in inputs])
    return replace(
        space, inputs=[with_survey(e, *own) for e, own in zip(inputs, asked)], sizes=sizes
    )


def _has_gaps(rows: Rows, sizes: Sizes, runner: Runner) -> bool:
    if rows.is_in_memory and not rows.entries and rows.nbytes <= sizes.budget.max_resident_bytes:
        return not np.isfinite(rows.read()).all()
    return survey(rows, SurveyRequest(), sizes, runner).incomplete > 0


def _can_lose_features(request: Request) -> bool:
    """Whether features may be left out. A fit has settled them, and a place needs both."""
    propagates = request.nan_policy == "propagate" and not request.omits
    return propagates and not request.fit and request.metric.family.columns != "places"


def without_empty_features(space: Space) -> Space:
    """The space without the features that every row lacks, such as the land in maps of the sea."""
    request, tables = space.request, [each.table for each in space.inputs]
    surveys = [each.survey for each in space.inputs if each.survey]
    if len(surveys) < len(tables) or not _can_lose_features(request):
        return space
    empty = empty_everywhere(surveys)
    if not 0 < len(empty) < space.settings.size:
        return space
    checks.warn_of_empty_features(space.x, empty)
    kept = np.setdiff1d(np.arange(space.settings.size), empty, assume_unique=True)
    settings = settings_for(request, tables, kept)
    sizes = sizes_for(request, settings, tables, space.runner.budget)
    return _surveyed(replace(space, settings=settings, sizes=sizes))
