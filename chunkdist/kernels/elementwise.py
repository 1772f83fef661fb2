"""Evaluate a NumPy expression over a tile in one pass, with no temporary arrays."""

import numpy as np

from chunkdist.kernels.formula import Term, trace
from chunkdist.kernels.vector import Code, Loop, Vectors, cache_loops, processor

Bounds = tuple[float, float] | None
Input = tuple[np.dtype, bool]  # Its type, and whether it varies along a row.


@cache_loops
def _loop(function: Term, bounds: Bounds, inputs: tuple[Input, ...], result: np.dtype) -> Loop:
    pointers = "".join(f", ptr %in{n}, i64 %step{n}" for n in range(len(inputs)))
    code = Code(f"i64 %rows, i64 %columns, ptr %out, i64 %step{pointers}")
    clipped = (lambda *values: np.clip(function(*values), *bounds)) if bounds else function
    formula, dtype = trace(clipped, len(inputs)), np.result_type(*(kind for kind, _ in inputs))
    most = processor().vector_bytes // dtype.itemsize
    split = code(f"and i64 %columns, {-most}")
    with code.loop(0, "%rows", 1) as i:
        for lanes, start, stop in ((most, "0", split), (1, split, "%columns")):
            work, written = Vectors(code, dtype, lanes), Vectors(code, result, lanes)
            with code.loop(start, stop, lanes) as j:
                values = []
                for n, (kind, varies) in enumerate(inputs):
                    stored, at = (
                        Vectors(code, kind, lanes),
                        code.add(j if varies else 0, i, f"%step{n}"),
                    )
                    read = stored.load if varies else stored.broadcast
                    values.append(work.cast(read(f"%in{n}", at), stored))
                value = work.number(work.evaluate(formula, values)[formula.results[0]])
                written.store(written.cast(value, work), "%out", code.add(j, i, "%step"))
    return code.compile()


def evaluate(
    function: Term, bounds: Bounds, out: np.ndarray, *inputs: np.ndarray | np.floating
) -> None:
    """``out[...] = np.clip(function(*inputs), *bounds)``. The function is compiled once."""
    out = np.atleast_2d(out)
    arrays = [
        np.array(each, np.result_type(each, np.float32), copy=None, order="C", ndmin=2)
        for each in inputs
    ]
    # The compiled loop checks no bounds.
    assert np.broadcast_shapes(out.shape, *(each.shape for each in arrays)) == out.shape
    assert out.shape[1] <= 1 or out.strides[1] == out.itemsize
    kinds = tuple((each.dtype, each.shape[1] > 1) for each in arrays)
    places = [n for each in arrays for n in (each.ctypes.data, each.shape[1] * (len(each) > 1))]
    step = out.strides[0] // out.itemsize
    _loop(function, bounds, kinds, out.dtype)(*out.shape, out.ctypes.data, step, *places)
