"""NumPy's files as chunked arrays."""

import math

import dask
import dask.array as da
import numpy as np
from fsspec import AbstractFileSystem

from chunkdist.cli.readers.files import Files, reading

BLOCK_BYTES = 32 * 2**20


def read_npy(files: Files) -> da.Array:
    """Blocks of rows that tasks fetch by byte range, so that URLs and clusters work alike."""
    blocks = []
    for fs, path in map(files.seekable, files.paths):
        with reading(path), fs.open(path) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
            offset = file.tell()
        if dtype.kind not in "biuf" or len(shape) != 2 or 0 in shape:
            raise ValueError(f"{path} holds {dtype} of shape {shape}, not rows of real numbers.")
        if fs.size(path) < offset + math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{path} is too short for its shape {shape}; it was cut off.")
        rows, width = shape
        step = max(1, BLOCK_BYTES // (width * dtype.itemsize))
        for start in range(0, rows, step):
            size = (min(step, rows - start), width)
            firsts = range(start, rows * width, rows) if fortran else [start * width]
            starts = [offset + first * dtype.itemsize for first in firsts]
            block = dask.delayed(_npy_block)(fs, path, np.array(starts), size, dtype, fortran)
            blocks.append(da.from_delayed(block, size, dtype.newbyteorder("=")))
    return da.concatenate(blocks)


def _npy_block(
    fs: AbstractFileSystem,
    path: str,
    starts: np.ndarray,
    shape: tuple[int, int],
    dtype: np.dtype,
    fortran: bool,
) -> np.ndarray:
    ends = starts + math.prod(shape) * dtype.itemsize // len(starts)
    runs = fs.cat_ranges([path] * len(starts), starts.tolist(), ends.tolist(), on_error="raise")
    block = np.frombuffer(b"".join(runs), dtype).reshape(shape, order="F" if fortran else "C")
    return block.astype(dtype.newbyteorder("="), order="C")
