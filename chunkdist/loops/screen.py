"""Test a bound on every pair of some points, from their product, while it is still in registers.

Points are held as codes: whole numbers or floats. A few rows of x meet groups of packed rows of y.
What comes out is a bit for each pair, and the products, which stay in the first cache.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from chunkdist.loops.codes import NARROW_WORDS
from chunkdist.loops.formula import Formula
from chunkdist.loops.numerics import FLOAT32, FLOAT64
from chunkdist.loops.vector import Code, Loop, Vectors, cache_loops, processor

INT8: np.dtype = np.dtype("int8")
INT16: np.dtype = np.dtype("int16")


class ByteProducts(NamedTuple):
    """How this processor sums the products of four pairs of bytes."""

    instruction: str
    largest: int
    """The greatest magnitude of a code."""
    offset: int
    """What is added to the codes of y, for an instruction that takes them unsigned."""

    @property
    def is_narrow(self) -> bool:
        """Whether products are added in 16 bits, a stretch of `NARROW_WORDS` at a time."""
        return self.instruction == "maddubs"


def byte_products() -> ByteProducts | None:
    cpu = processor()
    if cpu.has("avx512vnni") or (cpu.has("avxvnni") and cpu.vector_bytes == 32):
        return ByteProducts("vnni", 127, 128)
    if cpu.has("dotprod"):
        return ByteProducts("sdot", 127, 0)
    if cpu.has("avx512bw" if cpu.vector_bytes == 64 else "avx2"):
        return ByteProducts("maddubs", 90, 90)  # Two products of 180 × 90 just fit in 16 bits.
    return None


def code_types() -> tuple[np.dtype, ...]:
    """The types of codes that suit this processor, from the fastest to the finest.

    x86 multiplies twice as many int16 as float32, and their exact sums bound a distance as well.
    """
    if (way := byte_products()) is None:
        return FLOAT32, FLOAT64
    return INT8, FLOAT32 if way.instruction == "sdot" else INT16, FLOAT64


class Shape(NamedTuple):
    """The block of pairs whose sums are in registers at one time."""

    height: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def test_type(codes: np.dtype) -> np.dtype:
    """What the bound is computed in."""
    return FLOAT32 if codes.kind == "i" else codes


def is_narrow(codes: np.dtype) -> bool:
    return codes == INT8 and (way := byte_products()) is not None and way.is_narrow


def shape_for(codes: np.dtype, rows: int = 6) -> Shape:
    """The block of pairs that suits so many rows of x."""
    cpu = processor()
    lanes = cpu.vector_bytes // test_type(codes).itemsize
    vectors = max(cpu.registers // 8, 8 // lanes)  # A row's bits fill whole bytes.
    return Shape(1 if rows < 3 else cpu.registers * 3 // 4 // vectors, vectors, lanes)


def _on_bits(work: Vectors, name: str, result: str, *arguments: tuple[str, str]) -> str:
    """An addition or one of LLVM's functions, on other types. All come and go as floats' bits."""
    code, kinds = work.code, [kind for kind, _ in arguments]
    values = [code(f"bitcast {work.type} {value} to {kind}") for kind, value in arguments]
    if name == "add":
        found = code(f"add {result} {', '.join(values)}")
    else:
        code.declarations.add(f"declare {result} @llvm.{name}({', '.join(kinds)})")
        found = code(f"call {result} @llvm.{name}({', '.join(map(' '.join, zip(kinds, values)))})")
    return code(f"bitcast {result} {found} to {work.type}")


def _add_byte_products(work: Vectors, total: str, x: str, y: str) -> str:
    """Each lane of `x` and `y` holds four bytes. A narrow total has two halves to a lane."""
    lanes, way = work.lanes, byte_products()
    assert way is not None
    words, halves, single = work.ints, f"<{2 * lanes} x i16>", f"<{4 * lanes} x i8>"
    if way.instruction == "vnni":
        name = f"x86.avx512.vpdpbusd.{32 * lanes}"
        return _on_bits(work, name, words, (words, total), (words, y), (words, x))
    if way.instruction == "sdot":
        name = "aarch64.neon.sdot.v4i32.v16i8"
        return _on_bits(work, name, words, (words, total), (single, y), (single, x))
    name = "x86.avx512.pmaddubs.w.512" if lanes == 16 else "x86.avx2.pmadd.ub.sw"
    pairs = _on_bits(work, name, halves, (single, y), (single, x))
    return _on_bits(work, "add", halves, (halves, total), (halves, pairs))


def _add_int16_products(work: Vectors, total: str, x: str, y: str) -> str:
    """Each lane of `x` and `y` holds two numbers. LLVM joins both steps where that is faster."""
    words, halves = work.ints, f"<{2 * work.lanes} x i16>"
    name = "x86.avx512.pmaddw.d.512" if work.lanes == 16 else "x86.avx2.pmadd.wd"
    pairs = _on_bits(work, name, words, (halves, x), (halves, y))
    return _on_bits(work, "add", words, (words, total), (words, pairs))


def _add_float_products(work: Vectors, total: str, x: str, y: str) -> str:
    return work.apply("fma", x, y, total)


@cache_loops
def screen_loop(test: Formula, codes: np.dtype, terms: int, shape: Shape) -> Loop:
    """The loop that applies `test` to each pair's product and `terms` numbers about each row.

    Those numbers lie in planes, `step` apart. A product starts from its row's entry in `starts`,
    which for narrow sums has an entry for each stretch. Products and bits lie row by row, `room`
    columns apart. With `is_ready`, the products are there already, and are only tested again.
    """
    code = Code(
        "ptr %x, i64 %depth, ptr %starts, ptr %x_terms, i64 %x_step, "
        "ptr %y, i64 %columns, ptr %y_terms, i64 %y_step, ptr %products, ptr %masks, "
        "i64 %room, i64 %is_ready"
    )
    (height, vectors, lanes), width = shape, shape.width
    work = Vectors(code, test_type(codes), lanes)
    cells = [*product(range(height), range(vectors))]
    x_rows = [work.at("%x", code.add(0, row, "%depth")) for row in range(height)]
    add = {INT8: _add_byte_products, INT16: _add_int16_products}.get(codes, _add_float_products)

    def add_products(totals: list[str], group: str, start: object, stop: object) -> list[str]:
        with code.loop(start, stop, 1, work.type, totals) as k:
            v = [work.load(group, code.add(n * lanes, k, width)) for n in range(vectors)]
            for n, (row, vector) in enumerate(cells):
                if vector == 0:
                    u = work.broadcast(x_rows[row], k)
                totals[n] = add(work, totals[n], u, v[vector])
        return totals

    def narrow_products(group: str) -> list[str]:
        totals = [work.constant(0)] * len(cells)
        stretches = code(f"udiv i64 %depth, {NARROW_WORDS}")
        with code.loop(0, stretches, 1, work.type, totals) as stretch:
            first = code.add(0, stretch, NARROW_WORDS)
            starts = [work.broadcast("%starts", code.add(stretch, r, stretches)) for r, _ in cells]
            narrow = add_products(starts, group, first, code.add(first, NARROW_WORDS))
            ones = code(f"bitcast <{2 * lanes} x i16> splat (i16 1) to {work.type}")
            totals[:] = [_add_int16_products(work, *both, ones) for both in zip(totals, narrow)]
        return totals

    def place(row: int, j: str, vector: int = 0) -> str:
        return code.add(code.add(j, vector * lanes), row, "%room")

    def products_of(j: str) -> list[str]:
        group = work.at("%y", code.add(0, j, "%depth"))
        if is_narrow(codes):
            totals = narrow_products(group)
        else:
            starts = [work.broadcast("%starts", row) for row, _ in cells]
            totals = add_products(starts, group, 0, "%depth")
        for n, (row, vector) in enumerate(cells):
            if codes.kind == "i":
                whole = code(f"bitcast {work.type} {totals[n]} to {work.ints}")
                totals[n] = code(f"sitofp {work.ints} {whole} to {work.type}")
            work.store(totals[n], "%products", place(row, j, vector))
        return totals

    def stored_products(j: str) -> list[str]:
        return [work.load("%products", place(row, j, vector)) for row, vector in cells]

    def write_bits(j: str, totals: list[str]) -> None:
        for row in range(height):
            about_x = [
                work.broadcast("%x_terms", code.add(row, n, "%x_step")) for n in range(terms)
            ]
            mask = "0"
            for vector in range(vectors):
                total, at = totals[row * vectors + vector], code.add(j, vector * lanes)
                about_y = [work.load("%y_terms", code.add(at, n, "%y_step")) for n in range(terms)]
                passes = work.evaluate(test, [total, *about_x, *about_y])[test.results[0]]
                bits = code(f"bitcast {work.flags} {passes} to i{lanes}")
                bits = code(
                    f"shl i{width} {code(f'zext i{lanes} {bits} to i{width}')}, {vector * lanes}"
                )
                mask = code(f"or i{width} {mask}, {bits}")
            address = code(
                f"getelementptr i8, ptr %masks, i64 {code(f'lshr i64 {place(row, j)}, 3')}"
            )
            code.lines.append(f"store i{width} {mask}, ptr {address}")

    def sweep(source: Callable[[str], list[str]]) -> None:
        with code.loop(0, "%columns", width) as j:
            write_bits(j, source(j))

    is_ready = code("icmp ne i64 %is_ready, 0")
    code.branch(is_ready, lambda: sweep(stored_products), lambda: sweep(products_of))
    return code.compile()
