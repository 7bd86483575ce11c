"""Matrix products, by BLAS's `sgemm`.

It is reached through SciPy's function pointer, as in Numba's own `np.dot`. Unlike `np.matmul`, that
works inside a kernel, and adds into its output without a temporary.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from npgpt_kernels.cpu.jit import Float, call, f32, kernel, llvm, share
from npgpt_kernels.interface import Array

PLAIN, TRANSPOSED = ord("N"), ord("T")


def blas(name: str) -> Any:
    """A routine that takes a tuple as Fortran would: an array by its address, and a scalar by reference."""
    binding.add_symbol(f"npgpt_{name}", get_cython_function_address("scipy.linalg.cython_blas", name))

    def routine(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointer, addresses = cgutils.voidptr_t, []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[0]), strict=True):
                if isinstance(kind, numba.types.Array):
                    address = context.make_array(kind)(context, builder, value).data
                else:
                    address = cgutils.alloca_once_value(builder, value)
                addresses.append(builder.bitcast(address, pointer))
            call(builder, f"npgpt_{name}", ir.VoidType(), *addresses)

        return numba.void(arguments), generate

    return llvm(routine)


sgemm, sgemv = blas("sgemm"), blas("sgemv")


@kernel
def layout(x: Array) -> tuple[np.uint8, np.int32]:
    """Whether a matrix lies by rows or by columns, and how far apart they are."""
    rows, columns = x.shape
    if x.strides[1] == 4 and (rows == 1 or x.strides[0] >= 4 * columns):
        return np.uint8(PLAIN), np.int32(max(x.strides[0] // 4, columns))
    return np.uint8(TRANSPOSED), np.int32(max(x.strides[1] // 4, rows))


@kernel
def gemm(alpha: Float, a: Array, b: Array, beta: Float, c: Array) -> None:
    """c = α a b + β c, on one thread. Each may be a slice of a larger matrix, or a transpose."""
    (a_form, a_pitch), (b_form, b_pitch), (c_form, c_pitch) = layout(a), layout(b), layout(c)
    m, n, k = np.int32(c.shape[0]), np.int32(c.shape[1]), np.int32(a.shape[1])
    if m == 1 and n > 0:  # one token, in generation; `sgemm` would copy all of b first
        form, rows, columns = (PLAIN, n, k) if b_form == PLAIN else (TRANSPOSED, k, n)
        a_step, c_step = np.int32(max(1, a.strides[1] // 4)), np.int32(max(1, c.strides[1] // 4))
        sgemv((np.uint8(form), rows, columns, f32(alpha), b, b_pitch, a, a_step, f32(beta), c, c_step))
    elif c.size and c_form == PLAIN:  # BLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ
        sgemm((b_form, a_form, n, m, k, f32(alpha), b, b_pitch, a, a_pitch, f32(beta), c, c_pitch))
    elif c.size:
        a_form, b_form = np.uint8(PLAIN + TRANSPOSED - a_form), np.uint8(PLAIN + TRANSPOSED - b_form)
        sgemm((a_form, b_form, m, n, k, f32(alpha), a, a_pitch, b, b_pitch, f32(beta), c, c_pitch))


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
    part: int, parts: int, tiles: tuple[int, int], x: Array, weight: Array, bias: Array, y: Array
) -> None:
    """One tile of y = x W + b. The bias may be empty."""
    rows, columns = bounds(part, tiles, y)
    start = bias[columns]
    for i in range(rows.start, rows.stop):
        row = y[i][columns]
        for j in range(len(start)):
            row[j] = start[j]
    gemm(f32(1), x[rows, :], weight[:, columns], f32(len(bias) > 0), y[rows, columns])


@kernel
def backward(
    part: int, parts: int, weight_tiles: tuple[int, int], x_tiles: tuple[int, int], dy: Array, x: Array,
    weight: Array, dweight: Array, dx: Array,
) -> None:  # fmt: skip
    """One tile of dW += xᵀ dy, or of dx = dy Wᵀ. As one job, each needs fewer tiles to fill the cores."""
    first_of_dx = weight_tiles[0] * weight_tiles[1]
    if part < first_of_dx:
        rows, columns = bounds(part, weight_tiles, dweight)
        gemm(f32(1), x[:, rows].T, dy[:, columns], f32(1), dweight[rows, columns])
    else:
        rows, columns = bounds(part - first_of_dx, x_tiles, dx)
        gemm(f32(1), dy[rows, :], weight[columns, :].T, f32(0), dx[rows, columns])


@kernel
def sum_rows(part: int, parts: int, x: Array, sums: Array) -> None:
    for i in range(*share(len(x), part, parts)):
        for j in range(x.shape[1]):
            sums[part, j] += x[i, j]
