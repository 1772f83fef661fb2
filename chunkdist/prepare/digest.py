"""A hash of settings, arrays and a user's code that is the same in every process."""

import dis
import inspect
from dataclasses import fields
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_128_hexdigest

from chunkdist.prepare.fingerprint import label_words
from chunkdist.stats.moments import Moments

LIBRARIES = ("chunkdist", "numpy", "scipy", "sklearn", "pandas")


def digest(value: object) -> str:
    return xxh3_128_hexdigest(repr(_plain(value, set())).encode())


def _plain(value: Any, seen: set[int]) -> object:
    """In types whose `repr` says all about them."""
    if value is None or isinstance(value, str | bytes | bool | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value.shape, value.dtype.str, xxh3_128_hexdigest(value.tobytes())]
    if isinstance(value, pd.Index):
        return _plain(label_words(value), seen)
    if id(value) in seen:
        return "again"
    contents = _contents(value)
    if contents is None:
        return getattr(value, "__name__", type(value).__qualname__)
    return [_plain(each, seen | {id(value)}) for each in contents]


def _contents(value: Any) -> list[Any] | None:
    """None for an object whose insides may differ between two runs of one script."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [[digest(key), value[key]] for key in sorted(value, key=digest)]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, pd.Series | pd.DataFrame):
        return [value.axes, value.to_numpy()]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Moments):
        return [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    return (
        _callable_contents(value)
        if callable(value) and not isinstance(value, type | ModuleType)
        else None
    )


def _callable_contents(value: Any) -> list[Any] | None:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    function = getattr(value, "py_func", value)  # Of a Numba function.
    if isinstance(function, FunctionType):
        return None if _is_from_a_library(function) else _function_contents(function)
    call = inspect.getattr_static(type(value), "__call__", None)
    if isinstance(call, FunctionType) and not _is_from_a_library(call):
        return [call, getattr(value, "__dict__", None)]
    return None


def _is_from_a_library(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in LIBRARIES


def _function_contents(function: FunctionType) -> list[Any]:
    """A user's function is what it does, not the file or notebook cell that it stands in."""
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    used = [function.__globals__.get(name) for name in sorted(_globals_of(function.__code__))]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used]


def _globals_of(code: CodeType) -> set[str]:
    """Those that code reads, also from comprehensions and functions inside it."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_globals_of(each) for each in code.co_consts if isinstance(each, CodeType)))
