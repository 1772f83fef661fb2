"""What the first pass learns from the values: gaps, values out of range, and moments."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from chunkdist.metrics.block import incomplete_rows
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import CACHE_CELLS, Plan, spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, fold, tree
from chunkdist.stats.moments import Moments

Cell = tuple[int, int]


@dataclass(frozen=True)
class Questions:
    moments: Literal["spread", "covariance"] | None = None
    omit: bool = False
    """Take moments from every value present, not from complete rows."""
    domain: tuple[Any, Any] | None = None


@dataclass(frozen=True, eq=False)
class Survey:
    rows: int
    features: int
    incomplete: int
    gap: Cell | None
    """The first missing cell."""
    stray: Cell | None
    """The first cell outside the domain."""
    moments: Moments | None
    mask: np.ndarray | None = None
    """Which rows are incomplete; kept only where a row comes in several panels."""

    @classmethod
    def of(cls, values: np.ndarray, questions: Questions, left_out: Any = None) -> "Survey":
        """`left_out` marks rows to skip in the moments, for gaps in features not given here."""
        mask = incomplete_rows(values)
        gap = _first(~np.isfinite(values)) if mask.any() else None
        stray = moments = None
        if questions.domain:
            stray = _first(
                np.isfinite(values)
                & ((values < questions.domain[0]) | (values > questions.domain[1]))
            )
        if questions.moments:
            skipped = mask if left_out is None else left_out
            complete = values[~skipped] if skipped.any() and not questions.omit else values
            moments = Moments.of(complete, questions.moments == "covariance")
        kept = None if left_out is None else mask
        return cls(len(values), values.shape[1], int(mask.sum()), gap, stray, moments, kept)

    def _earliest(self, other: "Survey", down: int, across: int) -> dict[str, Any]:
        found = {}
        for name in ("gap", "stray"):
            own, theirs = getattr(self, name), getattr(other, name)
            cells = [own, theirs and (theirs[0] + down, theirs[1] + across)]
            found[name] = min(filter(None, cells), default=None)
        return found

    def below(self, other: "Survey") -> "Survey":
        return replace(
            self,
            **self._earliest(other, self.rows, 0),
            rows=self.rows + other.rows,
            incomplete=self.incomplete + other.incomplete,
            moments=self.moments and other.moments and self.moments.merge(other.moments),
            mask=None if self.mask is None else np.r_[self.mask, other.mask],
        )

    def beside(self, other: "Survey") -> "Survey":
        mask = np.logical_or(self.mask, other.mask)  # type: ignore[arg-type]
        return replace(
            self,
            **self._earliest(other, 0, self.features),
            features=self.features + other.features,
            incomplete=int(mask.sum()),
            moments=self.moments
            and other.moments
            and Moments.side_by_side([self.moments, other.moments]),
            mask=mask,
        )


def _first(cells: np.ndarray) -> Cell | None:
    return divmod(int(cells.argmax()), cells.shape[1]) if cells.any() else None


def row_batches(rows: Rows, plan: Plan, least: int = 1) -> Any:
    """The values of whole rows, read in batches and handed out in parts that stay in cache."""
    step = max(CACHE_CELLS // len(rows.features), least, 1)
    for span in spans(len(rows), plan.batch):
        values = rows[span].read()
        yield from (values[part] for part in spans(len(values), step))


def survey_rows(rows: Rows, questions: Questions, plan: Plan) -> Survey:
    least = 1024 if questions.moments == "covariance" else 1  # Merging costs features² a time.
    return fold(
        Survey.below, (Survey.of(each, questions) for each in row_batches(rows, plan, least))
    )


def _survey_panels(rows: Rows, questions: Questions, plan: Plan, left_out: np.ndarray) -> Survey:
    panels = spans(len(rows.features), plan.panel(len(rows)))
    return fold(Survey.beside, (Survey.of(rows[:, p].read(), questions, left_out) for p in panels))


def task_rows(rows: Rows, axis: int, plan: Plan) -> int:
    """How far along an axis one task of a linear pass reaches; every thread gets some."""
    length, across = (len(rows.features), len(rows)) if axis else (len(rows), len(rows.features))
    least, most = max(1, 2**20 // across), max(1, 2**26 // across)
    return most if rows.streamed else plan.even(length, most, least)


def task_cuts(rows: Rows, axis: int, plan: Plan) -> list[slice]:
    return rows.cuts(axis, task_rows(rows, axis, plan))


def survey(rows: Rows, questions: Questions, plan: Plan, runner: Runner) -> Survey:
    """One pass over the rows; two if they are wide, have gaps, and need moments."""
    rows = rows.labelled(None)
    if not plan.wide:
        steps = [
            Call(survey_rows, rows[s].deferred(), questions, plan) for s in task_cuts(rows, 0, plan)
        ]
        return runner.run([tree(Survey.below, steps)], "Statistics", steps)[0]

    def panel_pass(left_out: np.ndarray) -> Survey:
        bands = []
        for span in rows.cuts(0, plan.strip if not rows.streamed else len(rows)):
            band = rows[span]
            parts = (band[:, cut].deferred() for cut in task_cuts(band, 1, plan))
            bands.append(
                [Call(_survey_panels, part, questions, plan, left_out[span]) for part in parts]
            )
        whole = tree(Survey.below, [tree(Survey.beside, band) for band in bands])
        return runner.run([whole], "Statistics", [step for band in bands for step in band])[0]

    found = panel_pass(np.zeros(len(rows), bool))
    if found.mask is not None and found.incomplete and questions.moments and not questions.omit:
        return panel_pass(found.mask)
    return found
