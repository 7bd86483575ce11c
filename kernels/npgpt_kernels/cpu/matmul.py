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

from npgpt_kernels.cpu.jit import Float, f32, kernel, llvm, share
from npgpt_kernels.interface import Array

binding.add_symbol("npgpt_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))

PLAIN, TRANSPOSED = ord("N"), ord("T")


@llvm
def sgemm(_: Any, arguments: Any) -> Any:
    """Call Fortran with a tuple: an array by the address of its data, and a scalar by reference."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, addresses = cgutils.voidptr_t, []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(kind, numba.types.Array):
                address = context.make_array(kind)(context, builder, value).data
            else:
                address = cgutils.alloca_once_value(builder, value)
            addresses.append(builder.bitcast(address, pointer))
        prototype = ir.FunctionType(ir.VoidType(), [pointer] * len(addresses))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, "npgpt_sgemm"), addresses)

    return numba.void(arguments), generate


@kernel
def layout(x: Array) -> tuple[np.uint8, np.int32]:
    """Whether a matrix lies by rows or by columns, and how far apart they are."""
    rows, columns = x.shape
    if x.strides[1] == 4 and (rows == 1 or x.strides[0] >= 4 * columns):
        return np.uint8(PLAIN), np.int32(max(x.strides[0] // 4, columns))
    return np.uint8(TRANSPOSED), np.int32(max(x.strides[1] // 4, rows))


@kernel
def gemm(alpha: Float, a: Array, b: Array, beta: Float, c: Array) -> None:
    """c = α a b + β c, on one thread. Each may be a slice of a larger matrix; a and b may be transposed."""
    if c.size:  # BLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ
        (a_form, a_pitch), (b_form, b_pitch) = layout(a), layout(b)
        m, n, k = np.int32(c.shape[1]), np.int32(c.shape[0]), np.int32(a.shape[1])
        sgemm((b_form, a_form, m, n, k, f32(alpha), b, b_pitch, a, a_pitch, f32(beta), c, layout(c)[1]))


@cache
def tile_rows(rows: int, columns: int, parts: int) -> int:
    """Into how many bands to cut the output for the squarest tiles, which BLAS repacks least for."""
    bands = [count for count in range(1, parts + 1) if parts % count == 0]
    return min(bands, key=lambda count: rows / count + columns * count / parts)


@kernel
def product(part: int, parts: int, bands: int, a: Array, b: Array, beta: Float, c: Array) -> None:
    """One tile of c = a b + β c."""
    top, bottom = share(c.shape[0], part % bands, bands)
    left, right = share(c.shape[1], part // bands, parts // bands)
    gemm(f32(1), a[top:bottom, :], b[:, left:right], beta, c[top:bottom, left:right])


@kernel
def repeat_row(part: int, parts: int, row: Array, y: Array) -> None:
    for i in range(*share(len(y), part, parts)):
        for j in range(len(row)):
            y[i, j] = row[j]


@kernel
def sum_rows(part: int, parts: int, x: Array, sums: Array) -> None:
    for i in range(*share(len(x), part, parts)):
        for j in range(x.shape[1]):
            sums[part, j] += x[i, j]
