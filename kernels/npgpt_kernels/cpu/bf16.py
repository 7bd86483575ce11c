"""Matrix products with their operands rounded to bf16, and their sums in float32.

Any fast product copies its operands into the order in which its inner loop reads them. The rounding
happens in that copy, so nothing outside this file changes type. Of each 32 values along the inner
dimension, a word pairs the n-th with the one 16 later: the order of a sum is ours to choose.
"""

import os

import numpy as np
from numba.core.registry import cpu_target

from npgpt_kernels.cpu import amx, tile
from npgpt_kernels.cpu.jit import has_feature, kernel
from npgpt_kernels.cpu.tile import COLUMNS, ROWS, multiply, pack_block
from npgpt_kernels.cpu.vectors import LANES, load, prefetch, store
from npgpt_kernels.interface import Array

# How much of c = a b is worked on together: values along the inner dimension, rows of a, and columns of b.
DEPTH, BAND, SLAB = 768, 192, 768


def has_instruction() -> bool:
    return tile.has_instruction(cpu_target.target_context)


def is_available() -> bool:
    """The portable tile is for trying bf16's rounding, and is used only on request."""
    return has_instruction() or os.environ.get("NPGPT_EMULATE_BF16") == "1"


def is_amd() -> bool:
    return has_feature(cpu_target.target_context, "sse4a")  # which no Intel CPU has


def is_known_to_be_faster() -> bool:
    """As benchmarks/precision.py finds. Without AMX, Intel's CPUs are slower in bf16."""
    return has_instruction() and (is_amd() or amx.is_usable())


@kernel
def pack(x: Array, words: Array, across: bool) -> None:
    """From x, which is (lines, depth) and may be transposed, to words[panel][line, pair].

    With `across`, to words[panel][pair, line]. Either way, x is read in the order of its memory.
    """
    lines, depth = x.shape
    width = words.shape[2 if across else 1]
    by_rows = x.strides[1] == x.itemsize
    line_blocks, pair_blocks = -(-lines // LANES), -(-depth // (2 * LANES))
    source = x if by_rows else x.T
    for outer in range(line_blocks if by_rows else pair_blocks):
        for inner in range(pair_blocks if by_rows else line_blocks):
            line, pair = (outer * LANES, inner * LANES) if by_rows else (inner * LANES, outer * LANES)
            low = (line, 2 * pair) if by_rows else (2 * pair, line)
            high = (line, 2 * pair + LANES) if by_rows else (2 * pair + LANES, line)
            to = (pair, line % width) if across else (line % width, pair)
            for n in range(2 * LANES):  # the CPU does not see a block's many rows coming
                if by_rows:
                    prefetch(source, (low[0] + n // 2, low[1] + (4 + n % 2) * LANES))
                else:
                    prefetch(source, (low[0] + n, low[1] + 3 * LANES))
            pack_block(source, low, high, by_rows == across, words[line // width], to)


@kernel
def aligned(panels: int, rows: int, columns: int) -> Array:
    size = panels * rows * columns
    raw = np.empty(size + LANES, np.uint32)
    start = -np.int64(raw.ctypes.data) % 64 // 4
    return raw[start : start + size].reshape(panels, rows, columns)


@kernel
def gemm(on_amx: bool, a: Array, b: Array, add: bool | np.bool_, c: Array) -> None:
    """c = a b, or c += a b, on one thread. Each may be a slice, and a and b may be transposed."""
    (m, k), n = a.shape, b.shape[1]
    width, most = amx.SIDE if on_amx else COLUMNS, -(-min(k, DEPTH) // (2 * LANES)) * LANES
    band = aligned(1, BAND, most + LANES)  # the padding spreads its rows over the cache's sets
    slab = aligned(-(-min(n, SLAB) // width), most, width)
    for left in range(0, n, SLAB):
        for start in range(0, k, DEPTH):
            depth, columns = min(DEPTH, k - start), min(SLAB, n - left)
            pairs = depth // (2 * LANES) * LANES + min(depth % (2 * LANES), LANES)
            pack(b[start : start + depth, left : left + columns].T, slab, True)
            for top in range(0, m, BAND):
                pack(a[top : top + BAND, start : start + depth], band, False)
                block = c[top : top + BAND, left : left + columns]
                if on_amx:
                    by_amx_tiles(band[0], slab, pairs, add or start > 0, block)
                else:
                    by_vector_tiles(band[0], slab, pairs, add or start > 0, block)


@kernel
def by_vector_tiles(band: Array, slab: Array, pairs: int, add: bool | np.bool_, c: Array) -> None:
    for j in range(0, c.shape[1], COLUMNS):
        panel = slab[j // COLUMNS]
        for i in range(0, len(c), ROWS):
            multiply(band[i:], panel, pairs, c, (i, j), add)


@kernel
def by_amx_tiles(band: Array, slab: Array, pairs: int, add: bool | np.bool_, c: Array) -> None:
    """A register moves whole, so a tile at an edge of c is worked on in a copy."""
    side, spare = amx.SIDE, np.zeros((amx.SIDE, amx.SIDE), np.float32)
    amx.claim_registers()
    for i in range(0, len(c), side):
        for j in range(0, c.shape[1], side):
            piece = c[i : i + side, j : j + side]
            if piece.size == spare.size:
                amx.multiply(band[i:], slab[j // side], pairs, piece, add)
            else:
                copy(piece, spare, len(piece))
                amx.multiply(band[i:], slab[j // side], pairs, spare, add)
                copy(spare, piece, len(piece))
    amx.release_registers()


@kernel
def copy(source: Array, target: Array, rows: int) -> None:
    for i in range(rows):
        for j in range(0, amx.SIDE, LANES):
            store(target, (i, j), load(source, (i, j)))
