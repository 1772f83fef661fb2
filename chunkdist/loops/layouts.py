"""Copy rows from any layout in memory into those that the loops read."""

import numpy as np

from chunkdist.loops.jit import jit, unsigned
from chunkdist.loops.numerics import borrow
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor

SIDE = 4  # Of a square that is transposed in registers; twice that if they are wide.
STRETCH = 128  # Columns that all rows go through before the next, so that they stay in cache.
FEW_CELLS = 2**15  # NumPy copies these in less time than a new process takes to compile a loop.


def _transposed(work: Vectors, rows: list[str]) -> list[str]:
    """A square of vectors, transposed by swapping ever smaller blocks across its diagonal."""
    rows, side, size = rows.copy(), len(rows), len(rows)
    while size := size // 2:
        for upper in (n for n in range(side) if not n & size):
            both = f"{work.type} {rows[upper]}, {work.type} {rows[upper + size]}"
            for shift in (0, size):
                picks = (n + shift + (side - size if n & size else 0) for n in range(side))
                mask = ", ".join(f"i32 {pick}" for pick in picks)
                rows[upper + shift] = work.code(f"shufflevector {both}, <{side} x i32> <{mask}>")
    return rows


@cache_loops
def _transposing_loop(source_type: np.dtype, target_type: np.dtype, side: int) -> Loop:
    code = Code(
        "i64 %count, i64 %rows, i64 %columns, ptr %source, i64 %source_plane, i64 %source_step, "
        "ptr %target, i64 %target_plane, i64 %target_step"
    )
    source, target = Vectors(code, source_type, side), Vectors(code, target_type, side)
    last_top, last_left = code.add("%rows", -side), code.add("%columns", -side)
    with (
        code.loop(0, "%count", 1) as plane,
        code.loop(0, "%columns", STRETCH) as start,
        code.loop(0, "%rows", side) as row,
    ):
        top = code.least(row, last_top)  # The last squares overlap those before them.
        origin = code.add(code.add(0, plane, "%source_plane"), top, "%source_step")
        corner = code.add(top, plane, "%target_plane")
        with code.loop(start, code.least(code.add(start, STRETCH), "%columns"), side) as column:
            left = code.least(column, last_left)
            places = [code.add(code.add(origin, left), n, "%source_step") for n in range(side)]
            square = [target.cast(source.load("%source", at), source) for at in places]
            for n, vector in enumerate(_transposed(target, square)):
                target.store(vector, "%target", code.add(corner, code.add(left, n), "%target_step"))
    return code.compile()


def transposing_loop(source: np.dtype, target: np.dtype, rows: int, columns: int) -> Loop:
    """The loop for matrices of at least this shape, which has to be at least `SIDE` each way."""
    is_wide = processor().vector_bytes == 64 and min(rows, columns) >= 2 * SIDE
    return _transposing_loop(source, target, SIDE * (1 + is_wide))


def transpose_into(out: np.ndarray, values: np.ndarray) -> None:
    """Transpose a matrix of floats, or each in a stack. Between equal types, every bit is kept."""
    out, values = (each if each.ndim == 3 else each[None] for each in (out, values))
    is_plain = all(
        each.strides[2] == each.itemsize and each.flags.aligned for each in (out, values)
    )
    if values.shape[1] < SIDE:  # NumPy would loop over so few in its innermost loop.
        for row in range(values.shape[1]):
            out[:, :, row] = values[:, row]
        return
    if values.shape[2] < SIDE:
        for column in range(values.shape[2]):
            out[:, column] = values[:, :, column]
        return
    if not is_plain or values.size < FEW_CELLS:
        out[...] = values.transpose(0, 2, 1)
        return
    assert out.shape == values.transpose(0, 2, 1).shape  # The loop checks no bounds.
    source, target = (
        (each.ctypes.data, each.strides[0] // each.itemsize, each.strides[1] // each.itemsize)
        for each in (values, out)
    )
    transposing_loop(values.dtype, out.dtype, *values.shape[1:])(*values.shape, *source, *target)


def copy_into(out: np.ndarray, values: np.ndarray) -> None:
    """``out[...] = values``, also quickly if those lie column by column, as a DataFrame's do."""
    if values.strides[1] == values.itemsize or values.size < FEW_CELLS:
        out[...] = values
    else:
        transpose_into(out, values.T)


def row_major(values: np.ndarray) -> np.ndarray:
    """The values with each row right after the last."""
    if values.flags.c_contiguous:
        return values
    copy_into(out := borrow(values.shape, values.dtype), values)
    return out


def in_groups(rows: np.ndarray, width: int, dtype: np.dtype) -> np.ndarray:
    """The rows in shape (groups, features, width), aligned, and with zeros after the last."""
    (whole, rest), features = divmod(len(rows), width), rows.shape[1]
    groups = borrow((whole + bool(rest), features, width), dtype)
    transpose_into(groups[:whole], rows[: whole * width].reshape(whole, width, features))
    if rest:
        groups[whole] = 0
        transpose_into(groups[whole, :, :rest], rows[whole * width :])
    return groups


def mirror(values: np.ndarray) -> None:
    """Copy the upper triangle of a square into the lower."""
    if (half := len(values) // 2) ** 2 < FEW_CELLS // 2:
        _mirror_few(values)
        return
    transpose_into(values[half:, :half], values[:half, half:])
    mirror(values[:half, :half])
    mirror(values[half:, half:])


@jit
def _mirror_few(values: np.ndarray) -> None:
    for left in range(0, len(values), 16):  # So many lines of cache serve the next rows too.
        for i in range(left, len(values)):
            for j in range(left, min(left + 16, i)):
                values[i, j] = values[j, i]


@jit
def condense(block: np.ndarray, top: int, left: int, rows: int, out: np.ndarray) -> None:
    """Copy a block's pairs i < j to their places among those of all rows, in scipy's order."""
    for i in range(top, top + len(block)):
        shift = i * (2 * rows - i - 3) // 2 + left - 1
        for j in range(max(i + 1 - left, 0), block.shape[1]):
            out[unsigned(shift + j)] = block[i - top, unsigned(j)]
