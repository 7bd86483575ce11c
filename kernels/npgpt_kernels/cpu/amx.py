"""The bf16 tile for Intel's AMX, whose eight registers each hold a matrix of 16 × 16 words.

One instruction adds a whole product of two registers to a third. Four registers hold the sums of a tile,
two hold a's rows, and two b's columns. The operands are packed as for tile.py.
"""

import ctypes
import struct
import sys
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from npgpt_kernels.cpu.jit import call, has_feature, llvm
from npgpt_kernels.cpu.vectors import LANES, WORD, locate

SIDE = 2 * LANES
BYTE, LONG = ir.IntType(8), ir.IntType(64)
SUMS, A, B = {(0, 0): 0, (0, 1): 1, (1, 0): 2, (1, 1): 3}, (4, 5), (6, 7)  # the registers' numbers
SHAPES = struct.pack("<B15x8H16x8B8x", 1, *[4 * LANES] * 8, *[LANES] * 8)  # palette, bytes in a row, rows
ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18


@cache
def is_usable() -> bool:
    """Linux kills a process that uses the registers without having asked for them."""
    if sys.platform != "linux" or not has_feature(cpu_target.target_context, "amx-bf16"):
        return False
    return bool(ctypes.CDLL(None).syscall(ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA) == 0)


def instruction(context: Any, builder: Any, name: str, *operands: Any) -> None:
    """For a CPU without AMX nothing is written, and there `is_usable` keeps a product from coming here."""
    if has_feature(context, "amx-bf16"):
        call(builder, f"llvm.x86.{name}", ir.VoidType(), *operands)


@llvm
def claim_registers(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shapes = cgutils.alloca_once_value(builder, cgutils.make_bytearray(SHAPES))
        instruction(context, builder, "ldtilecfg", builder.bitcast(shapes, cgutils.voidptr_t))

    return numba.void(), generate


@llvm
def release_registers(_: Any) -> Any:
    return numba.void(), lambda context, builder, *_: instruction(context, builder, "tilerelease")


@llvm
def multiply(_: Any, a: Any, b: Any, pairs: Any, c: Any, add: Any) -> Any:
    """The tile c becomes a b, or gains it. a is (SIDE, pairs), and b (pairs, SIDE), padded with zeros."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def pointer(operand: int, *index: Any) -> Any:
            address, _ = locate(context, builder, signature.args[operand], values[operand], list(index))
            return builder.inttoptr(address, cgutils.voidptr_t)

        def move(name: str, register: int, operand: int, *index: Any) -> None:
            fields = context.make_array(signature.args[operand])(context, builder, values[operand])
            pitch = builder.extract_value(fields.strides, 0)
            instruction(context, builder, name, BYTE(register), pointer(operand, *index), pitch)

        with builder.if_else(values[4]) as (adding, setting):
            with adding:
                for (i, j), register in SUMS.items():
                    move("tileloaddt164", register, 3, LONG(i * LANES), LONG(j * LANES))
            with setting:
                for register in SUMS.values():
                    instruction(context, builder, "tilezero", BYTE(register))
        with cgutils.for_range_slice(builder, LONG(0), values[2], LONG(LANES)) as (pair, turn):
            for (i, j), register in SUMS.items():
                if j == 0:
                    move("tileloadd64", A[i], 0, LONG(i * LANES), pair)
                if i == 0:  # b streams by, and should not push a out of the first-level cache
                    move("tileloaddt164", B[j], 1, pair, LONG(j * LANES))
                instruction(context, builder, "tdpbf16ps", BYTE(register), BYTE(A[i]), BYTE(B[j]))
            for n in range(8):  # four rows of the next tile of c, on their way to the second-level cache
                row = builder.urem(builder.add(builder.mul(turn, LONG(4)), LONG(n // 2)), LONG(SIDE))
                ahead = pointer(3, row, LONG(SIDE + n % 2 * LANES))
                call(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, WORD(0), WORD(2), WORD(1))
        for (i, j), register in SUMS.items():
            move("tilestored64", register, 3, LONG(i * LANES), LONG(j * LANES))

    return numba.void(a, b, numba.int64, c, numba.boolean), generate
