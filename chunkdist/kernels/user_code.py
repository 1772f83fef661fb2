"""What a user's function reads besides its arguments, and a copy of it that keeps those values."""

import copy
import dis
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

LIBRARIES = ("chunkdist", "numpy", "scipy", "sklearn", "pandas")


def is_from_a_library(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in LIBRARIES


def is_installed(value: FunctionType | type | ModuleType) -> bool:
    """Whether it is part of Python or of an installed package, and so holds no user's settings."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    is_known = name.partition(".")[0] in (*LIBRARIES, *sys.stdlib_module_names)
    return is_known or (name != "__main__" and "-packages" in path)


def names_read(code: CodeType, *operations: str) -> set[str]:
    """The names that these bytecode operations load, also in the functions inside `code`."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return own.union(*(names_read(each, *operations) for each in inner))


def frozen(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of a function or a value that later changes to the user's variables do not reach."""
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, partial):
        return partial(frozen(value.func, copies), *frozen(value.args), **frozen(value.keywords))
    if isinstance(value, FunctionType):
        return value if is_installed(value) else _frozen_function(value, copies)
    if isinstance(value, np.memmap):  # It may be larger than memory.
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # A module, a lock or a connection. Each has an error of its own.
        return value


def _frozen_function(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    variables = dict(function.__globals__)
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, variables, function.__name__, closure=cells)
    copies[id(function)] = twin  # Before its variables, since it may call itself.
    twin.__defaults__ = frozen(function.__defaults__)
    twin.__kwdefaults__ = frozen(function.__kwdefaults__)
    vars(twin).update(vars(function))
    for name in names_read(function.__code__, "LOAD_GLOBAL") & variables.keys():
        variables[name] = frozen(variables[name], copies)
    for cell, original in zip(cells, function.__closure__ or ()):
        cell.cell_contents = frozen(original.cell_contents, copies)
    return twin


def swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of two arguments with those in the other order. A compiled one stays so."""

    def turned(u: Any, v: Any) -> Any:
        return function(v, u)

    return numba.njit(nogil=True)(turned) if is_jitted(function) else turned
