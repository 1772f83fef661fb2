"""Numba's options, in one place."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F, fastmath: frozenset[str] = frozenset()) -> F:
    """Compile on first use, without the GIL, and cache on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=set(fastmath))(function)
    try:  # noqa: SIM105
        compiled.enable_caching()
    except RuntimeError:
        pass  # No folder is writable: compile in each process.
    return cast(F, compiled)


def jit_sums(function: F) -> F:
    """Like `jit`, and free to add in any order. Full fastmath would drop tests for NaN."""
    return jit(function, frozenset({"reassoc", "nsz"}))
