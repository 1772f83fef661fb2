"""Reduce a term over the features: for every pair of rows, or for listed pairs.

A term takes one feature of each row, then that feature's parameters (a weight, say). Every pair
in a tile goes through the same operations in the same order, so its value does not depend on
where it stands.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.endings import Ending, Trusted
from chunkdist.loops.formula import Formula, trace
from chunkdist.loops.layouts import in_groups, mirror, row_major
from chunkdist.loops.numerics import FLOAT64, borrow
from chunkdist.loops.select import outside
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor
from chunkdist.runtime.progress import check_stop

DEPTH = 136  # Features summed in a row before the sum joins the total; bounds rounding error.
RUN = 4096  # The same for listed pairs, whose sums are spread across a vector.
LONGEST_PACKED = 4 * RUN
SLAB_BYTES = 2048  # With DEPTH, keeps the packed rows in use within the level 2 cache.
PAIRS_TOGETHER, PAIRS_AHEAD = 4, 32  # A pair's additions wait for each other, and for memory.
IDENTITY = {"add": 0.0, "maximum": -np.inf}
STEP_WORK = 2**29  # Terms to compute between two looks at whether the job was stopped.


class Packed(NamedTuple):
    """Rows in the order that `tile` reads them: (groups, features, rows in a group).

    A few very long rows stay as they are, in groups of one: padding would multiply their size.
    """

    groups: np.ndarray
    rows: int


def _group(dtype: np.dtype) -> tuple[int, int]:
    """Vectors in a group of packed rows, and rows in a vector."""
    cpu = processor()
    return cpu.registers // 8, cpu.vector_bytes // dtype.itemsize


def pack(rows: np.ndarray, dtype: np.dtype, factor: float = 1) -> Packed:
    """The rows, times a factor, ready to be the columns of a tile."""
    vectors, lanes = _group(dtype)
    (count, features), width = rows.shape, vectors * lanes
    if 2 * count < width and features > LONGEST_PACKED:
        rows = rows if factor == 1 else rows * factor
        return Packed(row_major(rows.astype(dtype, copy=False))[:, :, None], count)
    groups = in_groups(rows, width, dtype)
    return Packed(groups if factor == 1 else np.multiply(groups, factor, out=groups), count)


def pair_roundings(features: int) -> int:
    """How many additions, at most, lie between a term and its total in `pairs`."""
    lanes = 2 * _group(FLOAT64)[1]
    return min(features, RUN) // lanes + features // RUN + lanes + 4


def roundings(features: int) -> int:
    """How many additions, at most, lie between a term and its total in `tile`."""
    return min(features, DEPTH) + features // DEPTH


@cache_loops
def _tile_loop(
    formula: Formula, reducer: str, dtype: np.dtype, extras: int, passed_on: int, tallest: int
) -> Loop:
    """The loop for a tile. Given arguments to pass on, it calls `%ending` with each strip."""
    for_ending = "".join(f", i64 %passed{n}" for n in range(passed_on))
    code = Code(
        "i64 %first, i64 %nx, ptr %x, i64 %row_step, i64 %feature_step, ptr %y, i64 %ny, "
        "i64 %is_upper, i64 %d, i64 %depth, ptr %extras, ptr %out, i64 %plane, "
        f"ptr %ending{for_ending}"
    )
    (vectors, lanes), results = _group(dtype), len(formula.results)
    wide, single = Vectors(code, dtype, lanes), Vectors(code, dtype, 1)
    width, slab = vectors * lanes, SLAB_BYTES // dtype.itemsize
    # As many rows of x as leave registers for the term's own work.
    free = processor().registers * 3 // 4 - min(len(formula.steps) - 3, 8) * vectors // 2
    height = max(1, min(free // (vectors * results), tallest))
    cells = list(product(range(height), range(vectors)))
    spill = code(f"alloca {wide.type}, i32 {len(cells) * results}")
    plane, last = "%plane", code.add("%nx", -1)
    # Strips that are complete at once can all use the same memory.
    reuses_strip = code("icmp sle i64 %d, %depth") if passed_on else "false"

    if results == 1 and not any(step[0] == "multiply" for step in formula.steps):
        one, zero = (f"{wide.type} {wide.constant(number)}" for number in (1, 0))
        wide.one = code(f"select i1 {code('icmp sgt i64 %d, 0')}, {one}, {zero}")

    def join(kind: Vectors, total: str, offset: str) -> None:
        """Write a sum, or fold it into what earlier features gave."""
        code.branch(
            code(f"icmp eq i64 {k0}, 0"),
            lambda: kind.store(total, "%out", offset),
            lambda: kind.store(
                kind.reduce(reducer, total, kind.load("%out", offset)), "%out", offset
            ),
        )

    def write_whole() -> None:
        for n, ((row, vector), result) in enumerate(product(cells, range(results))):
            offset = code.add(code.add(code.add(corner, row, "%ny"), result, plane), vector * lanes)
            join(wide, totals[n], offset)

    def write_edge() -> None:
        for n, ((row, vector), result) in enumerate(product(cells, range(results))):
            wide.store(totals[n], spill, (result * height + row) * width + vector * lanes)
        with (
            code.loop(0, results, 1) as r,
            code.loop(0, rows, 1) as a,
            code.loop(0, columns, 1) as b,
        ):
            total = single.load(spill, code.add(b, code.add(a, r, height), width))
            join(single, total, code.add(code.add(code.add(corner, a, "%ny"), r, plane), b))

    def end_strip() -> None:
        strip = (
            f"ptr {wide.at('%out', top)}, i64 {i}, i64 {code.add(i, rows)}, i64 {left}, i64 {j1}"
        )
        code.lines.append(f"call void %ending({strip}, i64 %ny{for_ending})")

    with (
        code.loop(0, "%ny", slab) as j0,
        code.loop(0, "%d", "%depth") as k0,
        code.loop("%first", "%nx", height) as i,
    ):
        # Rows past the end repeat the last one, and are not written.
        starts = [code.add(0, code.least(code.add(i, n), last), "%row_step") for n in range(height)]
        x_rows = [wide.at("%x", start) for start in starts]
        k1 = code.least(code.add(k0, "%depth"), "%d")
        j1 = code.least(code.add(j0, slab), "%ny")
        rows = code.least(code.add("%nx", i, -1), height)
        top = code.add(0, code(f"select i1 {reuses_strip}, i64 0, i64 {i}"), "%ny")
        diagonal = code.add(0, code(f"and i64 {i}, {-width}"), "%is_upper")
        left = code.least(code.greatest(j0, diagonal), j1)
        with code.loop(left, j1, width) as j:
            group = wide.at("%y", code.add(0, j, "%d"))
            totals = [wide.constant(IDENTITY[reducer])] * (len(cells) * results)
            with code.loop(k0, k1, 1, wide.type, totals) as k:
                v = [wide.load(group, code.add(n * lanes, k, width)) for n in range(vectors)]
                more = [wide.broadcast("%extras", code.add(k, n, "%d")) for n in range(extras)]
                for n, (row, vector) in enumerate(cells):
                    if vector == 0:
                        u = wide.broadcast(x_rows[row], code.add(0, k, "%feature_step"))
                    own = slice(n * results, (n + 1) * results)
                    totals[own] = wide.accumulate(
                        formula, reducer, totals[own], [u, v[vector], *more]
                    )
            corner = code.add(top, j)
            columns = code.least(code.add("%ny", j, -1), width)
            whole = code(f"icmp eq i64 {code.add(0, rows, columns)}, {height * width}")
            code.branch(whole, write_whole, write_edge)
        if passed_on:
            code.branch(code(f"icmp eq i64 {k1}, %d"), end_strip)
    return code.compile()


@cache_loops
def _pair_loop(formula: Formula, reducer: str, dtypes: tuple[np.dtype, ...], extras: int) -> Loop:
    code = Code(
        "ptr %x, ptr %y, ptr %i, ptr %j, i64 %n, i64 %d, i64 %spread, ptr %extras, ptr %out"
    )
    lanes, results = 2 * _group(FLOAT64)[1], len(formula.results)
    wide, single = Vectors(code, FLOAT64, lanes), Vectors(code, FLOAT64, 1)
    split = code(f"and i64 %spread, {-lanes}")

    last, together = code.add("%n", -1), max(1, PAIRS_TOGETHER // results)

    def rows_of(pair: str) -> list[str]:
        """Where both rows start. Pairs past the end repeat the last one."""
        pair = code.least(pair, last)
        numbers = [code(f"load i64, ptr {single.at(each, pair)}") for each in ("%i", "%j")]
        return [
            Vectors(code, dtype, 1).at(side, code.add(0, number, "%d"))
            for dtype, side, number in zip(dtypes, ("%x", "%y"), numbers)
        ]

    def over(kind: Vectors, start: object, stop: str, totals: list[str]) -> None:
        stored = [Vectors(code, dtype, kind.lanes) for dtype in dtypes]
        with code.loop(start, stop, kind.lanes, kind.type, totals) as k:
            more = [kind.load("%extras", code.add(k, n, "%d")) for n in range(extras)]
            for n, both in enumerate(rows):
                values = [kind.cast(each.load(row, k), each) for each, row in zip(stored, both)]
                own = slice(n * results, (n + 1) * results)
                totals[own] = kind.accumulate(formula, reducer, totals[own], values + more)

    def spread_across_vectors() -> list[str]:
        totals = [wide.constant(IDENTITY[reducer])] * (together * results)
        with code.loop(0, split, RUN, wide.type, totals) as start:
            run = [wide.constant(IDENTITY[reducer])] * len(totals)
            over(wide, start, code.least(code.add(start, RUN), split), run)
            totals[:] = [wide.reduce(reducer, *both) for both in zip(totals, run)]
        return [wide.across_lanes(reducer, total) for total in totals]

    with code.loop(0, "%n", together) as first:
        rows = [rows_of(code.add(first, n)) for n in range(together)]
        for n in range(together):
            for row in rows_of(code.add(first, n + PAIRS_AHEAD)):
                code.prefetch(row)
        totals = [single.constant(IDENTITY[reducer])] * (together * results)
        with code.loop(0, code.least(split, 1), 1, single.type, totals):  # Once, or not at all.
            totals[:] = spread_across_vectors()
        over(single, split, "%d", totals)
        for total, (n, result) in zip(totals, product(range(together), range(results))):
            single.store(
                total, "%out", code.add(code.least(code.add(first, n), last), result, "%n")
            )
    return code.compile()


def tile(
    formula: Formula, reducer: str, x: np.ndarray, y: Packed, *extras: np.ndarray
) -> np.ndarray:
    """Totals of shape (results, rows of x, rows of y), in the dtype that y was packed in."""
    return Reduction(formula, reducer, x, y, extras).totals()


class Reduction(NamedTuple):
    """A tile that is yet to be summed."""

    formula: Formula
    reducer: str
    x: np.ndarray
    y: Packed
    extras: tuple[np.ndarray, ...] = ()
    is_symmetric: bool = False
    """Whether the totals are, so that only their upper triangle has to be summed."""

    def totals(self) -> np.ndarray:
        formula, reducer, x, y, extras, is_symmetric = self
        if y.groups.shape[2] > 1:
            totals = self._run()
        else:
            totals = np.empty((len(formula.results), len(x), y.rows), y.groups.dtype)
            i, j = np.triu_indices(len(x), 0 if is_symmetric else -len(x), y.rows)
            totals[:, i, j] = pairs(formula, reducer, x, y.groups[:, :, 0], i, j, *extras)
        for plane in totals if is_symmetric else ():
            mirror(plane)
        return totals

    def finish(
        self, trusted: Trusted, finish: Finish, out: np.ndarray, *inputs: np.ndarray | np.floating
    ) -> tuple[np.ndarray, np.ndarray]:
        """``out[...] = finish(totals, *inputs)``. Returns the pairs that cannot be trusted."""
        assert out.shape == (len(self.x), self.y.rows) and len(self.formula.results) == 1
        if self.y.groups.shape[2] == 1:
            (totals,) = self.totals()
            evaluate(finish, out, totals, *inputs)
            return outside(totals, *trusted)
        assert trusted.ceiling.dtype == self.y.groups.dtype
        ending = Ending(trusted, finish, out, *inputs)
        self._run(ending.loop.address, *ending.arguments)
        i, j = ending.doubtful()
        if not self.is_symmetric:
            return i, j
        mirror(out)
        return np.r_[i[i <= j], j[i < j]], np.r_[j[i <= j], i[i < j]]

    def _run(self, ending: int = 0, *passed_on: int) -> np.ndarray:
        formula, reducer, x, y, extras, is_symmetric = self
        dtype, features = y.groups.dtype, y.groups.shape[1]
        x, table = np.require(x, dtype, "A"), _table(extras, dtype, features, x.shape[1])
        out = borrow((len(formula.results), len(x), y.rows), dtype)
        steps = [stride // dtype.itemsize for stride in x.strides]
        depth = -(-features // -(-features // DEPTH))
        loop = _tile_loop(
            formula, reducer, dtype, len(extras), len(passed_on), 2 if len(x) < 3 else 32
        )
        step = max(24, STEP_WORK // max(1, features * y.rows))
        for start in range(0, len(x), step):
            check_stop()
            loop(
                start, min(start + step, len(x)), x.ctypes.data, *steps,
                y.groups.ctypes.data, y.rows, is_symmetric, features, depth, table.ctypes.data,
                out.ctypes.data, len(x) * y.rows, ending, *passed_on,
            )  # fmt: skip
        return out


def pairs(
    formula: Formula, reducer: str, x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray,
    *extras: np.ndarray, in_order: bool = False,
) -> np.ndarray:  # fmt: skip
    """Totals of shape (results, pairs) for rows x[i] and y[j], in float64.

    With `in_order`, up to `DEPTH` features are added as `tile` adds them, and not across a vector.
    """
    x, y = (row_major(np.asarray(each, np.result_type(each, np.float32))) for each in (x, y))
    i, j = np.ascontiguousarray(i, np.int64), np.ascontiguousarray(j, np.int64)
    table = _table(extras, FLOAT64, x.shape[1], y.shape[1])
    out = np.empty((len(formula.results), len(i)))
    check_stop()
    _pair_loop(formula, reducer, (x.dtype, y.dtype), len(extras))(
        x.ctypes.data, y.ctypes.data, i.ctypes.data, j.ctypes.data, len(i),
        x.shape[1], 0 if in_order else x.shape[1], table.ctypes.data, out.ctypes.data,
    )  # fmt: skip
    return out


def _table(extras: tuple[np.ndarray, ...], dtype: np.dtype, *features: int) -> np.ndarray:
    # The compiled loops check no bounds.
    if len(sizes := {*features, *map(len, extras)}) > 1:
        raise ValueError(f"The numbers of features differ: {sorted(sizes)}. They must be equal.")
    return np.array(extras, dtype)


PRODUCT = trace(np.multiply, 2)


def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """``x @ y.T`` in float64 on one thread; BLAS would start a pool inside each of dask's."""
    return tile(PRODUCT, "add", x, pack(y, FLOAT64))[0]
