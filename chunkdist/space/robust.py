"""The reweighted minimum covariance determinant of a table of any size.

The search runs on a sample fixed by position. Each later step is one moments reduction over the
rows within some distance of the estimate so far.
"""

from dataclasses import replace

import numpy as np

from chunkdist.containers.table import Axis
from chunkdist.loops.numerics import quietly
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import spread_sample
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import fold, shared, tree
from chunkdist.stats import mcd
from chunkdist.stats.features import FeatureStatistics
from chunkdist.stats.gaussian import Gaussian
from chunkdist.stats.moments import Moments

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 2_000_000
MOST_STEPS, SETTLED = 10, 0.005  # Steps over all rows end when distances change by this share.


def _moments_within(rows: Rows, fit: Gaussian, radius: float, sizes: Sizes) -> Moments:
    close = (values[fit.distances(values) <= radius] for values in rows.read_in_cache(sizes, 1024))
    return fold(Moments.merge, (Moments.of(values, covariance=True) for values in close))


@quietly
def robust_moments(
    rows: Rows, features: Axis, classical: FeatureStatistics, sizes: Sizes, runner: Runner
) -> list[Moments]:
    """The reweighted moments, and then moments in which the rows behind them lie within 1."""
    rows, complete = rows.with_labels(None), int(classical.moments.count[0])
    whitening = classical.whitening()
    if not (rank := whitening.rank):
        return [classical.moments]
    if complete < (least := mcd.fewest_rows(rank)):
        raise ValueError(
            f"{complete} complete rows are too few for robust=True with {rank} independent "
            f"features. Use at least {least} rows, fewer features, or robust=False."
        )

    def checked(moments: Moments) -> Gaussian:
        fit = Gaussian.of(moments, classical.precision)
        if fit.whitening.rank < rank:
            lost = whitening.used & ~fit.whitening.used
            raise ValueError(
                f"In half of the rows or more, column {features.name(lost.argmax())} is "
                "constant or follows exactly from other columns, so the robust covariance is "
                "singular. Leave that column out with columns=, drop repeated rows, or use "
                "robust=False."
            )
        return fit

    def within(fit: Gaussian, radius: float) -> Moments:
        calls = rows.calls(_moments_within, sizes, shared(fit), radius, sizes)
        return runner.run([tree(Moments.merge, calls)], "Robust fit")[0]

    wanted = max(min(SAMPLE_ROWS, SAMPLE_CELLS // sizes.features), 20 * sizes.features)
    sample = spread_sample(
        rows, min(len(rows), wanted * len(rows) // complete), sizes, runner, complete_only=True
    ).astype(float)
    half = mcd.support(len(sample), rank)
    fit = checked(Moments.of(sample[mcd.near_median(sample, half)], covariance=True))
    rank = fit.whitening.rank  # Gross outliers can hide directions from the classical estimate.
    chosen = mcd.tightest_half(fit.whitening(fit.deviations(sample)))
    tightest = Moments.of(sample[chosen], covariance=True)
    fit = checked(mcd.consistent(tightest, len(chosen) / len(sample), rank))
    before = fit.distances(sample)
    for _ in range(MOST_STEPS if len(sample) < complete else 0):
        moments = within(fit, np.partition(before, half)[half] * (1 + 1e-9))
        fit = checked(mcd.consistent(moments, moments.count[0] / complete, rank))
        after = fit.distances(sample)
        change = np.median(np.abs(after - before)) / np.median(after)
        before = after
        if change < SETTLED:
            break
    dropped = mcd.finally_dropped(complete, rank)
    radius = mcd.first_radius(complete, rank)
    kept = checked(mcd.consistent(within(fit, radius), 1 - dropped, rank))
    for _ in range(MOST_STEPS if dropped < mcd.DROPPED else 0):
        count, fit = kept.moments.count[0], kept
        radius = mcd.new_row_radius(count, rank, dropped)
        kept = checked(mcd.consistent(within(fit, radius), 1 - dropped, rank))
        if kept.moments.count[0] <= count:
            break
    return [kept.moments, replace(fit.moments, products=fit.moments.products * radius**2)]
