"""`silhouette`: how well each row fits its cluster, from sums of its distances by label."""

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pandas as pd

from chunkdist.containers.types import ColumnResult, Data, Frame, Keys
from chunkdist.engine.reducers import Filling, SearchReducer, added
from chunkdist.engine.schedules import Search
from chunkdist.engine.tiles import DenseTile, Tile
from chunkdist.loops.labelled_sums import add_pairs, add_tile, blank_unallowed
from chunkdist.loops.numerics import quietly
from chunkdist.metrics import MetricLike
from chunkdist.rows.groups import in_groups
from chunkdist.rows.records import Records
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.runtime.grid import inside
from chunkdist.runtime.sizes import EDGE_BYTES
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request
from chunkdist.space.space import Space
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb

LABEL = "label number"
"""The key that says which of a row's partners' sums it adds to; −1 for none."""


class _Options(Measuring, Grouping, Storing): ...


@verb
def silhouette(
    data: Data, labels: "Keys", metric: MetricLike = "euclidean", **options: Unpack[_Options]
) -> "ColumnResult | Frame":
    """How much closer each row is to its own cluster than to the next, from −1 to 1.

    It is scikit-learn's ``silhouette_samples``, and is computed at once.

    Parameters
    ----------
    {shared}
    labels : name, list of names, or one label a row
        Each row's cluster. Every value is a label, −1 too, so make noise missing to leave it out.

    Returns
    -------
    1-D array, Series or DataArray
        NaN for a row with gaps or no label, or whose group has no other cluster. With `out`
        (``x.parquet``), a dask DataFrame with the column ``silhouette``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.silhouette(np.array([[0.0], [1.0], [5.0]]), ["a", "a", "b"])
    array([0.8 , 0.75, 0.  ])
    """
    if labels is None:
        raise ValueError("labels=None is not allowed. Give each row's cluster.")
    request = Request.of(data, None, metric, Needs(Search), options, labels=labels)
    request.require_distance()
    request.require_whole_groups()
    return run(request, _silhouette)


def _silhouette(space: Space) -> "ColumnResult | Frame":
    labels = _label_numbers(space)
    # In order of label, a tile's columns add up in long runs.
    rows = space.x.rows.with_labels(None)
    copy = in_groups(rows, space.sizes, space.runner, space.scratch, "labels").rows
    first_positions = copy.keys[POSITION].read()[:, 0]
    copy = replace(copy, keys={role: own for role, own in copy.keys.items() if role == "by"})
    sums, keys = Silhouettes(int(labels.max()) + 1), {LABEL: labels[first_positions]}
    found = space.with_rows(copy).search(sums, keys=keys).gather()
    scores = np.full(len(labels), np.nan, space.settings.dtype)
    scores[first_positions[found["i"]]] = found["silhouette"]
    return space.per_row(silhouette=scores)


def _label_numbers(space: Space) -> np.ndarray:
    """Each row's label as a number: from 0 within each group, and −1 for a row that is left out."""
    words = space.key("labels")
    at = np.flatnonzero(space.usable_rows() & ~np.isnan(words))
    numbers = np.full(len(words), -1)
    codes, distinct = pd.factorize(words[at])
    if len(distinct) < 2:
        raise ValueError(
            f"silhouette compares clusters, so it needs at least two labels, and the rows that it "
            f"can use have {len(distinct)}. Check labels=."
        )
    if "by" in space.x.rows.keys:
        codes = pd.Series(codes).groupby(space.groups()[at]).rank("dense").to_numpy(int) - 1
    numbers[at] = codes
    return numbers


@dataclass(frozen=True)
class Silhouettes(SearchReducer[Filling]):
    """For each row and label, the sum and the number of its distances to rows with that label."""

    labels: int

    can_mirror = True

    @property
    def entries_per_row(self) -> int:
        return 1 + 64 * self.labels // EDGE_BYTES  # Two sums, and copies of them.

    def start(self, rows: range, columns: range) -> Filling:
        return Filling(rows, columns, np.zeros((len(rows), self.labels, 2)))

    def update(self, state: Filling, tile: Tile) -> None:
        x, y, is_mirrored = tile.batches.x, tile.batches.y, tile.batches.is_mirrored
        x_sums, y_sums = (state.values[inside(each.rows, state.rows)] for each in (x, y))
        x_labels, y_labels = x.keys[LABEL][:, 0], y.keys[LABEL][:, 0]
        if isinstance(tile, DenseTile):
            values, corner = tile.all_scores()
            blank_unallowed(values, corner, tile.batches.allowed)
            mirror_sums = y_sums[tile.columns if is_mirrored else slice(0)]
            labels = x_labels[tile.rows], y_labels[tile.columns]
            add_tile(x_sums[tile.rows], mirror_sums, values, *labels)
            return
        i, j, values = tile.pairs_within(np.inf)
        add_pairs(x_sums, i, y_labels[j], values)
        if is_mirrored:
            add_pairs(y_sums, j, x_labels[i], values)

    def collect(self, state: Filling) -> Records:
        return Records.for_each(state.rows, sums=state.values)

    def merge(self, a: Records, b: Records) -> Records:
        return added(a, b, "sums")

    @quietly
    def finish(self, found: Records, queries: Rows) -> Records:
        labels = queries.keys[LABEL].read()[found["i"] - queries.positions.start, 0]
        totals, counts = found["sums"].T
        means, own = totals / counts, (labels, np.arange(len(found)))
        inside, means[own] = means[own], np.nan
        outside = np.fmin.reduce(means)
        gain = outside - inside
        # As in scikit-learn, a row that is alone in its cluster, or at 0 from all, scores 0.
        is_zero = ~np.isnan(outside) & (np.isnan(inside) | ((inside == 0) & (outside == 0)))
        cases = [labels < 0, is_zero, np.isinf(gain)]
        scores = np.select(cases, [np.nan, 0, np.sign(gain)], gain / np.maximum(inside, outside))
        return Records({"i": found["i"], "silhouette": scores})
