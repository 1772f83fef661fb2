"""``outliers(by=)``: with the rows in order of group, each group is fitted and scored alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from chunkdist.containers.table import Axis
from chunkdist.engine.work import Part, Work
from chunkdist.loops.numerics import incomplete_rows
from chunkdist.rows.groups import Grouped, group_starts, in_groups
from chunkdist.rows.records import Records
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.runtime.progress import advance
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import shared
from chunkdist.space.checks import warn
from chunkdist.space.keys import doubtful_groups
from chunkdist.space.robust import robust_moments
from chunkdist.space.space import Space
from chunkdist.space.survey import SurveyRequest, add_distinct, survey
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.gaussian import Scorer, Scores, p_values, unscored
from chunkdist.stats.moments import Moments
from chunkdist.stats.small_groups import distances_in_groups

FEWEST_ROWS = 3
SCORED = "is scored"
SIDES: tuple[Literal["left"], Literal["right"]] = "left", "right"


@dataclass(frozen=True, eq=False)
class _Fitter:
    features: Axis
    precision: np.ndarray
    scored_precision: np.ndarray
    is_robust: bool
    are_new: bool
    explains: bool
    omits: bool
    sizes: Sizes

    def _scorer(
        self, moments: Moments, distinct: int, rows: Callable[[], Rows], runner: Runner
    ) -> Scorer | None:
        """A group's scorer, or None if it has too few different rows."""
        statistics = FeatureStatistics(moments, self.precision, np.empty(0, bool), distinct)
        try:
            if self.is_robust:
                fit, *bound = robust_moments(rows(), self.features, statistics, self.sizes, runner)
                statistics = replace(statistics, moments=fit, inlier_bound=next(iter(bound), None))
            return Scorer.of(
                statistics, self.scored_precision, self.are_new, self.explains, self.omits
            )
        except ValueError:
            return None

    def unscored(self, rows: int) -> Scores:
        return unscored(rows, self.explains, self.omits)

    def of_large(self, rows: Rows, runner: Runner) -> Scorer | None:
        found = survey(rows, SurveyRequest("covariance", counts_distinct=True), self.sizes, runner)
        assert found.moments is not None
        return self._scorer(found.moments, len(found.distinct), lambda: rows, runner)

    def of_small(self, values: np.ndarray, runner: Runner) -> Scorer | None:
        complete, distinct = values[~incomplete_rows(values)], set[int]()
        add_distinct(distinct, complete)
        if len(distinct) < FEWEST_ROWS:
            return None
        moments = Moments.of(complete, covariance=True)
        return self._scorer(moments, len(distinct), lambda: Rows.of(values, values.dtype), runner)


@dataclass(frozen=True, eq=False)
class _GroupScorer:
    fitter: _Fitter
    reference: Grouped
    large: dict[complex, Scorer | None]
    """The scorers of the groups that one task cannot hold."""

    def _score_small(
        self, values: np.ndarray, keys: np.ndarray, partners: Rows, into: Scores
    ) -> None:
        fitter, starts = self.fitter, np.r_[group_starts(keys), len(keys)]
        theirs = np.ascontiguousarray(partners.read())
        their_keys = partners.keys["by"].read()[:, 0]
        firsts, stops = (np.searchsorted(their_keys, keys[starts[:-1]], side) for side in SIDES)
        counts, lengths = np.zeros(len(firsts)), np.diff(starts)
        if not (fitter.is_robust or fitter.explains or fitter.omits):
            groups = np.ascontiguousarray(values), starts, theirs, firsts, stops
            distances, counts = distances_in_groups(*groups, np.array(fitter.precision))
            at = np.flatnonzero(fitted_rows := np.repeat(counts, lengths))
            into["distance"][at], into[SCORED][at] = distances[at], True
            into["p_value"][at] = p_values(
                distances[at], fitted_rows[at], values.shape[1], not fitter.are_new
            )
        advance(int(lengths[counts > 0].sum()))
        runner = Runner.on_this_thread(fitter.sizes.budget)
        for n in np.flatnonzero((counts == 0) & (stops - firsts >= FEWEST_ROWS)):
            scorer = fitter.of_small(theirs[firsts[n] : stops[n]], runner)
            _write(scorer, values, into, slice(starts[n], starts[n + 1]))

    def score(self, rows: Rows) -> list[Records]:
        """The scores of those of some sorted rows that get any, by their first positions."""
        values, keys = rows.read(), rows.keys["by"].read()[:, 0]
        scores = self.fitter.unscored(len(rows)) | {SCORED: np.zeros(len(rows), bool)}
        for run, own, partners in self.reference.partners_of(keys):
            into = {name: column[own] for name, column in scores.items()}
            if run.low in self.large:
                _write(self.large[run.low], values[own], into, slice(None))
            else:
                self._score_small(values[own], keys[own], partners, into)
        at = np.flatnonzero(scores.pop(SCORED))
        return [Records({"i": rows.keys[POSITION].read()[:, 0], **scores}).take(at)]


def _write(scorer: Scorer | None, values: np.ndarray, into: Scores, span: slice) -> None:
    advance(len(values[span]))
    if scorer is not None:
        into[SCORED][span] = True
        for name, found in scorer(values[span]).items():
            into[name][span] = found


@dataclass(frozen=True, eq=False)
class _ScoresByGroup(Work):
    queries: Rows
    in_groups: Grouped
    scorer: _GroupScorer
    doubts: list[str]

    title = "Scores"
    goes_by_blocks = False

    def nothing(self) -> Records:
        return Records.for_each(range(0), **self.scorer.fitter.unscored(0))

    def block_rows(self) -> int:
        rows, sizes = self.queries, self.scorer.fitter.sizes
        return sizes.row_results_block(len(rows), rows.label_bytes, is_streamed=False)

    def parts(self) -> list[Part]:
        handle, (rows, name) = shared(self.scorer), (self.in_groups.rows, self.in_groups.name)
        spans = (each.rows for each in rows.partitions)
        return [
            Part(
                f"{name} {own}",
                self.queries.positions,
                len(own),
                _GroupScorer.score,
                (handle, rows[own.start : own.stop]),
            )
            for own in spans
        ]

    def report(self, entries: int) -> None:
        doubts = self.doubts
        if left_out := len(self.queries) - entries:
            reasons = (
                "their by= key is missing or unknown, or their group has too few different rows"
            )
            doubts = [
                f"{left_out} row(s) have no scores, since {reasons} for a covariance.",
                *doubts,
            ]
        if doubts:
            warn(" ".join(doubts))


def scores_by_group(space: Space, explain: bool, omits: bool) -> Work:
    """Sort the rows, and fit the groups that no one task can hold."""
    sizes, runner = space.sizes, space.runner
    reference = rows = in_groups(space.y.rows.with_labels(None), sizes, runner, space.scratch)
    if not space.is_self:
        rows = in_groups(space.x.rows.with_labels(None), sizes, runner, space.scratch)
    fitter = _Fitter(
        features=space.y.features,
        precision=space.y.precision,
        scored_precision=space.x.precision,
        is_robust=bool(space.request.needs.robust),
        are_new=not space.is_self,
        explains=explain,
        omits=omits,
        sizes=sizes,
    )
    most = sizes.sorted_block(None, reference.rows.row_bytes)
    large = {
        run.low: fitter.of_large(reference.rows[run.rows.start : run.rows.stop], runner)
        for run in reference.runs
        if run.groups == 1 and len(run.rows) > most
    }
    doubts = doubtful_groups(space.inputs, is_indexed=False)
    return _ScoresByGroup(space.x.rows, rows, _GroupScorer(fitter, reference, large), doubts)
