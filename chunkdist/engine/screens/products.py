"""A screen for many dimensions: bounds from the products of rounded points.

Round each point u to û, and keep e = ‖u − û‖. By the triangle inequality, ‖u − v‖ is within
e(u) + e(v) of ‖û − v̂‖, which follows from the product û·v̂. For the dot product itself, u·v is
within e(u)·‖v‖ + ‖u‖·e(v) of û·v̂.

The codes are bytes at first. Where too many pairs lie between their bounds, as in a tight group
far from the centre, the screen steps down to int16 or float32, and then to float64.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.evaluators import PreparedOnDemand
from chunkdist.engine.reducers import Wanted
from chunkdist.engine.screens import directions
from chunkdist.engine.screens.costs import Job, doubtful_share
from chunkdist.engine.screens.placement import Placement, surplus_copies
from chunkdist.engine.tiles import Cutoffs, Meeting, Tile, Tiling, listed
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.prepared import Geometry, PreparedRows
from chunkdist.loops import candidates as sweeps
from chunkdist.loops.candidates import (
    ERROR,
    SHUT,
    SIZE,
    SLACK,
    STEP,
    TERMS,
    Candidates,
    CodedRows,
    Sweep,
)
from chunkdist.loops.codes import (
    NARROW_WORDS,
    SMALLEST_ERROR,
    encode_as_floats,
    encode_as_integers,
    roundings_of_a_square,
)
from chunkdist.loops.formula import Formula, Operand, trace
from chunkdist.loops.layouts import in_groups
from chunkdist.loops.numerics import FLOAT32, FLOAT64, quietly
from chunkdist.loops.reduce import dot
from chunkdist.loops.screen import (
    INT8,
    INT16,
    byte_products,
    code_types,
    is_narrow,
    screen_loop,
    shape_for,
    test_type,
)
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance, check_stop
from chunkdist.runtime.sizes import CACHE_CELLS
from chunkdist.storage.checksums import checksum

SLAB_BYTES, MOST_SLAB_COLUMNS = 2**18, 576
COLUMNS_A_NEIGHBOR, MOST_FIRST_COLUMNS = 48, 8192  # In the first slab.
PAUSE_BYTES = 2**35  # Of codes multiplied: a fraction of a second.
FEW = 256  # Queries, which cost little to encode for nothing.
PADDING = 64  # Rows after the last, which pass no test.


@cache
def _test(is_product: bool, is_unsigned: bool, both: bool) -> Formula:
    """Whether a pair may be within the cutoff of its x; or with `both`, of either of its rows.

    About each point it takes the codes' step; its size, which is its squared norm or for products
    its norm; its error; its reach, which is its cutoff, plus its error for distances; and its
    slack, which is what it adds to the other point's reach.
    """

    def test(product: Operand, *terms: Operand) -> Operand:
        x_step, x_size, x_error, x_reach, x_slack, y_step, y_size, y_error, y_reach, y_slack = terms
        reach = np.maximum(x_reach + y_slack, y_reach + x_slack) if both else x_reach + y_slack
        product = np.abs(product) if is_unsigned else product
        if is_product:
            margin = product.apply("fma", x_error, y_size, x_size * y_error)
            return -product.apply("fma", product * y_step, x_step, margin) <= reach
        most = product.apply("fma", reach, np.abs(reach), -x_size)
        return product.apply("fma", product * y_step, -2 * x_step, y_size) <= most

    return trace(test, 1 + 2 * TERMS)


class Codes(NamedTuple):
    """A batch's rounded points, and the numbers that bound their error."""

    words: np.ndarray
    starts: np.ndarray
    terms: np.ndarray


@dataclass(frozen=True, eq=False)
class Level:
    """One precision of codes."""

    placement: Placement
    dtype: np.dtype
    directions: np.ndarray | None = None
    """The directions, if any, that points are projected on. They then have no high bounds."""

    @cached_property
    def name(self) -> str:
        """A hash, under which a batch keeps its codes of this level."""
        directions = b"" if self.directions is None else self.directions.tobytes()
        return f"{self.placement.name} {self.dtype} {checksum(directions)}"

    @cached_property
    def matrix(self) -> np.ndarray | None:
        own = self.placement.geometry.matrix
        if self.directions is None:
            return own
        return (
            self.directions * self.placement.scale if own is None else dot(self.directions, own.T)
        )

    @property
    def dimensions(self) -> int:
        return len(self.placement.centre if self.matrix is None else self.matrix)

    @property
    def rounding(self) -> float:
        """The error of a squared distance, relative to its points' squared norms."""
        roundings = roundings_of_a_square(self.dtype, self.dimensions)
        return (roundings + 16) * float(np.finfo(test_type(self.dtype)).eps) / 2

    def codes(self, rows: Batch) -> Codes:
        return rows.cache.get((Level.codes, self.name), partial(self._encode, rows))

    @quietly
    def _encode(self, rows: Batch) -> Codes:
        placement, kind, way = self.placement, test_type(self.dtype), byte_products()
        largest, offset = (
            (way.largest, way.offset) if way and self.dtype == INT8 else (2**15 - 1, 0)
        )
        narrow, dense = is_narrow(self.dtype), rows.data
        assert isinstance(dense, PreparedRows | PreparedOnDemand)
        at_once = kind.itemsize // self.dtype.itemsize * (NARROW_WORDS if narrow else 1)
        codes = np.zeros(
            (len(rows) + PADDING, -(-self.dimensions // at_once) * at_once), self.dtype
        )
        found = np.empty((4, len(rows)))
        starts = np.zeros((len(codes), narrow * codes.shape[1] // (2 * NARROW_WORDS)), np.int16)
        for span in spans(len(rows), max(CACHE_CELLS // len(placement.centre), 96)):
            check_stop()
            points, errors = dense[span].rows, np.zeros(1)
            centre, scale = placement.centre, placement.scale
            if self.matrix is not None:
                points, errors = placement.mapped(points, self.matrix)
                centre, scale = np.zeros(self.dimensions), np.ones(self.dimensions)
            moving = points, centre, scale, placement.unit
            if self.dtype.kind == "i":
                found[:, span] = encode_as_integers(
                    *moving, largest, offset, codes[span], starts[span]
                )
            else:
                found[:, span] = encode_as_floats(*moving, codes[span])
            found[3, span] += errors
        step, total, square, error = found
        error = np.where(error < np.inf, error * (1 + sweeps.LOOSER), np.inf)
        if placement.geometry.is_product:
            size = (np.sqrt(square) + np.where(error < np.inf, error, 0)) * (
                1 + sweeps.LOOSER
            ) + SMALLEST_ERROR
            error, slack = error + self.rounding * size, np.zeros(len(rows))
        else:
            size, slack = square * (1 - self.rounding), error
        terms = np.full((TERMS, len(codes)), np.nan, kind)
        terms[[STEP, SIZE, ERROR, SLACK], : len(rows)] = (
            step,
            np.where(dense.is_defined, size, np.nan),
            error,
            slack,
        )
        if not narrow:
            starts = np.zeros((len(codes), 1), f"i{kind.itemsize}")
            starts[: len(rows), 0] = -offset * total
        return Codes(codes.view(kind), starts.view(kind), terms)

    def packed(self, rows: Batch) -> Codes:
        """The codes as the loop reads its columns."""
        return rows.cache.get((Level.packed, self.name), partial(self._pack, rows))

    def _pack(self, rows: Batch) -> Codes:
        is_only_corpus = isinstance(rows.data, PreparedOnDemand)  # It then keeps just this form.
        codes, way = self._encode(rows) if is_only_corpus else self.codes(rows), byte_products()
        words = codes.words[: len(rows)]
        groups = in_groups(words, shape_for(self.dtype).width, words.dtype)
        if way and self.dtype == INT8:
            groups.view(np.uint8)[...] += np.uint8(way.offset)
        return codes._replace(words=groups.reshape(len(groups), -1))

    def side(self, rows: Batch, codes: Codes, scores: np.ndarray, k: int | None) -> CodedRows:
        """One side of a sweep. Given k, copies of a row that k + 1 others precede are shut out."""
        (words, starts, terms), is_shut = codes, surplus_copies(rows, k)
        if len(scores) or len(is_shut):
            terms = terms.copy()
            terms[SLACK, is_shut] = SHUT
        highs = self.placement.distances_of(scores) if len(scores) else np.empty(scores.shape)
        return CodedRows(words, starts, terms, highs, self.placement.handicaps_of(rows))


@dataclass(frozen=True, eq=False)
class ProductScreen(Tiling):
    """A screen that multiplies codes, at the coarsest level that rules out enough pairs."""

    all_levels: tuple[Level, ...]
    """The levels from the fastest to the finest, for any processor."""
    can_mirror: bool = True

    @property
    def levels(self) -> list[Level]:
        """The levels for this processor, which need not be the one that made the screen."""
        usable = [each for each in self.all_levels if each.dtype in code_types()]
        return [each for each in usable if each.directions is None or each is usable[0]]

    @classmethod
    @quietly
    def of(
        cls,
        kernel: Kernel,
        geometry: Geometry,
        job: Job,
        wanted: Wanted,
        sample: Callable[[int], np.ndarray],
    ) -> "ProductScreen":
        queries, corpus, limit = job.queries, job.corpus, wanted.limit
        types = [INT8] * job.bytes_pay + [INT16, FLOAT32, FLOAT64]
        is_large = queries * corpus * min(kernel.size, 128) >= directions.LEAST_TERMS
        seeks_directions = limit < np.inf and is_large and not geometry.is_product
        rows = sample(directions.SAMPLE_ROWS if seeks_directions else 64)
        placement = Placement.of(kernel, geometry, rows)
        levels = [Level(placement, dtype) for dtype in types]
        if seeks_directions:
            batch = kernel.prepare(rows)
            threshold = float(placement.distances_of(np.array(limit)))
            points = placement.points(batch.rows[batch.is_defined])
            pairs_per_row = queries * corpus / (queries + corpus)
            if (
                leading := directions.leading_directions(points, threshold, pairs_per_row)
            ) is not None:
                levels[:0] = (Level(placement, dtype, leading) for dtype in (INT8, FLOAT32))
        return cls(tuple(levels), wanted.k is None or job.mirroring_pays)

    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self.levels[0].packed(corpus)
        surplus_copies(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None
        column, levels = 0, self.levels
        # For each level, how many more batches of queries found it too coarse than could use it.
        votes = batches.y.cache.get(self, Counter[int]) if len(batches.x) > FEW else Counter()
        for number in range(batches.x.level, len(levels)):
            batches.x.level, is_finest = number, number == len(levels) - 1
            if votes[number] < 2:
                column = yield from _sweep(levels[number], batches, cutoffs, column, is_finest)
                votes[number] += -1 if column else 1
            if column >= len(batches.y):
                return


def _sweep(
    level: Level, batches: Meeting, cutoffs: Cutoffs, start: int, is_finest: bool
) -> Generator[Tile, None, int]:
    """Tiles for the columns from `start` on. Returns where it stopped, if it is too coarse."""
    x, y, k, geometry = batches.x, batches.y, cutoffs.k, level.placement.geometry
    shape = shape_for(level.dtype, len(x))
    test = _test(geometry.is_product, geometry.is_unsigned, len(cutoffs.y) > 0)
    loop = screen_loop(test, level.dtype, TERMS, shape)
    row_bytes = level.dimensions * level.dtype.itemsize
    seekers = len(x) + len(cutoffs.y) * (x is not y)
    # Early pairs are often in doubt, before the cutoffs have tightened, and that is allowed for.
    share = doubtful_share(level.dimensions, level.dtype) if level.directions is None else 1 / 128
    slab = min(SLAB_BYTES // row_bytes, MOST_SLAB_COLUMNS, len(y) + shape.width)
    first_slab = min(COLUMNS_A_NEIGHBOR * (k or 0), MOST_FIRST_COLUMNS, len(y) + shape.width)
    slab, first_slab = (
        max(1, columns // shape.width) * shape.width for columns in (slab, max(slab, first_slab))
    )
    sweep = Sweep(
        address=loop.address,
        height=shape.height,
        width=shape.width,
        slab=slab,
        first_slab=first_slab,
        rows=len(x),
        columns=len(y),
        is_product=geometry.is_product,
        is_unsigned=geometry.is_unsigned,
        has_highs=level.directions is None,
        k=k or 0,
        may_meet_itself=len(batches.allowed.x_ids) > 0,
        rounding=level.rounding,
        resolution=level.placement.resolution,
        pause_after=PAUSE_BYTES // (row_bytes + 64),
        doubtful_share=np.inf if is_finest else share,
        doubtful_allowance=(8 if len(cutoffs.y) else 2) * ((k or 0) + 1) + share / 4 * len(y),
    )
    own = level.side(x, level.codes(x), cutoffs.x, k if len(cutoffs.y) else None)
    if x is y and len(cutoffs.y):  # What a row learns as x then serves it as y.
        sides = own, own._replace(codes=level.packed(y).words)
    else:
        sides = own, level.side(y, level.packed(y), cutoffs.y, k)
    for side in sides:
        sweeps.set_reaches(side, sweep)
    # Candidates wait, since most drop out as the cutoffs tighten. About 2k a row stay in.
    room = 8 * seekers * (k or 1) + 4 * sweep.height * (first_slab + sweeps.WORD) + 2**14
    found = Candidates.with_room(room)
    progress, can_start_again = np.array([start, 0, 0, 0, 0]), True
    while True:
        before = progress[sweeps.PAIRS]
        reason = sweeps.run_sweep(sweep, *sides, batches.allowed, found, progress, can_start_again)
        advance(progress[sweeps.PAIRS] - before)
        if reason == sweeps.COARSE and can_start_again:
            return start
        if reason == sweeps.PAUSED:
            continue
        highs = sides[0].highs, sides[1].highs
        count = sweeps.drop_passed(found, progress[sweeps.COUNT], *highs, sweep.resolution)
        yield from listed(batches, cutoffs, found.i[:count], found.j[:count])
        progress[sweeps.COUNT], can_start_again = 0, False
        if reason != sweeps.CROWDED:
            return int(progress[sweeps.COLUMN])
