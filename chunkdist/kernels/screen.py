"""Test a bound on every pair of some points, from their product, while it is still in registers.

Points are held as codes: whole bytes, float32 or float64. A few rows of x meet groups of packed
rows of y. What comes out is a bit for each pair, and the products, which stay in the first cache.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from chunkdist.kernels.formula import Formula
from chunkdist.kernels.numerics import FLOAT32
from chunkdist.kernels.vector import Code, Loop, Vectors, cache_loops, processor

INT8: np.dtype = np.dtype("int8")


class ByteProducts(NamedTuple):
    """How this processor sums the products of four pairs of bytes."""

    instruction: str
    largest: int
    """Of a code's magnitude."""
    offset: int
    """Added to the codes of y, for an instruction that takes them unsigned."""


def byte_products() -> ByteProducts | None:
    cpu = processor()
    if cpu.has("avx512vnni") or (cpu.has("avxvnni") and cpu.vector_bytes == 32):
        return ByteProducts("vnni", 127, 128)
    if cpu.has("dotprod"):
        return ByteProducts("sdot", 127, 0)
    if cpu.has("avx512bw" if cpu.vector_bytes == 64 else "avx2"):
        return ByteProducts("maddubs", 90, 90)  # Two products of 180 × 90 just fit in 16 bits.
    return None


class Shape(NamedTuple):
    """Of the pairs whose sums are in registers at one time."""

    height: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def test_type(codes: np.dtype) -> np.dtype:
    """What the bound is computed in."""
    return FLOAT32 if codes == INT8 else codes


def shape_for(codes: np.dtype, rows: int = 6) -> Shape:
    """For so many rows of x."""
    cpu, way = processor(), byte_products()
    needs_spare_registers = codes == INT8 and way is not None and way.instruction == "maddubs"
    lanes = cpu.vector_bytes // test_type(codes).itemsize
    return Shape(1 if rows < 3 else 5 if needs_spare_registers else 6, cpu.registers // 8, lanes)


def _add_byte_products(work: Vectors, total: str, x: str, y: str) -> str:
    """Each lane of `x` and `y` holds four bytes. All three come and go as floats' bits."""
    code, lanes, way = work.code, work.lanes, byte_products()
    assert way is not None
    words, halves, single = work.ints, f"<{2 * lanes} x i16>", f"<{4 * lanes} x i8>"

    def call(result: str, name: str, *arguments: tuple[str, str]) -> str:
        code.declarations.add(
            f"declare {result} @llvm.{name}({', '.join(k for k, _ in arguments)})"
        )
        return code(
            f"call {result} @llvm.{name}({', '.join(' '.join(each) for each in arguments)})"
        )

    def bits_as(kind: str, value: str) -> tuple[str, str]:
        return kind, code(f"bitcast {work.type} {value} to {kind}")

    before = bits_as(words, total)
    if way.instruction == "vnni":
        name = f"x86.avx512.vpdpbusd.{32 * lanes}"
        after = call(words, name, before, bits_as(words, y), bits_as(words, x))
    elif way.instruction == "sdot":
        name = "aarch64.neon.sdot.v4i32.v16i8"
        after = call(words, name, before, bits_as(single, y), bits_as(single, x))
    else:
        family, size = ("avx512", ".512") if lanes == 16 else ("avx2", "")
        name = f"x86.{family}.{'pmaddubs.w' if size else 'pmadd.ub.sw'}{size}"
        pairs = call(halves, name, bits_as(single, y), bits_as(single, x))
        name = f"x86.{family}.{'pmaddw.d' if size else 'pmadd.wd'}{size}"
        fours = call(words, name, (halves, pairs), (halves, "splat (i16 1)"))
        after = code(f"add {words} {before[1]}, {fours}")
    return code(f"bitcast {words} {after} to {work.type}")


@cache_loops
def screen_loop(test: Formula, codes: np.dtype, terms: int, shape: Shape) -> Loop:
    """`test` takes a pair's product, then `terms` numbers about its x and as many about its y.

    Those numbers lie in planes, `step` apart. A product starts from its row's entry in `starts`.
    """
    code = Code(
        "ptr %x, i64 %depth, ptr %starts, ptr %x_terms, i64 %x_step, "
        "ptr %y, i64 %columns, ptr %y_terms, i64 %y_step, ptr %products, ptr %masks"
    )
    (height, vectors, lanes), width = shape, shape.width
    work, cells = Vectors(code, test_type(codes), lanes), [*product(range(height), range(vectors))]
    x_rows = [work.at("%x", code.add(0, row, "%depth")) for row in range(height)]

    def add_product(total: str, u: str, v: str) -> str:
        return (
            _add_byte_products(work, total, u, v)
            if codes == INT8
            else work.apply("fma", u, v, total)
        )

    with code.loop(0, "%columns", width) as j:
        group = work.at("%y", code.add(0, j, "%depth"))
        totals = [work.broadcast("%starts", row) for row, _ in cells]
        with code.loop(0, "%depth", 1, work.type, totals) as k:
            v = [work.load(group, code.add(n * lanes, k, width)) for n in range(vectors)]
            for n, (row, vector) in enumerate(cells):
                if vector == 0:
                    u = work.broadcast(x_rows[row], k)
                totals[n] = add_product(totals[n], u, v[vector])
        number = code(f"udiv i64 {j}, {width}")
        for row in range(height):
            about_x = [
                work.broadcast("%x_terms", code.add(row, n, "%x_step")) for n in range(terms)
            ]
            mask = "0"
            for vector in range(vectors):
                total, at = totals[row * vectors + vector], code.add(j, vector * lanes)
                if codes == INT8:
                    whole = code(f"bitcast {work.type} {total} to {work.ints}")
                    total = code(f"sitofp {work.ints} {whole} to {work.type}")
                place = code.add(row * width + vector * lanes, j, height)
                work.store(total, "%products", place)
                about_y = [work.load("%y_terms", code.add(at, n, "%y_step")) for n in range(terms)]
                passes = work.evaluate(test, [total, *about_x, *about_y])[test.results[0]]
                bits = code(
                    f"zext i{lanes} {code(f'bitcast {work.flags} {passes} to i{lanes}')} to i64"
                )
                mask = code(f"or i64 {mask}, {code(f'shl i64 {bits}, {vector * lanes}')}")
            address = code(f"getelementptr i64, ptr %masks, i64 {code.add(row, number, height)}")
            code.lines.append(f"store i64 {mask}, ptr {address}")
    return code.compile()
