"""scipy's .npz and Matrix Market files as a sparse array in memory."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any
from zipfile import ZipFile

from fsspec import AbstractFileSystem
from scipy import sparse
from scipy.io import mmread

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import compression


def read_npz(fs: AbstractFileSystem, paths: list[str], options: ReadOptions) -> sparse.csr_array:
    def load(file: IO[bytes]) -> Any:
        if "format.npy" not in ZipFile(file).namelist():
            raise ValueError("it is not from scipy.sparse.save_npz. Save a dense array as .npy.")
        file.seek(0)
        return sparse.load_npz(file)

    return _stacked(fs, paths, load)


def read_mtx(fs: AbstractFileSystem, paths: list[str], options: ReadOptions) -> sparse.csr_array:
    # Given a stream that can seek, scipy aborts the process when the file is faulty.
    return _stacked(fs, paths, lambda file: mmread(SimpleNamespace(read=file.read), spmatrix=False))


def _stacked(
    fs: AbstractFileSystem, paths: list[str], load: Callable[[IO[bytes]], Any]
) -> sparse.csr_array:
    parts: list[sparse.csr_array] = []
    for path in paths:
        try:
            with fs.open(path, compression=compression(path)) as file:
                part = sparse.csr_array(load(file))
            part.check_format()  # scipy trusts the stored indices.
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has error types of its own.
            raise ValueError(f"{path}: {error}") from error
        if part.dtype.kind not in "biuf" or part.ndim != 2:
            raise ValueError(f"{path} holds {part.dtype} of shape {part.shape}, not real rows.")
        if parts and part.shape[1] != parts[0].shape[1]:
            raise ValueError(f"{paths[0]} and {path} differ in their number of columns.")
        parts.append(part)
    return sparse.vstack(parts, format="csr") if parts[1:] else parts[0]
