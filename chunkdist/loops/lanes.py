"""Vectors of `LANES` floats for Numba's loops, whose own are too slow to start for short rows.

They have ``+``, ``-`` and ``*``, with another vector or a number on the right. Nothing here checks
bounds, so arrays need room for a whole last vector.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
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
def gather(typing: Any, array: Any, rows: Any, column: Any) -> Any:
    """A column's values in the first `LANES` of these rows, as float64. The array is contiguous."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = context.make_array(array)(context, builder, values[0])
        numbers = context.make_array(rows)(context, builder, values[1]).data
        first, width = builder.gep(table.data, [values[2]]), builder.extract_value(table.shape, 1)
        found = ir.Constant(context.get_value_type(Lanes(array.dtype)), ir.Undefined)
        for lane in map(ir.IntType(32), range(LANES)):
            start = builder.mul(builder.load(builder.gep(numbers, [lane])), width)
            found = builder.insert_element(found, builder.load(builder.gep(first, [start])), lane)
        return builder.fpext(found, context.get_value_type(signature.return_type))

    return Lanes(types.float64)(array, rows, types.int64), generate


@intrinsic
def as_single(typing: Any, own: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fptrunc(values[0], context.get_value_type(signature.return_type))

    return Lanes(types.float32)(own), generate


@intrinsic
def filled(typing: Any, like: Any, number: Any) -> Any:
    """A vector of an array's or a vector's type, with one number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, values[1], number, signature.return_type)

    return Lanes(like.dtype)(like, number), generate


def _of_two(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        own, other = signature.args
        return emit(builder, values[0], _as_lanes(context, builder, values[1], other, own))

    return generate


def _pick_if(comparison: str) -> Callable[..., Any]:
    return lambda code, a, b: code.select(code.fcmp_ordered(comparison, a, b), a, b)


@intrinsic
def least(typing: Any, own: Any, other: Any) -> Any:
    """The lesser in each lane; `other` where either is NaN."""
    return own(own, other), _of_two(_pick_if("<"))


@intrinsic
def greatest(typing: Any, own: Any, other: Any) -> Any:
    """The greater in each lane; `other` where either is NaN."""
    return own(own, other), _of_two(_pick_if(">"))


@intrinsic
def at_most(typing: Any, own: Any, other: Any) -> Any:
    """A bit for each lane, which is set if it is no greater than `other`."""

    def emit(code: Any, a: Any, b: Any) -> Any:
        bits = code.bitcast(code.fcmp_ordered("<=", a, b), ir.IntType(LANES))
        return code.zext(bits, ir.IntType(64))

    return types.uint64(own, other), _of_two(emit)


def _function(name: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, bits = values[0].type, signature.return_type.dtype.bitwidth
        shape = ir.FunctionType(kind, [kind] * len(values))
        function = get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f{bits}")
        return builder.call(function, values)

    return generate


@intrinsic
def multiply_add(typing: Any, own: Any, factor: Any, more: Any) -> Any:
    return own(own, own, own), _function("fmuladd")


@intrinsic
def magnitude(typing: Any, own: Any) -> Any:
    return own(own), _function("fabs")


@intrinsic
def nearest_whole(typing: Any, own: Any) -> Any:
    return own(own), _function("rint")


@intrinsic
def square_root(typing: Any, own: Any) -> Any:
    return own(own), _function("sqrt")


@intrinsic
def tagged(typing: Any, own: Any, mask: Any, tag: Any) -> Any:
    """A vector of float32 with a whole number in place of the bits that `mask` has."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = Lanes(types.int32)
        mask, tag = (_as_lanes(context, builder, each, types.int64, words) for each in values[1:])
        kept = builder.and_(builder.bitcast(values[0], mask.type), builder.not_(mask))
        return builder.bitcast(builder.or_(kept, tag), values[0].type)

    return own(own, types.int64, types.int64), generate


@intrinsic
def lesser_and_greater(typing: Any, own: Any, other: Any) -> Any:
    """For floats with no sign. They order as their bits do, which processors compare faster."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(ir.IntType(own.dtype.bitwidth), LANES)
        a, b = (builder.bitcast(each, words) for each in values)
        picks = (builder.select(builder.icmp_signed(test, a, b), a, b) for test in "<>")
        both = [builder.bitcast(each, values[0].type) for each in picks]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(own, 2)(own, own), generate


def _swapped(builder: Any, own: Any, distance: int) -> Any:
    places = ir.VectorType(ir.IntType(32), LANES)([n ^ distance for n in range(LANES)])
    return builder.shuffle_vector(own, own, places)


@intrinsic
def swapped(typing: Any, own: Any, distance: Any) -> Any:
    """The vector with lane n in place of n ^ `distance`, which is a constant."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    return own(own, distance), lambda _, code, __, values: _swapped(
        code, values[0], distance.literal_value
    )


@intrinsic
def lane_of(typing: Any, own: Any, lane: Any) -> Any:
    return own.dtype(own, types.int64), lambda _, code, __, values: code.extract_element(*values)


def _across_lanes(combine: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (own,), distance = values, LANES
        while distance := distance // 2:
            own = combine(builder, own, _swapped(builder, own, distance))
        return builder.extract_element(own, ir.IntType(32)(0))

    return generate


@intrinsic
def least_lane(typing: Any, own: Any) -> Any:
    return own.dtype(own), _across_lanes(_pick_if("<"))


@intrinsic
def greatest_lane(typing: Any, own: Any) -> Any:
    return own.dtype(own), _across_lanes(_pick_if(">"))


@intrinsic
def sum_of_lanes(typing: Any, own: Any) -> Any:
    return own.dtype(own), _across_lanes(ir.IRBuilder.fadd)


def _give_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda own, other: own if isinstance(own, Lanes) else None)
    for other in (Lanes, types.Number):
        lower_builtin(function, Lanes, other)(_of_two(emit))


_give_operator(operator.add, ir.IRBuilder.fadd)
_give_operator(operator.sub, ir.IRBuilder.fsub)
_give_operator(operator.mul, ir.IRBuilder.fmul)
