"""Matrix products in float32, by BLAS's `sgemm`.

It is reached through SciPy's function pointer, as in Numba's own `np.dot`. Unlike `np.matmul`, that
works inside a kernel, and adds into its output without a temporary.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from npgpt_kernels.cpu.jit import Float, call, f32, kernel, llvm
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


sgemm = blas("sgemm")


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
    if c.size and c_form == PLAIN:  # BLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ
        sgemm((b_form, a_form, n, m, k, f32(alpha), b, b_pitch, a, a_pitch, f32(beta), c, c_pitch))
    elif c.size:
        a_form, b_form = np.uint8(PLAIN + TRANSPOSED - a_form), np.uint8(PLAIN + TRANSPOSED - b_form)
        sgemm((a_form, b_form, m, n, k, f32(alpha), a, a_pitch, b, b_pitch, f32(beta), c, c_pitch))
