"""The bf16 product's two inner steps, in LLVM's instructions: packing a block, and multiplying a tile.

AVX-512 BF16 has one instruction for c += a₁ b₁ + a₀ b₀, where a 32-bit word holds a pair of bf16 values
and c is float32. For any other CPU the same tile is written with shifts and float32 arithmetic. That is
no faster than float32, but it rounds alike, so everything else can be tested anywhere.
"""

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


class BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for LLVM's bf16."""

    def _to_string(self) -> str:
        return "bfloat"


# The instruction's operands, which LLVM before 16 takes as words.
HALVES = ir.VectorType(BFloat(), 2 * LANES) if binding.llvm_version_info >= (16,) else WORDS


def has_instruction(context: Any) -> bool:
    return has_feature(context, "avx512bf16")


def add_pair_products(context: Any, builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if has_instruction(context):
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
        top, left = cgutils.unpack_tuple(builder, values[4])
        height = builder.extract_value(context.make_array(c)(context, builder, values[3]).shape, 0)

        def words(operand: int, row: Any, column: Any, kind: Any) -> Any:
            address, _ = locate(context, builder, signature.args[operand], values[operand], [row, column])
            return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)

        def place(i: int, j: int) -> tuple[Any, Any]:
            row = builder.add(top, long(i))
            address, count = locate(context, builder, c, values[3], [row, builder.add(left, long(j * LANES))])
            return address, builder.select(builder.icmp_signed("<", row, height), count, long(0))

        for cell in cells:  # to be in the cache by the time that the sums are ready
            pointer = builder.inttoptr(place(*cell)[0], cgutils.voidptr_t)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, WORD(0), WORD(3), WORD(1))
        sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
        with cgutils.for_range(builder, values[2]) as loop:
            columns = [words(1, loop.index, long(j * LANES), WORDS) for j in range(VECTORS)]
            rows = [repeated(builder, words(0, long(i), loop.index, WORD)) for i in range(ROWS)]
            for (i, j), slot in sums.items():
                builder.store(
                    add_pair_products(context, builder, builder.load(slot), rows[i], columns[j]), slot
                )
        with builder.if_then(values[5]):
            for cell, slot in sums.items():
                builder.store(builder.fadd(builder.load(slot), read(builder, *place(*cell))), slot)
        for cell, slot in sums.items():
            write(builder, *place(*cell), builder.load(slot))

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

        def row_of(start: Any, i: int, whole: bool) -> Any:
            place = below(start, i)
            address, count = locate(context, builder, x, values[0], place)
            count = builder.select(builder.icmp_signed("<", place[0], height), count, count.type(0))
            return read(builder, address, count.type(LANES) if whole else count, bf16=x.dtype == numba.uint16)

        def save(rows: list[Any]) -> None:
            for i, row in enumerate(rows):
                address, _ = locate(context, builder, out, values[4], below(values[5], i))
                builder.store(row, builder.inttoptr(address, WORDS.as_pointer()), align=4)

        last = below(values[2], LANES - 1)
        _, count = locate(context, builder, x, values[0], last)
        tall = builder.icmp_signed("<", last[0], height)
        wide = builder.icmp_signed(">=", count, count.type(LANES))
        slots = [cgutils.alloca_once(builder, WORDS) for _ in range(LANES)]
        with builder.if_else(builder.and_(tall, wide), likely=True) as branches:
            for whole, branch in zip((True, False), branches, strict=True):
                with branch:
                    for i, slot in enumerate(slots):
                        low, high = row_of(values[1], i, whole), row_of(values[2], i, whole)
                        builder.store(paired(context, builder, low, high), slot)
        rows = [builder.load(slot) for slot in slots]
        with builder.if_else(values[3]) as (turned, straight):
            with turned:
                save(transposed(builder, rows))
            with straight:
                save(rows)

    return numba.void(x, index, index, numba.boolean, out, index), generate


def paired(context: Any, builder: Any, low: Any, high: Any) -> Any:
    """Two vectors rounded to nearest even, as the halves of one vector of words."""
    if has_instruction(context):
        shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
        kind = shorts if HALVES is WORDS else HALVES
        both = call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", kind, high, low)
        both = builder.bitcast(both, shorts)
        order = ir.VectorType(WORD, 2 * LANES)([n // 2 + n % 2 * LANES for n in range(2 * LANES)])
        return builder.bitcast(builder.shuffle_vector(both, both, order), WORDS)

    def rounded(x: Any) -> Any:
        bits = builder.bitcast(x, WORDS)
        is_odd = builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1))
        return builder.add(bits, builder.add(is_odd, WORDS(0x7FFF)))

    return builder.or_(builder.lshr(rounded(low), WORDS(16)), builder.and_(rounded(high), UPPER_HALF))


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Interleaving each row with the one 8 below it, four times over, transposes 16 × 16 values."""
    half = LANES // 2
    orders = [WORDS([start + n // 2 + n % 2 * LANES for n in range(LANES)]) for start in (0, half)]
    for _ in range(4):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders
        ]
    return rows
