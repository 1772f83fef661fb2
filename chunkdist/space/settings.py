"""What the metric is given, and what pass 1 has to find out for it."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from chunkdist.containers.parameters import checked
from chunkdist.containers.table import Table
from chunkdist.kernels.kernel import Need
from chunkdist.kernels.settings import Kept, Settings
from chunkdist.kernels.sparse import can_be_sparse, has_sparse_form
from chunkdist.loops.sparse_rows import SparseRows
from chunkdist.runtime.budget import Budget, require_memory
from chunkdist.runtime.sizes import BITS, PANEL, RowLayout, Sizes
from chunkdist.space.aligning import feature_names
from chunkdist.space.request import Request
from chunkdist.space.survey import SurveyRequest

T = TypeVar("T")
LIKELY_ENTRIES = 256  # Until the rows have been read.
LEAST_CROWDED_CELLS = 2**20
MOMENT_BYTES = 128  # For a feature's statistics, with the copies that merging makes.


def _is_crowded(request: Request, table: Table) -> bool:
    """Whether two rows store so many of the same columns that dense arithmetic is faster."""
    rows = table.source.data
    is_kept = request.has_an_index or request.verb == "index"  # It would grow many times over.
    if is_kept or not isinstance(rows, SparseRows) or math.prod(rows.shape) < LEAST_CROWDED_CELLS:
        return False
    if table.is_transposed:
        shares = rows.lengths / rows.features
    else:
        some = rows[: max(1, 2**20 // rows.entries_per_row)]
        shares = np.bincount(some.columns, minlength=rows.features) / len(some)
    # A dense search multiplies bytes, which are cheaper still than a matrix's floats.
    return bool(np.mean(shares**2) > (1 / 80 if request.is_search else 1 / 25))


def _is_sparse_job(request: Request, tables: list[Table], features: int) -> bool:
    """Whether rows stay sparse. Otherwise they are made dense, a batch at a time."""
    lengths = {t.source.is_sparse: t.samples.shape and t.samples.size for t in tables}
    if True not in lengths:
        return False
    is_mostly_dense = (lengths.get(False) or 0) > (lengths[True] or np.inf)
    if features <= PANEL:
        is_better_dense = is_mostly_dense or _is_crowded(request, tables[-1])
        return has_sparse_form(request.metric) and not is_better_dense
    return can_be_sparse(request.metric)


def settings_for(request: Request, tables: list[Table], kept: np.ndarray | None = None) -> Settings:
    """The settings for aligned tables. What the call gives replaces what was fitted.

    `kept` has the positions of the features that count, unless all do or the fit says which.
    """
    features, parameters = tables[0].features, request.metric_parameters
    if features.index is None:
        features = replace(features, index=feature_names(request, tables))
    given: dict[str, Any] = {
        name: value if name == "packed" else checked(name, value, features)
        for name, value in parameters.items()
    }
    if request.fit and request.fit.settings.kept:
        kept = request.fit.settings.kept.positions
    names, size = feature_names(request, tables), features.size
    precision = None
    if request.metric.family.statistics == "covariance":
        precision = reduce(np.maximum, [table.precision for table in tables])
    if kept is not None:
        for name in given.keys() & {"w", "V", "VI"}:
            given[name] = given[name][np.ix_(kept, kept) if name == "VI" else kept]
        given["kept"] = Kept(kept, names, size)
        names, size = None if names is None else names[kept], len(kept)
        precision = None if precision is None else precision[kept]
    if "V" in given or "VI" in given:
        given |= {"statistics": None, "shrinkage": None}
    elif "shrinkage" in given:
        given["VI"] = None
    min_periods = max(request.min_periods or 1, 1) if request.omits else None
    if (
        min_periods
        and min_periods > (tables[0].bits or size)
        and request.metric.family.statistics != "moments"
    ):
        raise ValueError(
            f"min_periods={min_periods} is more than the {size:,} features, so no pair "
            "would have a value. Lower it."
        )
    is_single = all(table.is_float32 for table in tables)
    settings = replace(
        request.fit.settings if request.fit else Settings(size),
        names=names,
        dtype=np.dtype(request.dtype or ("float32" if is_single else "float64")),
        min_periods=min_periods,
        precision=precision,
        bits=tables[0].bits,
        **given,
    )
    request.metric.family.domain(settings)  # Refuses unsuitable features before any is read.
    return settings


def sizes_for(request: Request, settings: Settings, tables: list[Table], budget: Budget) -> Sizes:
    """The job's row layout and sizes. Statistics or rows that could not fit are refused."""
    sizes = Sizes(budget, settings.size, requested_rows=request.resources.block_rows)
    if settings.bits:
        return replace(sizes, features=tables[0].source.columns, layout=BITS)
    whole_rows = request.metric.family.whole_rows
    if request.metric.family.statistics == "moments":
        whole_rows = sizes.holds_covariance
    is_sparse = _is_sparse_job(request, tables, tables[0].features.size)
    layout = RowLayout.of(settings.size, is_sparse=is_sparse, whole_rows=whole_rows)
    sizes = replace(sizes, features=LIKELY_ENTRIES if is_sparse else settings.size, layout=layout)
    if statistics_needed(request, settings, sizes) == "covariance":
        what = f"The covariance of {settings.size:,} features"
        require_memory(sizes.covariance_bytes, what, "Use fewer, or 'seuclidean'.")
    elif statistics_needed(request, settings, sizes):
        what = f"The means and spreads of {settings.size:,} features"
        require_memory(
            MOMENT_BYTES * settings.size, what, "Use fewer, or a metric such as 'cosine'."
        )
    sizes.require_whole_rows_to_fit(request.metric.name)
    return sizes


def statistics_needed(request: Request, settings: Settings, sizes: Sizes) -> Need | None:
    if request.metric.family.statistics == "moments":
        return "covariance" if sizes.holds_covariance and not request.omits else "spread"
    is_settled = settings.statistics or settings.V is not None or settings.VI is not None
    return None if is_settled else request.metric.family.statistics


def fit_inputs(request: Request, inputs: list[T]) -> list[T]:
    """The inputs that statistics come from."""
    return inputs[-1:] if request.needs.schedule.learns_from_other else inputs


def survey_requests(
    request: Request, settings: Settings, sizes: Sizes, tables: list[Table]
) -> list[tuple[SurveyRequest, bool]]:
    """What to ask of each input's values, and whether anything calls for reading them."""
    family = request.metric.family
    need = statistics_needed(request, settings, sizes)
    refuses_gaps = request.refuses_gaps
    domain = family.domain(settings)
    fit = settings.statistics
    # A score shows by itself that a row varies where the fit did not.
    may_differ_from_fit = request.has_pairs and (
        (need or fit) and (family.columns == "mixed" or (fit and not fit.moments.varies.all()))
    )
    wants_extremes = may_differ_from_fit or family.columns == "places"
    requests = []
    for number, table in enumerate(tables):
        teaches = need and number in fit_inputs(request, list(range(len(tables))))
        # Rows in memory are looked at again if it turns out that the teacher has a constant.
        may_want_extremes = need and request.has_pairs and not table.source.is_in_memory
        moments = need if teaches else "spread" if wants_extremes or may_want_extremes else None
        is_needed = moments or domain or request.is_search or refuses_gaps or request.counts_gaps
        is_read_anyway = table.source.is_dask_frame and not table.is_transposed
        asked = SurveyRequest(
            moments=moments,
            min_periods=settings.min_periods,
            domain=domain,
            undefined_rows=family.undefined_rows
            if request.is_search or refuses_gaps or domain
            else None,
            used=None if settings.w is None else settings.w > 0,
            relations=settings.relations() if request.has_pairs else None,
            counts_distinct=moments == family.statistics == "covariance",
        )
        requests.append((asked, bool(is_needed or is_read_anyway)))
    return requests
