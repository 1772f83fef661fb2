"""Vectors of `LANES` floats for Numba's loops, whose own are too slow to start for short rows.

They have ``+``, ``-`` and ``*``, with another vector or a number on the right. Nothing here checks
bounds, so arrays need room for a whole last vector.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from chunkdist.loops.jit import intrinsic

LANES = 16


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        super().__init__(f"Lanes({dtype})")
        self.dtype = dtype


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(first, context.get_value_type(Lanes(kind.dtype)).as_pointer())


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    if kind == wanted:
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    number = context.cast(builder, value, kind, wanted.dtype)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """The cells of a contiguous array from `at` on, counting as if it were flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return Lanes(array.dtype)(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, own: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), generate


@intrinsic
def filled(typing: Any, like: Any, number: Any) -> Any:
    """A vector of an array's type, with one number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, values[1], number, signature.return_type)

    return Lanes(like.dtype)(like, number), generate


def _of_two(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        own, other = signature.args
        return emit(builder, values[0], _as_lanes(context, builder, values[1], other, own))

    return generate


def _pick_if(comparison: str) -> Callable[..., Any]:
    return _of_two(lambda code, a, b: code.select(code.fcmp_ordered(comparison, a, b), a, b))


@intrinsic
def least(typing: Any, own: Any, other: Any) -> Any:
    """The lesser in each lane; `other` where either is NaN."""
    return own(own, other), _pick_if("<")


@intrinsic
def greatest(typing: Any, own: Any, other: Any) -> Any:
    """The greater in each lane; `other` where either is NaN."""
    return own(own, other), _pick_if(">")


@intrinsic
def at_most(typing: Any, own: Any, other: Any) -> Any:
    """A bit for each lane, which is set if it is no greater than `other`."""

    def emit(code: Any, a: Any, b: Any) -> Any:
        bits = code.bitcast(code.fcmp_ordered("<=", a, b), ir.IntType(LANES))
        return code.zext(bits, ir.IntType(64))

    return types.uint64(own, other), _of_two(emit)


def _extreme(comparison: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (own,), shift, places = values, LANES, ir.VectorType(ir.IntType(32), LANES)
        while shift := shift // 2:
            other = builder.shuffle_vector(own, own, places([n ^ shift for n in range(LANES)]))
            own = builder.select(builder.fcmp_ordered(comparison, own, other), own, other)
        return builder.extract_element(own, ir.IntType(32)(0))

    return generate


@intrinsic
def least_lane(typing: Any, own: Any) -> Any:
    return own.dtype(own), _extreme("<")


@intrinsic
def greatest_lane(typing: Any, own: Any) -> Any:
    return own.dtype(own), _extreme(">")


def _give_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda own, other: own if isinstance(own, Lanes) else None)
    for other in (Lanes, types.Number):
        lower_builtin(function, Lanes, other)(_of_two(emit))


_give_operator(operator.add, ir.IRBuilder.fadd)
_give_operator(operator.sub, ir.IRBuilder.fsub)
_give_operator(operator.mul, ir.IRBuilder.fmul)
