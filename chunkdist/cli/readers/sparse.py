"""scipy's .npz and Matrix Market files as a sparse array in memory."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any
from zipfile import ZipFile

from scipy import sparse
from scipy.io import mmread

from chunkdist.cli.readers.files import Files, reading
from chunkdist.cli.readers.paths import compression


def read_npz(files: Files) -> sparse.csr_array:
    def load(file: IO[bytes]) -> Any:
        if "format.npy" not in ZipFile(file).namelist():
            raise ValueError("it is not from scipy.sparse.save_npz. Save a dense array as .npy.")
        file.seek(0)
        stored = sparse.load_npz(file)
        if hasattr(stored, "check_format"):  # scipy trusts the stored indices, also to convert.
            stored.check_format()
        return stored

    return _stacked(files, load)


def read_mtx(files: Files) -> sparse.csr_array:
    # Given a stream that can seek, scipy aborts the process when the file is faulty.
    return _stacked(files, lambda file: mmread(SimpleNamespace(read=file.read), spmatrix=False))


def _stacked(files: Files, load: Callable[[IO[bytes]], Any]) -> sparse.csr_array:
    parts: list[sparse.csr_array] = []
    for path in files.paths:
        fs, source = files.seekable(path)
        with reading(path), fs.open(source, compression=compression(path)) as file:
            part = sparse.csr_array(load(file))
        if part.dtype.kind not in "biuf" or part.ndim != 2:
            raise ValueError(f"{path} holds {part.dtype} of shape {part.shape}, not real rows.")
        if parts and part.shape[1] != parts[0].shape[1]:
            raise ValueError(f"{files.paths[0]} and {path} differ in their number of columns.")
        parts.append(part)
    return sparse.vstack(parts, format="csr") if parts[1:] else parts[0]
