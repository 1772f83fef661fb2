"""Check a tile's totals and turn them into values, a strip at a time as they are summed.

Each strip is then still in cache, which a whole tile's totals would not be.
"""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.elementwise import Finish, Operands, Signature
from chunkdist.loops.formula import Operand, trace
from chunkdist.loops.numerics import borrow
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops

STRIP = "ptr %totals, i64 %top, i64 %bottom, i64 %left, i64 %right, i64 %columns"
"""What the summing loop passes. `%totals` is where the first column of row `%top` would be."""


class Trusted(NamedTuple):
    """The range in which a total is sound: from its two rows' floors, added, to the ceiling.

    A floor of NaN exempts its row.
    """

    x_floor: np.ndarray
    y_floor: np.ndarray
    ceiling: np.floating


class Ending:
    """A step that writes ``finish(totals, *inputs)``, and lists the pairs that are not trusted."""

    def __init__(
        self, trusted: Trusted, finish: Finish, out: np.ndarray, *inputs: np.ndarray | np.floating
    ) -> None:
        self._operands = Operands(out, [trusted.x_floor[:, None], *trusted[1:], *inputs])
        self._listed = borrow((1 + out.size,), np.dtype(np.int64))
        self._listed[0] = 0
        self.loop = _loop(finish, trusted.ceiling.dtype, self._operands.signature)
        self.arguments = [self._listed.ctypes.data, *self._operands.arguments()]
        """The arguments of `loop`, after those of `STRIP`."""

    def doubtful(self) -> tuple[np.ndarray, np.ndarray]:
        pairs = self._listed[1 : 1 + self._listed[0]]
        return pairs >> 32, pairs & (2**32 - 1)


@cache_loops
def _loop(finish: Finish, dtype: np.dtype, signature: Signature) -> Loop:
    def checked(
        total: Operand, x_floor: Operand, y_floor: Operand, ceiling: Operand, *inputs: Operand
    ) -> tuple[Operand, Operand]:
        floor = x_floor + y_floor
        is_doubtful = (floor == floor) & ~((floor < total) & (total < ceiling))
        return finish(total, *inputs), is_doubtful

    code = Code(f"{STRIP}, ptr %listed, {signature.parameters}")
    formula = trace(checked, 1 + len(signature.inputs))
    for work, i, j, values in signature.cells(code, ("%top", "%bottom"), ("%left", "%right")):
        stored, row = Vectors(code, dtype, work.lanes), code.add(i, "%top", -1)
        total = work.cast(stored.load("%totals", code.add(j, row, "%columns")), stored)
        steps = work.evaluate(formula, [total, *values])
        value, is_doubtful = (steps[n] for n in formula.results)
        signature.write(work, i, j, value)
        _list_pairs(work, is_doubtful, code.add(j, i, 2**32))
    return code.compile()


def _list_pairs(work: Vectors, flags: str, first_pair: str) -> None:
    """Append pairs to `%listed`, which holds a count and then each as row * 2**32 + column."""
    code = work.code
    bits = code(f"bitcast {work.flags} {flags} to i{work.lanes}")
    bits = code(f"zext i{work.lanes} {bits} to i64")

    def append() -> None:
        count = code("load i64, ptr %listed")
        for lane in range(work.lanes):  # The next lane overwrites one whose flag is not set.
            slot = code(f"getelementptr i64, ptr %listed, i64 {code.add(count, 1)}")
            code.lines.append(f"store i64 {code.add(first_pair, lane)}, ptr {slot}")
            count = code.add(count, code(f"and i64 {code(f'lshr i64 {bits}, {lane}')}, 1"))
        code.lines.append(f"store i64 {count}, ptr %listed")

    code.branch(code(f"icmp ne i64 {bits}, 0"), append)
