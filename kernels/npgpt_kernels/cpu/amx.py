"""The bf16 tile for Intel's AMX, whose eight registers each hold a matrix of 16 × 16 words.

One instruction adds a whole product of two registers to a third. Four registers hold the sums of a tile,
two hold a's rows, and two b's columns. The operands are packed as for tile.py.
"""

import ctypes
import struct
import sys
from functools import cache
from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from npgpt_kernels.cpu.jit import call, has_feature, llvm
from npgpt_kernels.cpu.tile import Destination
from npgpt_kernels.cpu.vectors import FLOATS, LANES, locate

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
def multiply(_: Any, a: Any, b: Any, pairs: Any, c: Any, corner: Any, add: Any) -> Any:
    """As `tile.multiply`, with SIDE rows and columns. Both operands are padded to whole registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def load(name: str, register: int, operand: int, row: Any, column: Any) -> None:
            kind, array = signature.args[operand], values[operand]
            pointer = builder.inttoptr(
                locate(context, builder, kind, array, [row, column])[0], cgutils.voidptr_t
            )
            pitch = builder.extract_value(context.make_array(kind)(context, builder, array).strides, 0)
            instruction(context, builder, name, BYTE(register), pointer, pitch)

        tile = Destination(context, builder, c, values[3], values[4])
        cells = list(product(range(SIDE), range(2)))
        tile.prefetch(cells)
        for register in SUMS.values():
            instruction(context, builder, "tilezero", BYTE(register))
        with cgutils.for_range_slice(builder, LONG(0), values[2], LONG(LANES)) as (pair, _):
            for (i, j), register in SUMS.items():
                if j == 0:
                    load("tileloadd64", A[i], 0, LONG(i * LANES), pair)
                if i == 0:  # b streams by, and should not push a out of the first-level cache
                    load("tileloaddt164", B[j], 1, pair, LONG(j * LANES))
                instruction(context, builder, "tdpbf16ps", BYTE(register), BYTE(A[i]), BYTE(B[j]))
        scratch = cgutils.alloca_once(builder, FLOATS, size=len(cells))
        slots = {(i, j): builder.gep(scratch, [LONG(2 * i + j)]) for i, j in cells}
        for (i, j), register in SUMS.items():
            pointer = builder.bitcast(slots[i * LANES, j], cgutils.voidptr_t)
            instruction(context, builder, "tilestored64", BYTE(register), pointer, LONG(4 * SIDE))
        tile.write(slots, values[5])

    return numba.void(a, b, numba.int64, c, numba.types.UniTuple(numba.int64, 2), numba.boolean), generate
