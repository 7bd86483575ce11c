"""The bf16 product's two inner steps, in LLVM's instructions: packing a block, and multiplying a tile.

AVX-512 BF16 has one instruction for c += a₁ b₁ + a₀ b₀, where a 32-bit word holds a pair of bf16 values
and c is float32. For any other CPU the same tile is written with shifts and float32 arithmetic. That is
no faster than float32, but it rounds alike, so everything else can be tested anywhere.
"""

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils

from npgpt_kernels.cpu.jit import call, has_feature, llvm
from npgpt_kernels.cpu.vectors import FLOATS, LANES, WORD, WORDS, locate, read, repeated, write

ROWS, VECTORS = 6, 4  # a tile's sums fill 24 of the 32 vector registers
COLUMNS = VECTORS * LANES
UPPER_HALF = WORDS(0xFFFF0000)
Cell = tuple[int, int]


class BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for LLVM's bf16."""

    def _to_string(self) -> str:
        return "bfloat"


# The instruction's operands, which LLVM before 16 takes as words.
HALVES = ir.VectorType(BFloat(), 2 * LANES) if binding.llvm_version_info >= (16,) else WORDS


class Destination:
    """The tile of c at `corner`. A cell is (row, vector), and what lies past c's edges is left out."""

    def __init__(self, context: Any, builder: Any, kind: Any, c: Any, corner: Any) -> None:
        self.builder, self.locate = builder, partial(locate, context, builder, kind, c)
        self.top, self.left = cgutils.unpack_tuple(builder, corner)
        self.height = builder.extract_value(context.make_array(kind)(context, builder, c).shape, 0)

    def place(self, i: int, j: int) -> tuple[Any, Any]:
        builder, long = self.builder, self.top.type
        row = builder.add(self.top, long(i))
        address, count = self.locate([row, builder.add(self.left, long(j * LANES))])
        return address, builder.select(builder.icmp_signed("<", row, self.height), count, long(0))

    def prefetch(self, cells: Iterable[Cell]) -> None:
        """To be in the cache by the time that the sums are ready."""
        for cell in cells:
            pointer = self.builder.inttoptr(self.place(*cell)[0], cgutils.voidptr_t)
            call(self.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, WORD(0), WORD(3), WORD(1))

    def write(self, sums: dict[Cell, Any], add: Any) -> None:
        builder = self.builder
        with builder.if_else(add) as (adding, setting):
            with adding:
                for cell, slot in sums.items():
                    place = self.place(*cell)
                    write(builder, *place, builder.fadd(builder.load(slot), read(builder, *place)))
            with setting:
                for cell, slot in sums.items():
                    write(builder, *self.place(*cell), builder.load(slot))


def add_pair_products(context: Any, builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if has_feature(context, "avx512bf16"):
        halves = (builder.bitcast(words, HALVES) for words in (a, b))
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *halves)
    for widen, operand in ((builder.and_, UPPER_HALF), (builder.shl, WORDS(16))):
        factors = (builder.bitcast(widen(words, operand), FLOATS) for words in (a, b))
        sums = call(builder, "llvm.fmuladd.v16f32", FLOATS, *factors, sums)  # each product is exact
    return sums


@llvm
def multiply(_: Any, a: Any, b: Any, pairs: Any, c: Any, corner: Any, add: Any) -> Any:
    """The tile of c at `corner` becomes a b, or gains it. a is (ROWS, pairs), and b is (pairs, COLUMNS)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        long, cells = values[2].type, list(product(range(ROWS), range(VECTORS)))
        tile = Destination(context, builder, c, values[3], values[4])

        def words(operand: int, row: Any, column: Any, kind: Any) -> Any:
            address, _ = locate(context, builder, signature.args[operand], values[operand], [row, column])
            return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)

        tile.prefetch(cells)
        sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
        with cgutils.for_range(builder, values[2]) as loop:
            columns = [words(1, loop.index, long(j * LANES), WORDS) for j in range(VECTORS)]
            rows = [repeated(builder, words(0, long(i), loop.index, WORD)) for i in range(ROWS)]
            for (i, j), slot in sums.items():
                builder.store(
                    add_pair_products(context, builder, builder.load(slot), rows[i], columns[j]), slot
                )
        tile.write(sums, values[5])

    return numba.void(a, b, numba.int64, c, numba.types.UniTuple(numba.int64, 2), numba.boolean), generate


@llvm
def pack_block(_: Any, x: Any, corner: Any, partner: Any, transpose: Any, out: Any, to: Any) -> Any:
    """Round two 16 × 16 blocks of x to bf16, as the low and high halves of one block of words in `out`.

    The blocks start at `corner` and `partner`. What lies past the edges of x is zero.
    """
    index = numba.types.UniTuple(numba.int64, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        height = builder.extract_value(context.make_array(x)(context, builder, values[0]).shape, 0)

        def below(start: Any, rows: int) -> list[Any]:
            top, left = cgutils.unpack_tuple(builder, start)
            return [builder.add(top, top.type(rows)), left]

        def rounded(place: list[Any]) -> Any:
            """To nearest even, in each word's upper half."""
            address, count = locate(context, builder, x, values[0], place)
            count = builder.select(builder.icmp_signed("<", place[0], height), count, count.type(0))
            bits = builder.bitcast(read(builder, address, count, bf16=x.dtype == numba.uint16), WORDS)
            is_odd = builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1))
            return builder.and_(builder.add(bits, builder.add(is_odd, WORDS(0x7FFF))), UPPER_HALF)

        def save(rows: list[Any]) -> None:
            for i, row in enumerate(rows):
                address, _ = locate(context, builder, out, values[4], below(values[5], i))
                builder.store(row, builder.inttoptr(address, WORDS.as_pointer()), align=4)

        rows = [
            builder.or_(builder.lshr(rounded(below(values[1], i)), WORDS(16)), rounded(below(values[2], i)))
            for i in range(LANES)
        ]
        with builder.if_else(values[3]) as (turned, straight):
            with turned:
                save(transposed(builder, rows))
            with straight:
                save(rows)

    return numba.void(x, index, index, numba.boolean, out, index), generate


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Interleaving each row with the one 8 below it, four times over, transposes 16 × 16 values."""
    half = LANES // 2
    orders = [WORDS([start + n // 2 + n % 2 * LANES for n in range(LANES)]) for start in (0, half)]
    for _ in range(4):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders
        ]
    return rows
