"""A hash of settings, arrays and a user's code that is the same in every process."""

import inspect
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from xxhash import xxh3_128_hexdigest

from chunkdist.kernels.user_code import is_from_a_library, is_installed, names_read
from chunkdist.space.fingerprint import label_words
from chunkdist.stats.moments import Moments


def digest(value: object) -> str:
    return _Walk({}, set(), {}).digest(value)


class _Walk(NamedTuple):
    """Where a walk through nested objects is."""

    around: dict[int, object]
    """The objects that contain this one."""
    attributes: set[str]
    """The attributes that the code around it reads. Of a module, only these count."""
    opened: dict[int, object]
    """The classes and instances so far. Each counts once, or a web of them would take for ever."""

    def digest(self, value: object) -> str:
        return xxh3_128_hexdigest(repr(self.plain(value)).encode())

    def plain(self, value: Any) -> object:
        """`value` in types whose `repr` says all about them."""
        if value is None or isinstance(value, str | bytes | bool | int | float | np.generic):
            return value
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.shape, value.dtype.str, xxh3_128_hexdigest(value.tobytes())]
        if isinstance(value, pd.Index):
            return self.plain(label_words(value))
        if id(value) in self.around:
            return "again"
        inner = self._replace(around=self.around | {id(value): value})
        if isinstance(function := getattr(value, "py_func", value), FunctionType):
            code = function.__code__
            inner = inner._replace(attributes=names_read(code, "LOAD_ATTR", "LOAD_METHOD"))
        contents = _contents(value, inner)
        if contents is None:
            return getattr(value, "__name__", type(value).__qualname__)
        return [*map(inner.plain, contents)]


def _contents(value: Any, walk: _Walk) -> list[Any] | None:
    """What an object consists of; None if its name says all that can be known."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        keys = {walk._replace(opened={}).digest(key): key for key in value}
        return [[name, value[keys[name]]] for name in sorted(keys)]
    if isinstance(value, set | frozenset):
        return sorted(walk._replace(opened={}).digest(each) for each in value)
    if isinstance(value, pd.Series | pd.DataFrame):
        return [value.axes, value.to_numpy()]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Moments):
        return [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, property | staticmethod | classmethod):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, ModuleType):
        return _members(value, vars(value), walk.attributes)
    if inspect.isroutine(value) or isinstance(value, partial) or hasattr(value, "py_func"):
        return _routine_contents(value)
    if id(value) in walk.opened or isinstance(value, np.ufunc):
        return None
    walk.opened[id(value)] = value
    return _class_contents(value) if isinstance(value, type) else _state(value)


def _members(holder: type | ModuleType, members: dict, names: set[str]) -> list[Any] | None:
    used = {name: members[name] for name in names & members.keys()}
    return [holder.__name__, used] if used and not is_installed(holder) else None


def _class_contents(kind: type) -> list[Any] | None:
    owners = [each for each in reversed(kind.__mro__) if not is_installed(each)]
    members = {name: each for owner in owners for name, each in vars(owner).items()}
    names = {name for name in members if not name.startswith(("__", "_abc_"))}
    return _members(kind, members, names | {"__call__"})


def _state(value: object) -> list[Any] | None:
    """What a pickle of it would hold."""
    try:
        parts = value.__reduce_ex__(2)
    except Exception:  # A lock, an open file or a connection. Each has an error of its own.
        return [type(value), vars(value)] if getattr(value, "__dict__", None) else None
    if isinstance(parts, str):  # It goes by its name.
        return None
    return [type(value), *(list(each) if isinstance(each, Iterator) else each for each in parts)]


def _routine_contents(value: Any) -> list[Any] | None:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    function = getattr(value, "py_func", value)  # Of a Numba function.
    if isinstance(function, FunctionType):
        return None if is_from_a_library(function) else _function_contents(function)
    if not isinstance(owner := getattr(value, "__self__", None), ModuleType | None):
        return [value.__name__, owner]  # Such as a dict's `get`.
    cached = getattr(value, "__wrapped__", None)
    return [cached] if isinstance(cached, FunctionType) and not is_installed(cached) else None


def _function_contents(function: FunctionType) -> list[Any]:
    """A user's function is what it does, not the file or notebook cell that it stands in."""
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(names_read(function.__code__, "LOAD_GLOBAL"))
    used = [function.__globals__.get(name) for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used]
