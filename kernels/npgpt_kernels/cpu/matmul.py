"""A linear layer's products, cut into tiles for the threads.

`on_amx` says which tile multiplies in bf16, and is None for float32.
Numba compiles only the branch that a None selects.
"""

from functools import cache

import numpy as np

from npgpt_kernels.cpu import bf16, blas
from npgpt_kernels.cpu.jit import f32, kernel, share
from npgpt_kernels.interface import Array


@kernel
def gemm(on_amx: bool | None, a: Array, b: Array, add: bool | np.bool_, c: Array) -> None:
    """c = a b, or c += a b."""
    if on_amx is None:
        blas.gemm(f32(1), a, b, f32(add), c)
    elif c.strides[1] == c.itemsize:
        bf16.gemm(on_amx, a, b, add, c)
    else:
        bf16.gemm(on_amx, b.T, a.T, add, c.T)


@cache
def grid(rows: int, columns: int, tiles: int) -> tuple[int, int]:
    """How many tiles down and across make the squarest ones, which BLAS repacks least for."""
    shapes = [(down, tiles // down) for down in range(1, tiles + 1) if tiles % down == 0]
    return min(shapes, key=lambda shape: rows / shape[0] + columns / shape[1])


@kernel
def bounds(part: int, tiles: tuple[int, int], c: Array) -> tuple[slice, slice]:
    down, across = tiles
    top, bottom = share(c.shape[0], part % down, down)
    left, right = share(c.shape[1], part // down, across)
    return slice(top, bottom), slice(left, right)


@kernel
def forward(
    part: int, parts: int, on_amx: bool | None, tiles: tuple[int, int], x: Array, weight: Array,
    bias: Array, y: Array,
) -> None:  # fmt: skip
    """One tile of y = x W + b. The bias may be empty."""
    rows, columns = bounds(part, tiles, y)
    start = bias[columns]
    for i in range(rows.start, rows.stop):
        row = y[i][columns]
        for j in range(len(start)):
            row[j] = start[j]
    gemm(on_amx, x[rows, :], weight[:, columns], len(bias) > 0, y[rows, columns])


@kernel
def backward(
    part: int, parts: int, on_amx: bool | None, weight_tiles: tuple[int, int], x_tiles: tuple[int, int],
    dy: Array, x: Array, weight: Array, dweight: Array, dx: Array,
) -> None:  # fmt: skip
    """One tile of dW += xᵀ dy, or of dx = dy Wᵀ. As one job, each needs fewer tiles to fill the cores."""
    first_of_dx = weight_tiles[0] * weight_tiles[1]
    if part < first_of_dx:
        rows, columns = bounds(part, weight_tiles, dweight)
        gemm(on_amx, x[:, rows].T, dy[:, columns], np.True_, dweight[rows, columns])
    else:
        rows, columns = bounds(part - first_of_dx, x_tiles, dx)
        gemm(on_amx, dy[rows, :], weight[columns, :].T, np.False_, dx[rows, columns])


@kernel
def sum_rows(part: int, parts: int, x: Array, sums: Array) -> None:
    for i in range(*share(len(x), part, parts)):
        for j in range(x.shape[1]):
            sums[part, j] += x[i, j]
