"""A screen for a few queries by angle, which reads the corpus once and as it is.

Scaling every row of the corpus to length 1 would cost several times as much as its products with
the queries. So each cosine is estimated from three sums, and only the close rows are prepared.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.tiles import Cutoffs, ListedTile, Meeting, Tile, Tiling
from chunkdist.kernels.prepared import Geometry
from chunkdist.loops import reduce
from chunkdist.loops.candidates import LOOSER
from chunkdist.loops.codes import EPSILON
from chunkdist.loops.formula import trace
from chunkdist.loops.select import list_allowed
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance

SUMS = {
    False: trace(lambda u, v: (u * v, v * v), 2),
    True: trace(lambda u, v: (u * v, v * v, v), 2),
}


@dataclass(frozen=True, eq=False)
class AngleScreen(Tiling):
    """A screen that estimates each cosine from the corpus as it was read."""

    geometry: Geometry
    sign: int
    """The factor that turns a score into the metric's value."""

    can_mirror = False
    prepares_corpus = True

    def _squares(self, query: np.ndarray, values: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Squared distances of the query's unit row to those of `values[j]`; NaN if in doubt."""
        query, is_centred = query[None], self.geometry.unit_rows == "centred"
        products, squares, *totals = reduce.pairs(SUMS[is_centred], "add", query, values, 0 * j, j)
        lengths = squares - totals[0] ** 2 / values.shape[1] if totals else squares
        is_sound = (lengths > squares / 64) & (squares > 1e-200) & (squares < 1e200)
        return np.where(is_sound, 2 - 2 * products / np.sqrt(lengths), np.nan)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        x, y, evaluator = batches.x, batches.y, batches.evaluator
        assert cutoffs is not None and isinstance(y.data, Rows)
        values = np.ascontiguousarray(y.data.read())
        margin = 256 * (values.shape[1] + 16) * EPSILON
        for i in np.flatnonzero(x.prepared.is_defined).tolist():
            j = list_allowed(batches.allowed, i, i + 1)[1]
            squares = self._squares(x.prepared.rows[i], values, j)
            score = cutoffs.x[i, :1]
            reach = np.inf if score == np.inf else self.geometry.distance_of(self.sign * score)[0]
            if cutoffs.k is not None and len(j) > cutoffs.k and not len(y.handicaps):
                kth = np.partition(squares, cutoffs.k - 1)[cutoffs.k - 1]
                reach = np.fmin(reach, np.sqrt(max(kth, 0) + margin))
            reach = max(reach, 0) * (1 + LOOSER) + self.geometry.resolution
            close = j[~(squares > reach**2 + margin)]
            advance(len(j))
            for span in spans(len(close), evaluator.sizes.cached_batch):
                at = close[span]
                keys = {role: own[at] for role, own in y.keys.items()}
                picked = Batch(y.rows, y.positions[at], evaluator.kernel.prepare(values[at]), keys)
                pairs = np.full(len(at), i), np.arange(len(at))
                yield ListedTile.of(batches._replace(y=picked), pairs)
