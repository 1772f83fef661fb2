"""The reweighted minimum covariance determinant of a table of any size.

The search runs on a sample fixed by position. Each later step is one moments reduction over the
rows within some distance of the estimate so far.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from chunkdist.metrics.base import quietly
from chunkdist.metrics.block import incomplete_rows
from chunkdist.prepare.survey import row_batches, task_cuts
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Plan, spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, fold, shared, tree
from chunkdist.stats import mcd
from chunkdist.stats.gaussian import Gaussian
from chunkdist.stats.moments import Moments

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 2_000_000
KEPT = 0.975  # The share of Gaussian rows that the reweighting keeps.
MOST_STEPS, SETTLED = 10, 0.005  # Steps over all rows end when distances change by this share.


def _pick(rows: Rows, positions: np.ndarray, plan: Plan) -> np.ndarray:
    picked = []
    for span in spans(len(rows), plan.batch):
        inside = positions[slice(*np.searchsorted(positions, [span.start, span.stop]))]
        values = rows[span].read()[inside - span.start].astype(float)
        picked.append(values[~incomplete_rows(values)])
    return np.concatenate(picked)


def _sample(rows: Rows, complete: int, plan: Plan, runner: Runner) -> np.ndarray:
    """One row from each of many equal stretches, so that sorted data is sampled fairly."""
    wanted = max(min(SAMPLE_ROWS, SAMPLE_CELLS // plan.features), 20 * plan.features)
    count = min(len(rows), wanted * len(rows) // complete)
    edges = np.linspace(0, len(rows), count + 1).astype(int)
    positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    calls = []
    for cut in task_cuts(rows, 0, plan):
        inside = positions[slice(*np.searchsorted(positions, [cut.start, cut.stop]))]
        calls.append(Call(_pick, rows[cut].deferred(), inside - cut.start, plan))
    return np.concatenate(runner.run(calls, "Sampling"))


def _moments_within(rows: Rows, fit: Gaussian, radius: float, plan: Plan) -> Moments:
    close = (values[fit.distances(values) <= radius] for values in row_batches(rows, plan, 1024))
    return fold(Moments.merge, (Moments.of(values, covariance=True) for values in close))


@quietly
def robust_moments(
    rows: Rows, classical: Gaussian, plan: Plan, runner: Runner, name: Callable[[Any], str]
) -> Moments:
    """`name` describes a feature, by position, for messages."""
    rows, complete = rows.labelled(None), int(classical.moments.count[0])
    if not (rank := classical.whitening.rank):
        return classical.moments
    if complete < 2 * (rank + 1):
        raise ValueError(
            f"{complete} complete rows are too few for robust=True with {rank} independent "
            f"features. Use at least {2 * (rank + 1)} rows, or fewer features."
        )

    def checked(moments: Moments) -> Gaussian:
        fit = Gaussian.of(moments, classical.precision)
        if fit.whitening.rank < rank:
            lost = classical.whitening.used & ~fit.whitening.used
            raise ValueError(
                f"In half of the rows or more, column {name(lost.argmax())} is constant or follows "
                "exactly from other columns, so the robust covariance is singular. Leave that "
                "column out with columns=, drop repeated rows, or use robust=False."
            )
        return fit

    def within(fit: Gaussian, radius: float) -> Moments:
        handle = shared(fit)
        cuts = task_cuts(rows, 0, plan)
        steps = [Call(_moments_within, rows[cut].deferred(), handle, radius, plan) for cut in cuts]
        return runner.run([tree(Moments.merge, steps)], "Robust fit", steps)[0]

    sample = _sample(rows, complete, plan, runner)
    half = mcd.support(len(sample), rank)
    fit = checked(Moments.of(sample[mcd.near_median(sample, half)], covariance=True))
    rank = fit.whitening.rank  # Gross outliers can hide directions from the classical estimate.
    chosen = mcd.tightest_half(fit.whitening(fit.deviations(sample)))
    fit = checked(mcd.consistent(Moments.of(sample[chosen], True), len(chosen) / len(sample), rank))
    before = fit.distances(sample)
    for _ in range(MOST_STEPS if len(sample) < complete else 0):
        moments = within(fit, np.partition(before, half)[half] * (1 + 1e-9))
        fit = checked(mcd.consistent(moments, moments.count[0] / complete, rank))
        after = fit.distances(sample)
        change, before = np.median(np.abs(after - before)) / np.median(after), after
        if change < SETTLED:
            break
    radius = np.sqrt(special.chdtri(rank, 1 - KEPT))
    return checked(mcd.consistent(within(fit, radius), KEPT, rank)).moments
