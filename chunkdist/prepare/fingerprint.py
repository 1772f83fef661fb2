"""What identifies a job: its values, labels and metric, however they are chunked or reached."""

import dis
import hashlib
import inspect
from collections.abc import Iterable
from functools import partial
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import tokenize
from pandas.util import hash_array, hash_pandas_object

from chunkdist.rows.labels import storable
from chunkdist.runtime.budget import spans

MODULUS = 2**64
DOWN, ACROSS = 0x9E3779B97F4A7C13, 0xC2B2AE3D27D4EB4B  # Odd, so that no power of them is zero.


def _powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64))


class Fingerprint(NamedTuple):
    """Sums of hashes, each weighted by its position, so that those of pieces add up."""

    values: int
    labels: int
    any_order: int
    """Of the values, in any order within each piece."""
    any_order_labelled: int
    """Of the values with their labels, in any order at all."""

    @classmethod
    def of(cls, values: np.ndarray, labels: pd.Index | None) -> "Fingerprint":
        rows, across = np.empty(len(values), np.uint64), _powers(ACROSS, values.shape[1])
        for span in spans(len(values), max(1, 2**16 // values.shape[1])):
            cells = values[span].astype(float, order="C") + 0.0
            cells[~np.isfinite(cells)] = np.nan
            # Zero hashes to zero, which would hide a row of zeros' position.
            rows[span] = (hash_array(cells.ravel()).reshape(cells.shape) + np.uint64(1)) @ across
        names = np.zeros_like(rows) if labels is None else hash_labels(labels)
        down = _powers(DOWN, len(rows))
        bags = (int(hash_array(each).sum()) for each in (rows, rows + names))
        return cls(int(rows @ down), int(names @ down), *bags)

    @classmethod
    def of_labels(cls, labels: pd.Index) -> "Fingerprint":
        """What labels add to the fingerprint of values that were read without them."""
        parts = spans(len(labels), 2**20)
        sums = [int(hash_labels(labels[s]) @ _powers(DOWN, s.stop - s.start)) for s in parts]
        return cls.total((cls(0, each, 0, 0), span.start, 0) for each, span in zip(sums, parts))

    @classmethod
    def total(cls, placed: Iterable[tuple["Fingerprint", int, int]]) -> "Fingerprint":
        """The fingerprint of pieces, each given with its first row and column."""
        sums = [0] * 4
        for own, row, column in placed:
            down = pow(DOWN, row, MODULUS)
            weights = (down * pow(ACROSS, column, MODULUS), down, down, 1)
            sums = [(total + each * by) % MODULUS for total, each, by in zip(sums, own, weights)]
        return cls(*sums)


def hash_labels(labels: pd.Index) -> np.ndarray:
    return hash_pandas_object(storable(labels, None), index=False).to_numpy()


def digest(value: Any) -> str:
    """A hash of settings, arrays and functions that is the same in every process."""
    return hashlib.sha256(repr(_plain(value, set())).encode()).hexdigest()


def _plain(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, str | bytes | bool | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(each, seen) for each in value]
    if isinstance(value, dict):
        return [[str(key), _plain(value[key], seen)] for key in sorted(value, key=str)]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(each, seen)) for each in value)
    if isinstance(value, pd.Index):
        return _plain(hash_labels(value), seen)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, partial):
        return _plain([value.func, value.args, value.keywords], seen)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _plain(value.co_consts, seen)]
    function = getattr(value, "py_func", value)
    if isinstance(function, ModuleType | np.ufunc):
        return function.__name__
    if not inspect.isfunction(function):
        return tokenize(value)
    if id(function) in seen or function.__module__.partition(".")[0] in (
        "chunkdist",
        "numpy",
        "scipy",
    ):
        return function.__qualname__
    # A user's function is what it does, not the file or notebook cell that it stands in.
    seen.add(id(function))
    names, scope = sorted(_names(function.__code__)), function.__globals__
    used = (
        [cell.cell_contents for cell in function.__closure__ or ()],
        [scope.get(n) for n in names],
    )
    return _plain([function.__code__, function.__defaults__, function.__kwdefaults__, used], seen)


def _names(code: CodeType) -> set[str]:
    """The globals that code reads, also from comprehensions and functions inside it."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))
