"""What pass 1 learns from the values: gaps, values out of range, undefined rows and moments."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64_intdigest

from chunkdist.kernels.kernel import Domain, Need
from chunkdist.loops.numerics import incomplete_rows
from chunkdist.loops.rows import two_values
from chunkdist.loops.sparse_rows import SparseRows
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import LONG, SPARSE, Sizes
from chunkdist.runtime.tasks import Call, fold, tree
from chunkdist.stats.features import distinct_rows_to_count
from chunkdist.stats.moments import Moments
from chunkdist.stats.whitening import Relations

RowAndColumn = tuple[int, int]
MOST_FEATURES = 2**62


@dataclass(frozen=True, eq=False)
class SurveyRequest:
    """What to find out about some rows."""

    moments: Need | None = None
    min_periods: int | None = None
    """If gaps are omitted, the fewest values in a row. Moments then come from every value."""
    domain: Domain | None = None
    undefined_rows: Literal["zero", "constant"] | None = None
    used: np.ndarray | None = None
    """Which features have any weight, unless all have."""
    counts_distinct: bool = False
    relations: Relations | None = None
    """A row that breaks one of these is undefined."""


@dataclass(frozen=True, eq=False)
class Survey:
    """What was found out about some rows."""

    rows: int
    incomplete: int
    undefined: int
    """Rows that have no value against any row, besides those whose gaps propagate."""
    first_gap: RowAndColumn | None
    first_outside_domain: RowAndColumn | None
    first_undefined: int | None
    moments: Moments | None
    features: int
    empty_features: np.ndarray
    """The positions of those that every row lacks."""
    fewest_values: int
    """The fewest values in a row that has any."""
    distinct: frozenset[int]
    """Hashes of different complete rows, as many as are worth counting."""

    def followed_by(self, other: "Survey") -> "Survey":
        """The survey of these rows and then those."""
        if not self.rows or not other.rows:
            return self if self.rows else other
        theirs = None if other.first_undefined is None else other.first_undefined + self.rows
        has_enough = len(self.distinct) >= distinct_rows_to_count(self.features)
        return Survey(
            self.rows + other.rows,
            self.incomplete + other.incomplete,
            self.undefined + other.undefined,
            _earliest(self.first_gap, other.first_gap, (self.rows, 0)),
            _earliest(self.first_outside_domain, other.first_outside_domain, (self.rows, 0)),
            theirs if self.first_undefined is None else self.first_undefined,
            self.moments and other.moments and self.moments.merge(other.moments),
            self.features,
            _in_both(self.empty_features, other.empty_features),
            min(self.fewest_values, other.fewest_values),
            self.distinct if has_enough else self.distinct | other.distinct,
        )


@dataclass(frozen=True, eq=False)
class _Panel:
    """Facts about each of some rows, over some of their features."""

    is_incomplete: np.ndarray
    counts: np.ndarray
    """Each row's number of values, in features that have weight."""
    two_values: np.ndarray | None
    features: int
    empty_features: np.ndarray
    first_gap: RowAndColumn | None
    first_outside_domain: RowAndColumn | None
    moments: Moments | None
    breaks_a_relation: np.ndarray | bool = False

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        request: SurveyRequest,
        features: range,
        left_out: np.ndarray | None = None,
    ) -> "_Panel":
        """The facts about these values. The moments skip the rows `left_out` for other gaps."""
        used = (
            np.ones(len(features), bool)
            if request.used is None
            else request.used[features.start : features.stop]
        )
        is_incomplete = incomplete_rows(values)
        first_gap = None
        outside = None
        moments = None
        counts = np.full(len(values), used.sum())
        empty = np.empty(0, int)
        if is_incomplete.any():
            is_present = np.isfinite(values)
            first_gap = _first(~is_present)
            counts, empty = (is_present & used).sum(axis=1), np.flatnonzero(~is_present.any(axis=0))
        if request.domain:
            low, high = np.float64(request.domain.low), np.float64(request.domain.high)
            outside = _first(np.isfinite(values) & ((values < low) | (values > high)))
        if request.moments:
            skipped = is_incomplete if left_out is None else left_out
            complete = values[~skipped] if skipped.any() and request.min_periods is None else values
            moments = Moments.of(complete, request.moments == "covariance")
        extremes = two_values(values, used) if request.undefined_rows else None
        breaks = request.relations.are_broken(values) if request.relations else False
        return cls(
            is_incomplete,
            counts,
            extremes,
            len(features),
            empty,
            first_gap,
            outside,
            moments,
            breaks,
        )

    @classmethod
    def of_sparse(cls, rows: SparseRows, request: SurveyRequest) -> "_Panel":
        """The facts about whole sparse rows, for a job without statistics or a domain."""
        is_gap, first_gap, extremes = ~np.isfinite(rows.values), None, None
        is_incomplete, features = rows.sum_by_row(is_gap) > 0, rows.features
        gap_columns, gaps = np.unique(rows.columns[is_gap], return_counts=True)
        empty = gap_columns[gaps == len(rows)]
        if is_gap.any():
            first_gap = int(is_incomplete.argmax()), int(rows.columns[is_gap.argmax()])
        if request.used is not None:
            rows = rows.only(request.used[rows.columns])
            features = int(request.used.sum())
            is_gap = ~np.isfinite(rows.values)
        if request.undefined_rows:
            values = np.where(is_gap, np.nan, rows.values)
            has_zeros = rows.lengths < features
            ends = [(np.fmin, np.inf), (np.fmax, -np.inf)]
            extremes = np.array([
                pick(rows.reduce_by_row(pick, values, none), np.where(has_zeros, 0, none))
                for pick, none in ends
            ])  # fmt: skip
        counts = features - rows.sum_by_row(is_gap).astype(int)
        return cls(is_incomplete, counts, extremes, rows.features, empty, first_gap, None, None)

    def beside(self, other: "_Panel") -> "_Panel":
        shift, extremes = (0, self.features), None
        if self.two_values is not None and other.two_values is not None:
            lows, highs = zip(self.two_values, other.two_values)
            extremes = np.array([np.minimum(*lows), np.maximum(*highs)])
        return _Panel(
            self.is_incomplete | other.is_incomplete,
            self.counts + other.counts,
            extremes,
            self.features + other.features,
            np.r_[self.empty_features, self.features + other.empty_features],
            _earliest(self.first_gap, other.first_gap, shift),
            _earliest(self.first_outside_domain, other.first_outside_domain, shift),
            self.moments and other.moments and Moments.side_by_side([self.moments, other.moments]),
        )

    def is_degenerate(self, request: SurveyRequest) -> np.ndarray:
        """Which rows have values for which the metric is undefined, such as only zeros."""
        if self.two_values is None:
            return np.zeros(len(self.counts), bool) | self.breaks_a_relation
        low, high = self.two_values
        return (low == high) & ((low == 0) | (request.undefined_rows == "constant"))

    def as_survey(self, request: SurveyRequest) -> Survey:
        """The survey of these rows, once the panel covers all features."""
        is_undefined = self.is_degenerate(request)
        if request.min_periods is None:
            is_undefined &= ~self.is_incomplete
        first_undefined = int(is_undefined.argmax()) if is_undefined.any() else None
        if request.min_periods is not None:
            is_undefined |= self.counts < request.min_periods
        return Survey(
            rows=len(self.counts),
            incomplete=int(np.count_nonzero(self.is_incomplete)),
            undefined=int(np.count_nonzero(is_undefined)),
            first_gap=self.first_gap,
            first_outside_domain=self.first_outside_domain,
            first_undefined=first_undefined,
            moments=self.moments,
            features=self.features,
            empty_features=self.empty_features,
            fewest_values=int(self.counts.min(initial=MOST_FEATURES, where=self.counts > 0))
            if request.min_periods
            else 0,
            distinct=frozenset(),
        )


def _in_both(own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.intersect1d(own, theirs, assume_unique=True) if len(own) else own


def empty_everywhere(surveys: list[Survey]) -> np.ndarray:
    """The positions of the features that all of these rows lack."""
    found = [survey.empty_features for survey in surveys if survey.rows]
    return reduce(_in_both, found) if found else np.empty(0, int)


def _first(cells: np.ndarray) -> RowAndColumn | None:
    return divmod(int(cells.argmax()), cells.shape[1]) if cells.any() else None


def _earliest(
    own: RowAndColumn | None, theirs: RowAndColumn | None, shift: RowAndColumn
) -> RowAndColumn | None:
    shifted = theirs and (theirs[0] + shift[0], theirs[1] + shift[1])
    return min(filter(None, [own, shifted]), default=None)


def add_distinct(hashes: set[int], values: np.ndarray) -> None:
    wanted, start = distinct_rows_to_count(values.shape[1]), 0
    while len(hashes) < wanted and start < len(values):
        rows = values[start : (start := 2 * start + wanted)]
        complete = rows[~incomplete_rows(rows)].astype(float, order="C") + 0.0  # −0 is 0.
        hashes.update(map(xxh3_64_intdigest, complete))


def survey_rows(rows: Rows, request: SurveyRequest, sizes: Sizes) -> Survey:
    """Survey rows in one task, unless they are read in panels."""
    if sizes.layout is SPARSE:
        batches = (rows[span].read_sparse() for span in spans(max(len(rows), 1), sizes.batch))
        surveys = (_Panel.of_sparse(each, request).as_survey(request) for each in batches)
        return fold(Survey.followed_by, surveys)
    distinct: set[int] = set()

    def survey_run(values: np.ndarray) -> Survey:
        if request.counts_distinct:
            add_distinct(distinct, values)
        return _Panel.of(values, request, rows.features).as_survey(request)

    # Each run costs some Python, and merging covariances features² on top.
    least = max(sizes.passing_batch, 1024 if request.moments == "covariance" else 1)
    runs = rows.read_in_cache(sizes, least) if len(rows) else [np.empty((0, len(rows.features)))]
    return replace(fold(Survey.followed_by, map(survey_run, runs)), distinct=frozenset(distinct))


def _survey_panels(
    rows: Rows, request: SurveyRequest, sizes: Sizes, left_out: np.ndarray
) -> _Panel:
    if sizes.layout is SPARSE:
        return _Panel.of_sparse(rows.read_sparse(), request)
    panels = spans(len(rows.features), sizes.panel(len(rows)))
    return fold(
        _Panel.beside,
        (_Panel.of(rows[:, p].read(), request, rows.features[p], left_out) for p in panels),
    )


def rows_left_out(rows: Rows, request: SurveyRequest, sizes: Sizes) -> np.ndarray:
    """Which rows have no value against any row."""
    request, found = replace(request, moments=None), []
    for span in spans(len(rows), sizes.batch):
        facts = _survey_panels(rows[span], request, sizes, np.empty(0, bool))
        least = request.min_periods
        has_too_few = facts.is_incomplete if least is None else facts.counts < least
        found.append(has_too_few | facts.is_degenerate(request))
    return np.concatenate(found)


def survey(rows: Rows, request: SurveyRequest, sizes: Sizes, runner: Runner) -> Survey:
    """One pass over the rows; two if they are in panels, have gaps, and need moments."""
    rows = rows.with_labels(None)
    if not len(rows):
        return survey_rows(rows, request, sizes)
    if sizes.layout is not LONG:
        calls = rows.calls(survey_rows, sizes, request, sizes)
        return runner.run([tree(Survey.followed_by, calls)], "Statistics")[0]

    def panel_pass(left_out: np.ndarray) -> list[Any]:
        bands = []
        for span in rows.cuts(len(rows) if rows.is_streamed else sizes.tile):
            band = rows[span]
            panels = (band[:, cut].deferred() for cut in band.task_cuts(sizes, axis=1))
            calls = [
                Call(_survey_panels, each, request, sizes, left_out[span], work=1)
                for each in panels
            ]
            bands.append(tree(_Panel.beside, calls))
        masks: list[Call] = [Call(_incomplete, band) for band in bands]
        surveys = [Call(_Panel.as_survey, band, request) for band in bands]
        return runner.run([tree(Survey.followed_by, surveys), *masks], "Statistics")

    found, *masks = panel_pass(np.zeros(len(rows), bool))
    if found.incomplete and request.moments and request.min_periods is None:
        return panel_pass(np.concatenate(masks))[0]
    return found


def _incomplete(panel: _Panel) -> np.ndarray:
    return panel.is_incomplete
