"""What the surveys found that has to be refused, or that the user has to be told."""

import inspect
import warnings
from collections.abc import Sequence

import numpy as np

from chunkdist.containers.matching import listing
from chunkdist.kernels.haversine import look_like_radians, names_say_which, place_names
from chunkdist.kernels.settings import Settings
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import quick_sample
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call
from chunkdist.space import keys
from chunkdist.space.inputs import Input
from chunkdist.space.request import Request
from chunkdist.space.settings import fit_inputs, statistics_needed
from chunkdist.space.space import Space
from chunkdist.space.survey import Survey, empty_everywhere

LEAST_SHARE = 0.6  # Two rows that each have this share of the features share a fifth of them.
MANY_OUTSIDE = 0.1
MOST_OF_A_BYTE = 160  # Even sparse bits set the top one in some byte, and another beside it.


def warn(message: str) -> None:
    """Give a warning from the user's own line, however deep the call."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("chunkdist."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, level)


def _why_undefined(request: Request) -> str:
    kind = request.metric.family.undefined_rows
    return f"{kind} throughout" if kind else "off an exact linear relation of the fitted rows"


def check_inputs(space: Space) -> None:
    """Refuse what would give no right answer, and warn of what may be a slip."""
    request, settings, inputs = space.request, space.settings, space.inputs
    _warn_of_guessed_places(request, settings, inputs)
    for each in inputs:
        refuse_bad_values(space, each)
        _warn_of_radians(request, settings, each)
        _warn_of_packed_bytes(space, each)
    if request.has_pairs or not request.fit:  # Otherwise the fit stands for `other`.
        _refuse_no_complete_row(request, fit_inputs(request, inputs))
    if inputs[1:] and (settings.kept or len(space.y.rows) > 1):
        _refuse_no_complete_row(request, [space.y])
    if request.is_search:
        doubts = keys.doubtful_groups(inputs, request.has_an_index)
        surveys = [each.survey for each in inputs if each.survey]
        _refuse_thin_overlaps(request, settings, surveys)
        keyless = sum(keys.count_missing(each, space.sizes, space.runner) for each in inputs)
        warn_of_rows_left_out(request, surveys, keyless, doubts)
    elif statistics_needed(request, settings, space.sizes) or "by" in space.y.table.keys:
        surveys = [each.survey for each in fit_inputs(request, inputs) if each.survey]
        warn_of_rows_left_out(request, surveys)


def refuse_bad_values(space: Space, each: Input) -> None:
    request, settings, runner = space.request, space.settings, space.runner
    survey, features, family = each.survey, each.features, request.metric.family
    if survey is None:
        return
    remedy = "." if request.needs.every_row else ", or use nan_policy='propagate'."
    if survey.first_gap and request.refuses_gaps:
        row, column = survey.first_gap
        raise ValueError(
            f"{each.name} has a missing or infinite value in row {each.row_name(row, runner)}, "
            f"column {features.name(column)}. Fill or drop it{remedy}"
        )
    if survey.first_outside_domain and (domain := family.domain(settings)):
        row, column = survey.first_outside_domain
        read = Call(Rows.read, each.rows.with_labels(None)[row : row + 1].deferred())
        value = each.runner(runner).run([read], "Reading")[0][0, column]
        raise ValueError(
            f"{each.name} is out of range in column {features.name(column)}, row "
            f"{each.row_name(row, runner)}, with {value:g}: {domain.reason}. Fix that value, or "
            "choose other columns."
        )
    if survey.first_undefined is not None and (request.refuses_gaps or request.needs.every_row):
        raise ValueError(
            f"Row {each.row_name(survey.first_undefined, runner)} of {each.name} is "
            f"{_why_undefined(request)}, so {request.metric.name} is undefined for it. "
            f"Drop it{remedy}"
        )


def _words_for(each: Input) -> tuple[str, str]:
    """What the user calls the things that are compared, and their features."""
    return ("column", "row") if each.table.is_transposed else ("row", "column")


def _refuse_no_complete_row(request: Request, inputs: list[Input]) -> None:
    surveys = [
        each.survey for each in inputs if each.survey and each.survey.incomplete == each.survey.rows
    ]
    if not request.omits and len(surveys) == len(inputs) and surveys[0].first_gap:
        (row, column), name = (
            _words_for(inputs[0]),
            inputs[0].features.name(surveys[0].first_gap[1]),
        )
        remedy = (
            "fill the gaps, or use nan_policy='omit'" if request.can_omit else "or fill the gaps"
        )
        raise ValueError(
            f"{inputs[0].name} has no complete {row}: each has a missing or infinite value, the "
            f"first in {column} {name}. Drop the {column}s with gaps, {remedy}."
        )


def _refuse_thin_overlaps(request: Request, settings: Settings, surveys: list[Survey]) -> None:
    """A pair that shares few features is very close by chance, and would win every search.

    A thin row of the corpus then misleads every query. A thin query misleads no other row, but its
    own correlations are no less spurious.
    """
    family = request.metric.family
    if not request.omits or request.min_periods is not None or settings.bits:
        return
    if not family.is_an_angle:
        surveys = surveys[-1:]
    empty = empty_everywhere(surveys)
    features = settings.size - len(empty)
    if settings.w is not None:
        features = int(np.count_nonzero(np.delete(settings.w, empty)))
    if (fewest := min(survey.fewest_values for survey in surveys)) < LEAST_SHARE * features:
        raise ValueError(
            f"Some row has only {fewest:,} of the {features:,} features. Pairs that share few "
            f"reach an extreme {request.metric.name} by chance, and would crowd out the real ones. "
            "Say how many a pair must share, as with "
            f"min_periods={min(max(features // 2, 3), features)}."
        )


def warn_of_empty_features(each: Input, empty: np.ndarray) -> None:
    names = empty if each.features.index is None else each.features.index[empty]
    warn(
        f"{len(empty):,} of the {each.features.size:,} features are missing in every "
        f"{_words_for(each)[0]}, and are left out: {listing(names, 3)}."
    )


def _warn_of_radians(request: Request, settings: Settings, each: Input) -> None:
    moments = each.survey and each.survey.moments
    is_place = request.metric.family.columns == "places"
    if is_place and moments and look_like_radians(settings, moments.low, moments.high):
        warn(
            f"The places in {each.name} look like radians, and {request.metric.name} takes "
            "degrees. If they are radians, convert them with np.degrees."
        )


def _warn_of_packed_bytes(space: Space, each: Input) -> None:
    metric, table = space.request.metric, each.table
    are_bytes = all(kind.kind in "iu" and kind.itemsize == 1 for kind in table.types)
    is_known = table.bits or table.source.is_sparse or each is space.request.other
    is_known = is_known or not space.request.may_be_packed
    if "packed" not in metric.family.parameters or not are_bytes or is_known or not len(each.rows):
        return
    if np.ptp(quick_sample(each.rows[:, :1024], 256, each.runner(space.runner))) >= MOST_OF_A_BYTE:
        warn(
            f"{each.name} holds bytes from all of their range, as packed bits do, and "
            f"{metric.name} takes each for one feature. If they are packed, pass packed=True; if "
            "not, convert them to a wider type."
        )


def warn_of_rows_left_out(
    request: Request, surveys: list[Survey], keyless: int = 0, doubts: Sequence[str] = ()
) -> None:
    incomplete = 0 if request.omits else sum(survey.incomplete for survey in surveys)
    undefined = sum(survey.undefined for survey in surveys) if request.is_search else 0
    reasons = ["with missing or infinite values"] if incomplete else []
    if undefined and request.omits:
        reasons.append("with too few values")
    if any(survey.first_undefined is not None for survey in surveys) and undefined:
        reasons.append(f"that are {_why_undefined(request)}")
    counts = [f"{incomplete + undefined} row(s) {', or '.join(reasons)}"] if reasons else []
    if keyless:
        counts.append(f"{keyless} row(s) with a missing key or label")
    if counts:
        use = "search" if request.is_search else "statistics"
        can_keep = incomplete and request.can_omit
        remedy = " nan_policy='omit' would use the values that they have." if can_keep else ""
        doubts = [f"{' and '.join(counts)} are left out of the {use}.{remedy}", *doubts]
    if doubts:
        warn(" ".join(doubts))


def _warn_of_guessed_places(request: Request, settings: Settings, inputs: list[Input]) -> None:
    if request.metric.family.columns != "places" or settings.names is None:
        return
    first, second = names = settings.names.tolist()
    if (found := place_names(names)) and found[0] == second:
        for each in inputs:
            if each.table.features.index is None:
                warn(
                    f"{each.name} has no column names, so {request.metric.name} takes its columns "
                    f"for {first!r} and {second!r}, in that order. Name them to be sure."
                )
    is_text = all(isinstance(name, str) for name in names)
    if is_text and not request.fit and not names_say_which(first, second):
        warn(
            f"{request.metric.name} takes {first!r} for the latitude and {second!r} for the "
            "longitude, by their order. Name them 'lat' and 'lon' to be sure."
        )


def warn_of_values_unlike_the_fit(space: Space, each: Input) -> None:
    """Warn where an input that did not go into the statistics is beyond what they can scale."""
    request, statistics, sizes = space.request, space.settings.statistics, space.sizes
    if statistics is None or each.survey is None or each.survey.moments is None:
        return
    own, fit, names = each.survey.moments, statistics.moments, each.features
    goes_beyond = (
        ((own.low < fit.low) | (own.high > fit.high)) & ~statistics.nominal & (fit.count > 0)
    )

    def named(features: np.ndarray) -> str:
        at = np.flatnonzero(features)
        return listing(at if names.index is None else names.index[at])

    if request.metric.family.columns != "mixed":
        if (unscaled := goes_beyond & ~fit.varies).any():
            warn(
                f"{named(unscaled)} was constant where {request.metric.name} got its statistics, "
                f"so it has no scale and adds nothing, although {each.name} differs in it. Use "
                "chunkdist.fit on data in which it varies."
            )
    elif (goes_beyond := goes_beyond & fit.varies).any():
        calls = each.rows.calls(_count_outside, sizes, fit.low, fit.high, sizes)
        counts = sum(each.runner(space.runner).run(calls, "Statistics"))
        if (far := goes_beyond & (counts > MANY_OUTSIDE * own.count)).any():
            warn(
                f"Many values of {each.name} in {named(far)} lie outside the range that "
                f"{request.metric.name} got from its statistics, and no difference counts for more "
                "than that range. Use chunkdist.fit on data that covers both."
            )


def _count_outside(rows: Rows, low: np.ndarray, high: np.ndarray, sizes: Sizes) -> np.ndarray:
    runs = rows.read_in_cache(sizes)
    return np.sum(
        [(np.isfinite(run) & ((run < low) | (run > high))).sum(axis=0) for run in runs], axis=0
    )


def require_symmetric(space: Space) -> None:
    if not space.seems_symmetric:
        raise ValueError(
            f"{space.request.verb} needs a symmetric metric, and {space.request.metric.name} "
            "changes when two rows are swapped. Use the mean of its two directions, or the greater."
        )
