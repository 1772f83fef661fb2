"""Numba's options, in one place."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from chunkdist.loops.disk_cache import DiskCache

F = TypeVar("F", bound=Callable[..., Any])
unsigned: Any = numba.uint64
"""The type for indexes in a hot loop. Testing their sign would keep it from using vectors."""
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: F, fastmath: frozenset[str] = frozenset()) -> F:
    """Compile on first use, without the GIL, and cache on disk."""
    compiled = numba.njit(**OPTIONS, nogil=True, fastmath=set(fastmath))(function)
    compiled._cache = DiskCache(function)
    compiled.typeof_pyval = lambda value: _as_writable(numba.typeof(value))
    return cast(F, compiled)


def _as_writable(kind: Any) -> types.Type:
    """The type as writable, so that read-only arrays need no compiled code of their own."""
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseTuple):
        named = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([*map(_as_writable, cast(Any, kind).types)], named)
    return kind


def jit_sums(function: F) -> F:
    """Like `jit`, and free to add in any order. Full fastmath would drop tests for NaN."""
    return jit(function, frozenset({"reassoc", "nsz"}))


def jit_helper(function: F, is_inlined: bool = False) -> F:
    """Compile a helper for a hot loop. It cannot allocate, and so counts no references.

    Python cannot call it: the code for that would take longer to compile than the helper does.
    """
    options: dict[str, Any] = {"forceinline": is_inlined, "_nrt": False, "no_cpython_wrapper": True}
    return cast(F, numba.njit(**OPTIONS, **options)(function))


def jit_inline(function: F) -> F:
    """Like `jit_helper`, for one that is short, or takes so many arrays that calls would cost."""
    return jit_helper(function, is_inlined=True)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's own, with a type that lets the result be called as the function that it defines."""
    return extending.intrinsic(definition)


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    """In compiled code, how many bits are set."""
    return numba.int64(numba.uint64), lambda context, builder, _, words: builder.ctpop(words[0])


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """In compiled code, the number of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 1))

    return numba.int64(numba.uint64), generate


@intrinsic
def prefetch(typing: Any, array: Any, row: Any) -> Any:
    """In compiled code, start loading a row of an array into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        own, number = context.make_array(array)(context, builder, values[0]), ir.IntType(32)
        offset = builder.mul(values[1], builder.extract_value(own.strides, 0))
        address = builder.gep(builder.bitcast(own.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        load = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(load, [address, number(0), number(3), number(1)])

    return numba.void(array, numba.int64), generate


@intrinsic
def call_loop(typing: Any, address: Any, arguments: Any) -> Any:
    """In compiled code, call the `Loop` at an address with a tuple of integers and addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = [builder.extract_value(values[1], n) for n in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(words))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return numba.void(address, arguments), generate
