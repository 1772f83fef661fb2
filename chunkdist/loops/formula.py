"""Record what a NumPy expression does, so that it can be compiled into a loop.

A term such as ``lambda u, v: np.abs(u - v)`` is called once with `Symbol` arguments. The record,
a `Formula`, is plain data: it keys the compiled code and identifies a user's metric.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkdist.loops.vector import COMPARISONS, LOGIC, PRIMITIVES

Step = tuple[Any, ...]
Operand = Any
"""A `Symbol` while a term is traced, and otherwise an array or a number."""
Term = Callable[..., Operand]

ON_TRUTH_VALUES = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "invert": "~"}
GIVE_TRUTH_VALUES = {*COMPARISONS, *LOGIC, "invert", "logical_not"}


class Formula(NamedTuple):
    """Steps ``(operation, *earlier steps)``, and which of them are the results."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def __call__(self, *arguments: Operand) -> tuple[Operand, ...]:
        """Play the record back, inside another term that is being traced."""
        steps, values = arguments[0].steps, list["Symbol"]()
        for operation, *inputs in self.steps:
            if operation == "argument":
                values.append(arguments[inputs[0]])
            else:
                earlier = inputs if operation == "constant" else [values[n].index for n in inputs]
                values.append(Symbol(steps, (operation, *earlier)))
        return tuple(values[n] for n in self.results)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A stand-in for one feature's value, which notes each operation on it."""

    def __init__(self, steps: dict[Step, int], step: Step) -> None:
        self.steps = steps
        self.index = steps.setdefault(step, len(steps))
        self.is_truth_value = step[0] in GIVE_TRUTH_VALUES

    def symbol(self, value: Any) -> "Symbol":
        if isinstance(value, Symbol):
            return value
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(_unsupported(f"a {type(value).__name__}"))
        constant = Symbol(self.steps, ("constant", float(value).hex()))
        return constant != 0 if np.asarray(value).dtype == bool else constant

    def apply(self, operation: str, *arguments: Any) -> Any:
        if operation in DERIVED:
            return DERIVED[operation](*arguments)
        if operation not in PRIMITIVES:
            raise TypeError(_unsupported(f"np.{operation}"))
        operands = [self.symbol(each) for each in arguments]
        truths = [each.is_truth_value for each in operands]
        if operation in ON_TRUTH_VALUES and not all(truths):
            raise TypeError(
                f"A term can use {ON_TRUTH_VALUES[operation]} only on comparisons, as in "
                "(u > 0) ^ (v > 0): features are real numbers, which have no bits. For packed "
                "bits, pass np.unpackbits(data, axis=1) and use the metric 'hamming'."
            )
        result = Symbol(self.steps, (operation, *(each.index for each in operands)))
        # As in NumPy, these keep truth values as truth values.
        keeps_type = operation in ("add", "multiply", "absolute", "where")
        return result != 0 if keeps_type and all(truths[operation == "where" :]) else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TypeError(_unsupported(f"np.{ufunc.__name__} with a reduction or in place"))
        return self.apply(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self.apply(function.__name__, *arguments, *options.values())

    def __bool__(self) -> bool:
        raise TypeError(_unsupported("if, and, or, max or min (use np.where, &, |, np.maximum)"))

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("_") else TypeError)(_unsupported(f".{name}"))

    def __getitem__(self, key: Any) -> Any:
        raise TypeError(_unsupported("indexing"))


def _unsupported(what: str) -> str:
    return (
        f"A term cannot use {what}: it must be elementwise NumPy arithmetic on one feature. "
        "For anything else, pass a plain function f(u, v) as the metric."
    )


def trace(term: Term, arguments: int) -> Formula:
    """Record `term`, which takes `arguments` values and returns one value or a tuple."""
    steps: dict[Step, int] = {}
    inputs = [Symbol(steps, ("argument", number)) for number in range(arguments)]
    returned = term(*inputs)
    returned = returned if isinstance(returned, tuple) else (returned,)
    results = tuple(inputs[0].symbol(each).index for each in returned)
    return Formula(tuple(steps), results)


# The C library takes one number at a time. These versions run on whole vectors.

LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469058e-4  # Whole multiples of the first are exact.


def _polynomial(x: Symbol, coefficients: list[float]) -> Operand:
    total: Operand = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x.apply("fma", total, x, coefficient)
    return total


def _log(x: Operand) -> Operand:
    small = x < 2.0**-100  # Subnormal numbers have no exponent to read.
    normal: Operand = np.where(small, x * 2.0**64, x)
    exponent = x.apply("exponent", normal) - np.where(small, 64, 0)
    mantissa = x.apply("mantissa", normal)
    s = (mantissa - 1) / (mantissa + 1)
    atanh = s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(10)])
    ordinary = x.apply("fma", exponent, math.log(2), atanh)
    return np.where(
        (x > 0) & (x < np.inf), ordinary, np.where(x == 0, -np.inf, _unless_negative(x))
    )


def _unless_negative(x: Operand) -> Operand:
    return np.where(x < 0, np.nan, x)


def _exp(x: Operand) -> Operand:
    x = np.clip(x, -1000, 1000)
    whole = np.rint(x / math.log(2))
    rest = x.apply("fma", whole, -LN2_LOW, x.apply("fma", whole, -LN2_HIGH, x))
    near_one = _polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    half = np.floor(whole * 0.5)  # Two factors reach the subnormal range and infinity.
    return near_one * x.apply("power_of_two", half) * x.apply("power_of_two", whole - half)


def _log1p(x: Operand) -> Operand:
    rounded = 1 + x
    return np.where((rounded == 1) | (x == np.inf), x, np.log(rounded) * (x / (rounded - 1)))


def _power(x: Operand, p: Operand) -> Operand:
    if isinstance(p, Symbol):
        return p.apply("pow", x, p)
    if p <= 0:
        return 1 / _power(x, -p) if p else 1
    if p in (0.5, 1):
        return x if p == 1 else np.sqrt(x)
    if p > 2**20 or (2 * p) % 1:
        return np.exp(p * np.log(x))
    if p % 1:
        return _power(x, p - 0.5) * np.sqrt(x)
    if p % 2:
        return _power(x, p - 1) * x
    root = _power(x, p // 2)
    return root * root


DERIVED: dict[str, Term] = {
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "exp": _exp,
    "exp2": lambda x: np.exp(x * math.log(2)),
    "fabs": np.abs,
    "isfinite": lambda x: np.abs(x) < np.inf,
    "isinf": lambda x: np.abs(x) == np.inf,
    "isnan": lambda x: x != x,
    "log": _log,
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: np.log(x) / math.log(2),
    # As the processor's own instructions: a NaN on the left is kept, one on the right is not.
    "maximum": lambda a, b: np.where(b > a, b, a),
    "minimum": lambda a, b: np.where(b < a, b, a),
    "positive": lambda x: x,
    "power": _power,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x)),
    "square": lambda x: x * x,
}
