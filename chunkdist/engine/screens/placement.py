"""`Placement`: where a screen measures points from, and in which unit."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from pandas.util import hash_array

from chunkdist.engine.batches import Batch
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.prepared import Geometry, PreparedRows
from chunkdist.loops.codes import EPSILON, centred, earlier_copies
from chunkdist.loops.numerics import incomplete_rows, quietly
from chunkdist.loops.reduce import dot
from chunkdist.loops.select import FLOOR, NO_IDS, SHARE
from chunkdist.rows.rows import COMPONENT, HANDICAP, Rows
from chunkdist.runtime.cache import cached
from chunkdist.storage.checksums import checksum

LASTING_KEYS, ROUND_KEYS = {"by", "exclude"}, {COMPONENT, HANDICAP}
"""The keys by which rows with the same values may yet have different neighbours."""


@dataclass(frozen=True, eq=False)
class Placement:
    """A centre and a unit for points. Any gives the same answers; a good one, tighter bounds."""

    geometry: Geometry
    sign: int
    """The factor that turns a score into the metric's value."""
    centre: np.ndarray
    unit: float
    """A power of two that brings a typical point's norm near 1."""

    @classmethod
    @quietly
    def of(cls, kernel: Kernel, geometry: Geometry, sample: np.ndarray) -> "Placement":
        batch = kernel.prepare(sample)
        rows, centre = batch.rows[batch.is_defined], np.zeros(batch.rows.shape[1])
        if len(rows) and not (geometry.is_product or geometry.is_unsigned):
            some = np.sort(rows[:: max(1, len(rows) // 64)], axis=0)
            centre += some[len(some) // 2]
        sign = -1 if kernel.metric.similarity else 1
        sizes = np.abs(cls(geometry, sign, centre, 1).points(rows[:: max(1, len(rows) // 64)])).max(
            axis=1
        )
        sizes = sizes[(sizes > 0) & (sizes < np.inf)]
        exponent = int(np.frexp(np.sort(sizes)[len(sizes) // 2])[1]) if len(sizes) else 0
        most = 450 if geometry.is_product else 900
        return cls(geometry, sign, centre, 2.0 ** -np.clip(exponent, -most, most))

    @cached_property
    def name(self) -> str:
        """A hash, under which a batch keeps what was made of it for this placement."""
        return checksum(np.r_[self.centre, self.unit].tobytes())

    @property
    def scale(self) -> np.ndarray:
        return np.ones(len(self.centre)) if self.geometry.scale is None else self.geometry.scale

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The rows as points, with no bound on their rounding, and so only for making choices."""
        moved, matrix = rows - self.centre, self.geometry.matrix
        if matrix is None or not len(rows):
            return moved * self.scale * self.unit
        return dot(moved, matrix) * self.unit

    @cached_property
    @quietly
    def gap_scale(self) -> np.ndarray:
        """The factors that turn gaps between `coordinates` into distances in the unit."""
        matrix = self.geometry.matrix
        scale = 2 * self.scale if matrix is None else np.ones(len(matrix))
        return np.minimum(scale * self.unit, np.finfo(float).max)

    @cached_property
    @quietly
    def halving_error(self) -> float:
        """How far a point may move when its row is halved, by underflow."""
        return 5e-324 * float(self.gap_scale.sum())

    @quietly
    def coordinates(self, batch: PreparedRows) -> tuple[np.ndarray, float]:
        """The rows' coordinates for a tree, and how far rounding may have moved any."""
        if self.geometry.matrix is None:  # Halved, so that no difference overflows.
            return np.multiply(batch.rows, 0.5, dtype=float), self.halving_error
        points, errors = self.mapped(batch.rows, self.geometry.matrix)
        is_lost = incomplete_rows(points)
        errors[is_lost], points[is_lost] = np.inf, 0
        return points, float(errors[batch.is_defined].max(initial=0))

    def mapped(self, rows: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(rows − centre) @ matrix.T, and a bound on the rounding of each, in the placement's unit.

        `matrix` is the geometry's own map, perhaps followed by orthonormal directions.
        """
        full = self.geometry.matrix
        columns = self.scale if full is None else np.hypot.reduce(full, axis=0)
        moved, sizes = centred(rows, self.centre, columns)
        roundings = (2 * len(self.centre) + 4) * len(matrix) ** 0.5
        return dot(moved, matrix), sizes * self.unit * (roundings * EPSILON)

    @property
    def _distance_unit(self) -> float:
        return self.unit**2 if self.geometry.is_product else self.unit

    @quietly
    def distances_of(self, scores: np.ndarray) -> np.ndarray:
        """Where a row's list is not full yet, its infinite score stays infinite."""
        least = scores[:, -1] if scores.ndim == 2 else scores
        if least.min(initial=np.inf) == np.inf:
            return np.full(scores.shape, np.inf)
        if scores.ndim == 2 and scores.shape[1] > 1 and (scores[:, 0] == least).all():
            return np.repeat(self.distances_of(scores[:, :1]), scores.shape[1], axis=1)
        distances = self.geometry.distance_of(self.sign * scores) * self._distance_unit
        return np.where(scores == np.inf, np.inf, distances)

    def handicaps_of(self, rows: Batch) -> np.ndarray:
        """The rows' handicaps, with their floors as distances between points."""
        if not len(own := rows.handicaps):
            return own
        return np.stack([self.distances_of(own[:, FLOOR]), own[:, SHARE]], axis=1)

    @property
    def resolution(self) -> float:
        return self.geometry.resolution * self._distance_unit + 1e-150


@cache
def hash_factors() -> np.ndarray:
    return np.random.default_rng(0).integers(2**63, size=2**17, dtype=np.uint64) | np.uint64(1)


def _copies(rows: Batch, roles: set[str]) -> np.ndarray:
    """For each row, how many earlier ones have its values, and these keys too."""
    kinds = np.zeros(len(rows), np.uint64)
    for role in sorted(rows.keys.keys() & roles):
        for bits in rows.keys[role].view(np.uint64).T:
            kinds = hash_array(kinds ^ bits)
    assert not isinstance(rows.data, Rows)
    return earlier_copies(rows.data.words(), kinds, hash_factors())[0]


@cached
def _lasting_copies(rows: Batch) -> np.ndarray:
    return _copies(rows, LASTING_KEYS)


def has_copies(rows: Batch) -> bool:
    """Whether some rows may have the same values."""
    return bool(rows.keys.keys() & LASTING_KEYS) or _most_copies(rows) > 0


def later_copies(rows: Batch, among: np.ndarray) -> np.ndarray:
    """For each row at these positions, the next of them that has its values, or −1; any keys."""
    words, following = rows.prepared.words()[among], np.full(len(rows), -1)
    before = earlier_copies(words, np.zeros(len(among), np.uint64), hash_factors())[1]
    following[among[before[before >= 0]]] = among[before >= 0]
    return following


@cached
def _most_copies(rows: Batch) -> int:
    return int(_lasting_copies(rows).max(initial=0))


def surplus_copies(rows: Batch, k: int | None) -> np.ndarray:
    """The rows that k + 1 identical ones precede, and that so are among no row's k nearest."""
    if k is None or _most_copies(rows) <= k:
        return NO_IDS
    has_round_keys = rows.keys.keys() & ROUND_KEYS
    copies = _copies(rows, LASTING_KEYS | ROUND_KEYS) if has_round_keys else _lasting_copies(rows)
    return np.flatnonzero(copies > k)


def can_be_neighbor(rows: Batch, k: int | None) -> np.ndarray:
    """Which rows could be among anyone's k nearest."""
    assert not isinstance(rows.data, Rows)
    is_neighbor = rows.data.is_defined.copy()
    is_neighbor[surplus_copies(rows, k)] = False
    return is_neighbor
