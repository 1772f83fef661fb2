"""Write LLVM's vector instructions, and turn them into a function.

Numba cannot keep a tile of sums in vector registers, and takes seconds to compile each term.
Its code generator, used directly, does the first and takes milliseconds.
"""

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
COMPARISONS = {
    "less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge",
    "equal": "oeq", "not_equal": "une",
}  # fmt: skip
LOGIC = {f"{kind}_{gate}": gate for kind in ("logical", "bitwise") for gate in ("and", "or", "xor")}
INTRINSICS = {
    "absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint",
    "fma": "fmuladd", "pow": "pow", "sin": "sin", "cos": "cos", "tan": "tan", "tanh": "tanh",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
}  # fmt: skip
PRIMITIVES = {
    *ARITHMETIC, *COMPARISONS, *LOGIC, *INTRINSICS,
    "negative", "invert", "logical_not", "where", "exponent", "mantissa", "power_of_two",
}  # fmt: skip


class Processor(NamedTuple):
    """What the loops need to know of a processor."""

    name: str
    features: str
    vector_bytes: int
    registers: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" + "," in self.features + ","


@cache
def processor() -> Processor:
    """This machine's processor, unless Numba's variables name another to compile for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, has = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if __cpu_features__.get(
        "ASIMDDP"
    ):  # LLVM reports Arm's dot product on neither Linux nor macOS.
        has["dotprod"] = True
    if "NUMBA_CPU_NAME" in os.environ:
        name = os.environ["NUMBA_CPU_NAME"]
        allowed = os.environ.get("NUMBA_CPU_FEATURES")
        if allowed is not None or name == "generic":
            enabled = {*(allowed or "").split(","), "+sse", "+sse2", "+64bit", "+neon", "+evex512"}
            has.update({each: has[each] and f"+{each}" in enabled for each in has})
    width = 64 if has.get("avx512f") else 32 if has.get("avx") else 16
    registers = 16 if "sse2" in has and width < 64 else 32
    return Processor(name, has.flatten(), width, registers)


class Code:
    """The text of one function, written an instruction at a time."""

    def __init__(self, parameters: str) -> None:
        self.parameters = parameters.split(", ")
        self.lines = ["entry:"]
        self.block = "entry"
        self.declarations: set[str] = set()

    def __call__(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def least(self, a: object, b: object) -> str:
        return self(f"select i1 {self(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")

    def greatest(self, a: object, b: object) -> str:
        return self(f"select i1 {self(f'icmp sgt i64 {a}, {b}')}, i64 {a}, i64 {b}")

    def add(self, a: object, b: object, times: object = 1) -> str:
        """The integer a + b * times."""
        return self(f"add i64 {a}, {self(f'mul i64 {b}, {times}')}")

    def prefetch(self, pointer: str) -> None:
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    @contextmanager
    def loop(
        self, start: object, stop: object, step: object, kind: str = "", carried: Any = ()
    ) -> Iterator[str]:
        """``for _ in range(start, stop, step)``. The body updates the list `carried` in place."""
        name, before = f"loop{len(self.lines)}", self.block
        self.lines.append(f"br label %{name}")
        self.start(name)
        first, types = [start, *carried], ["i64"] + [kind] * len(carried)
        at = len(self.lines)
        counter, *current = (self("") for _ in first)
        more = self(f"icmp slt i64 {counter}, {stop}")
        self.lines.append(f"br i1 {more}, label %{name}.body, label %{name}.end")
        self.start(f"{name}.body")
        if carried:
            carried[:] = current
        yield counter
        for n, following in enumerate([self.add(counter, step), *carried]):
            sources = f"[{first[n]}, %{before}], [{following}, %{self.block}]"
            self.lines[at + n] += f"phi {types[n]} {sources}"
        self.lines.append(f"br label %{name}")
        self.start(f"{name}.end")
        if carried:
            carried[:] = current

    def branch(
        self, condition: str, then: Callable[[], None], orelse: Callable[[], None] = lambda: None
    ) -> None:
        name = f"if{len(self.lines)}"
        self.lines.append(f"br i1 {condition}, label %{name}.0, label %{name}.1")
        for number, body in enumerate((then, orelse)):
            self.start(f"{name}.{number}")
            body()
            self.lines.append(f"br label %{name}.end")
        self.start(f"{name}.end")

    @property
    def text(self) -> str:
        """The code as LLVM reads it."""
        head = f'define void @run({", ".join(self.parameters)}) "min-legal-vector-width"="512" {{'
        return "\n".join([*self.declarations, head, *self.lines, "ret void", "}"])

    def compile(self) -> "Loop":
        """Machine code for this processor."""
        with _COMPILING:
            cpu = processor()
            target = llvm.Target.from_triple(llvm.get_process_triple())
            machine = target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)
            context = llvm.create_context()  # Numba may be using the global one.
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(self.text, context), machine)
            engine.finalize_object()
            address = engine.get_function_address("run")
        kinds = [ctypes.c_void_p if "ptr" in each else ctypes.c_int64 for each in self.parameters]
        loop = Loop(ctypes.CFUNCTYPE(None, *kinds)(address), address)
        weakref.finalize(loop, _free, engine, context).atexit = False
        return loop


_COMPILING = threading.RLock()
cache_loops = lru_cache(maxsize=24)
"""Keeps the latest results of a function that compiles. Each takes about 2 MB."""


class Loop:
    """A compiled function, whose code is freed when it goes. Calling it releases the GIL."""

    def __init__(self, function: Callable[..., None], address: int) -> None:
        self.function, self.address = function, address

    def __call__(self, *arguments: int) -> None:
        self.function(*arguments)


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    with _COMPILING:
        engine.close()  # First, since it holds a module of the context.
        context.close()


class Vectors:
    """Instructions on `lanes` numbers of one dtype at a time."""

    def __init__(self, code: Code, dtype: np.dtype, lanes: int) -> None:
        self.code, self.dtype, self.lanes = code, dtype, lanes
        self.bits = 8 * dtype.itemsize
        self.scalar = "float" if self.bits == 32 else "double"
        self.type, self.ints = f"<{lanes} x {self.scalar}>", f"<{lanes} x i{self.bits}>"
        self.flags = f"<{lanes} x i1>"
        self.is_flag: set[str] = set()
        self.one: str | None = None
        """A 1 that the compiler cannot see through, for sums to use idle multipliers."""

    def constant(self, value: float) -> str:
        with np.errstate(over="ignore"):
            digits = struct.pack(">d", self.dtype.type(value)).hex()
        return f"splat ({self.scalar} 0x{digits})"

    def at(self, pointer: str, offset: object) -> str:
        return self.code(f"getelementptr {self.scalar}, ptr {pointer}, i64 {offset}")

    def load(self, pointer: str, offset: object) -> str:
        return self.code(f"load {self.type}, ptr {self.at(pointer, offset)}, align 1")

    def store(self, value: str, pointer: str, offset: object) -> None:
        address = self.at(pointer, offset)
        self.code.lines.append(f"store {self.type} {value}, ptr {address}, align 1")

    def broadcast(self, pointer: str, offset: object) -> str:
        one = f"<1 x {self.scalar}>"
        value = self.code(f"load {one}, ptr {self.at(pointer, offset)}, align 1")
        everywhere = f"<{self.lanes} x i32> zeroinitializer"
        return self.code(f"shufflevector {one} {value}, {one} poison, {everywhere}")

    def number(self, value: str) -> str:
        if value not in self.is_flag:
            return value
        return self.apply("where", value, self.constant(1), self.constant(0))

    def flag(self, value: str) -> str:
        return value if value in self.is_flag else self.apply("not_equal", value, self.constant(0))

    def _flag_from(self, instruction: str) -> str:
        self.is_flag.add(name := self.code(instruction))
        return name

    def apply(self, operation: str, *values: str) -> str:
        """One of `PRIMITIVES`, with NumPy's meaning."""
        code, kind = self.code, self.type
        if operation in LOGIC:
            a, b = map(self.flag, values)
            return self._flag_from(f"{LOGIC[operation]} {self.flags} {a}, {b}")
        if operation in ("invert", "logical_not"):
            return self._flag_from(f"xor {self.flags} {self.flag(values[0])}, splat (i1 true)")
        if operation == "where":
            test, a, b = self.flag(values[0]), *map(self.number, values[1:])
            return code(f"select {self.flags} {test}, {kind} {a}, {kind} {b}")
        numbers = [self.number(value) for value in values]
        if operation in ARITHMETIC:
            return code(f"{ARITHMETIC[operation]} {kind} {', '.join(numbers)}")
        if operation in COMPARISONS:
            return self._flag_from(f"fcmp {COMPARISONS[operation]} {kind} {', '.join(numbers)}")
        if operation in INTRINSICS:
            function = f"{kind} @llvm.{INTRINSICS[operation]}.v{self.lanes}f{self.bits}"
            code.declarations.add(f"declare {function}({', '.join([kind] * len(numbers))})")
            return code(f"call {function}({', '.join(f'{kind} {each}' for each in numbers)})")
        if operation == "negative":
            return code(f"fneg {kind} {numbers[0]}")
        return self._bit_field(operation, numbers[0])

    def _bit_field(self, operation: str, x: str) -> str:
        """The parts of x = mantissa * 2**exponent, with the mantissa near 1; and 2**x."""
        info, code = np.finfo(self.dtype), self.code
        bias, big = info.maxexp - 1, 2.0**info.nmant  # `big + n` holds n in its lowest bits.

        def bits_of(value: float) -> int:
            return int(self.dtype.type(value).view(f"i{self.bits // 8}"))

        def on_bits(value: str, *steps: tuple[str, int]) -> str:
            value = code(f"bitcast {self.type} {value} to {self.ints}")
            for instruction, operand in steps:
                value = code(f"{instruction} {self.ints} {value}, splat (i{self.bits} {operand})")
            return code(f"bitcast {self.ints} {value} to {self.type}")

        if operation == "power_of_two":
            for test, limit in (("less", 1 - bias), ("greater", bias)):
                edge = self.constant(limit)
                x = self.apply("where", self.apply(test, x, edge), edge, x)
            return on_bits(self.apply("add", x, self.constant(big + bias)), ("shl", info.nmant))
        low = bits_of(0.5**0.5)
        shift = ("add", bits_of(1) - low)
        if operation == "mantissa":
            return on_bits(x, shift, ("and", 2**info.nmant - 1), ("add", low))
        biased = on_bits(x, shift, ("lshr", info.nmant), ("or", bits_of(big)))
        return self.apply("subtract", biased, self.constant(big + bias))

    def reduce(self, reducer: str, total: str, value: str) -> str:
        if reducer == "add":
            return self.apply("add", total, value)
        return self.apply("where", self.apply("greater", total, value), total, value)

    @property
    def half(self) -> "Vectors":
        return Vectors(self.code, self.dtype, self.lanes // 2)

    def halved(self, reducer: str, total: str) -> str:
        """A vector's two halves, reduced to one."""
        half = self.lanes // 2
        picks = [", ".join(f"i32 {n + at}" for n in range(half)) for at in (0, half)]
        shuffle = f"shufflevector {self.type} {total}, {self.type} poison, <{half} x i32>"
        return self.half.reduce(reducer, *(self.code(f"{shuffle} <{pick}>") for pick in picks))

    def across_lanes(self, reducer: str, total: str) -> str:
        """A vector's lanes, reduced in pairs to one."""
        if self.lanes == 1:
            return total
        return self.half.across_lanes(reducer, self.halved(reducer, total))

    def cast(self, value: str, source: "Vectors") -> str:
        if source.bits == self.bits:
            return value
        instruction = "fpext" if source.bits < self.bits else "fptrunc"
        return self.code(f"{instruction} {source.type} {value} to {self.type}")

    def evaluate(self, formula: Any, arguments: Sequence[str]) -> list[str]:
        """The value of each step of a `Formula`."""
        values: list[str] = []
        for operation, *inputs in formula.steps:
            if operation == "argument":
                values.append(arguments[inputs[0]])
            elif operation == "constant":
                values.append(self.constant(float.fromhex(inputs[0])))
            else:
                values.append(self.apply(operation, *(values[each] for each in inputs)))
        return values

    def accumulate(
        self, formula: Any, reducer: str, totals: Sequence[str], arguments: Sequence[str]
    ) -> list[str]:
        """Fold a `Formula`'s results into `totals`."""
        values = self.evaluate(formula, arguments)
        folded = []
        for total, result in zip(totals, formula.results):
            operation, *inputs = formula.steps[result]
            # Fusing only here keeps a term of equal values at exactly zero.
            if reducer == "add" and operation == "multiply":
                folded.append(self.apply("fma", *(values[each] for each in inputs), total))
            elif reducer == "add" and self.one:
                folded.append(self.apply("fma", values[result], self.one, total))
            else:
                folded.append(self.reduce(reducer, total, self.number(values[result])))
        return folded
