"""Evaluate a NumPy expression over a tile in one pass, with no temporary arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkdist.loops.formula import Operand, Term, trace
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor

Bounds = tuple[float, float] | None
Span = tuple[object, object]  # A start and a stop, in compiled code.


@dataclass(frozen=True)
class Finish:
    """A function whose results are clipped to `bounds`. Equal ones share their machine code."""

    function: Term
    bounds: Bounds = None

    def __call__(self, *values: Operand) -> Operand:
        value = self.function(*values)
        return np.clip(value, *self.bounds) if self.bounds else value


class Signature(NamedTuple):
    """The types of `Operands`, which their machine code depends on."""

    result: np.dtype
    inputs: tuple[tuple[np.dtype, bool], ...]
    """Each one's type, and whether it varies along a row."""

    @property
    def parameters(self) -> str:
        inputs = "".join(f", ptr %in{n}, i64 %step{n}" for n in range(len(self.inputs)))
        return f"ptr %result, i64 %step{inputs}"

    def cells(
        self, code: Code, rows: Span, columns: Span
    ) -> Iterator[tuple[Vectors, str, str, list[str]]]:
        """Loop over a rectangle, with the place and the inputs' values there.

        The caller writes the body twice: for whole vectors, and for the rest of each row.
        """
        dtype = np.result_type(*(kind for kind, _ in self.inputs))
        lanes, (first, stop) = processor().vector_bytes // dtype.itemsize, columns
        split = code.add(first, code(f"and i64 {code.add(stop, first, -1)}, {-lanes}"))
        varying = [n for n, (_, varies) in enumerate(self.inputs) if varies]
        with code.loop(rows[0], rows[1], 1) as i:
            for width, span in ((lanes, (first, split)), (1, (split, stop))):
                work = Vectors(code, dtype, width)
                values = [
                    "" if n in varying else self._read(work, n, i) for n in range(len(self.inputs))
                ]
                with code.loop(span[0], span[1], width) as j:
                    for n in varying:
                        values[n] = self._read(work, n, i, j)
                    yield work, i, j, values

    def _read(self, work: Vectors, n: int, i: str, j: str | None = None) -> str:
        stored = Vectors(work.code, self.inputs[n][0], work.lanes)
        read = stored.load if j else stored.broadcast
        return work.cast(read(f"%in{n}", work.code.add(j or 0, i, f"%step{n}")), stored)

    def write(self, work: Vectors, i: str, j: str, value: str) -> None:
        written = Vectors(work.code, self.result, work.lanes)
        at = work.code.add(j, i, "%step")
        written.store(written.cast(work.number(value), work), "%result", at)


class Operands:
    """A tile to write, and arrays that broadcast to it."""

    def __init__(self, out: np.ndarray, inputs: Sequence[np.ndarray | np.floating]) -> None:
        self.out = out = np.atleast_2d(out)
        self.inputs = [
            np.array(each, np.result_type(each, np.float32), copy=None, order="C", ndmin=2)
            for each in inputs
        ]
        # The compiled loops check no bounds.
        assert np.broadcast(out, *self.inputs).shape == out.shape
        assert out.shape[1] <= 1 or out.strides[1] == out.itemsize
        kinds = tuple((each.dtype, each.shape[1] > 1) for each in self.inputs)
        self.signature = Signature(out.dtype, kinds)

    def arguments(self) -> list[int]:
        """The values for `Signature.parameters`."""
        places = [self.out.ctypes.data, self.out.strides[0] // self.out.itemsize]
        for each in self.inputs:
            places += each.ctypes.data, each.shape[1] if len(each) > 1 else 0
        return places


@cache_loops
def _loop(finish: Finish, signature: Signature) -> Loop:
    code = Code(f"i64 %rows, i64 %columns, {signature.parameters}")
    formula = trace(finish, len(signature.inputs))
    for work, i, j, values in signature.cells(code, (0, "%rows"), (0, "%columns")):
        signature.write(work, i, j, work.evaluate(formula, values)[formula.results[0]])
    return code.compile()


def evaluate(finish: Finish, out: np.ndarray, *inputs: np.ndarray | np.floating) -> None:
    """``out[...] = finish(*inputs)``."""
    operands = Operands(out, inputs)
    _loop(finish, operands.signature)(*operands.out.shape, *operands.arguments())
