"""Matrix products, by cuBLAS. Unlike `@`, `gemmEx` adds into its output, and mixes types."""

from types import ModuleType

import numpy as np

from npgpt_kernels.interface import Array

# From library_types.h and cublas_api.h.
DATA_TYPES = {"float32": 0, "bfloat16": 14}
PLAIN, TRANSPOSED = 0, 1
COMPUTE_FLOAT32 = 68  # sums in float32, and never TF32
NO_REDUCED_PRECISION = 16  # without this math mode, a sum that is split may be finished in the output's type
DEFAULT_ALGORITHM = -1

ZERO, ONE = np.zeros(1, np.float32), np.ones(1, np.float32)  # cuBLAS reads α and β from host memory


def layout(x: Array) -> tuple[int, int]:
    """Whether a matrix lies by rows or by columns, and how far apart they are."""
    (rows, columns), (down, across) = x.shape, (stride // x.itemsize for stride in x.strides)
    if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
        return PLAIN, max(down, columns)
    return TRANSPOSED, max(across, rows)


def product(cupy: ModuleType, a: Array, b: Array, c: Array, add: bool = False) -> Array:
    """c = a b, or c += a b. Each may be a slice of a larger matrix; a and b may be transposed."""
    (a_form, a_pitch), (b_form, b_pitch), (rows, columns) = layout(a), layout(b), c.shape

    def matrix(x: Array, pitch: int) -> tuple[int, int, int]:
        return x.data.ptr, DATA_TYPES[x.dtype.name], pitch  # type: ignore[attr-defined]

    handle = cupy.cuda.device.get_cublas_handle()
    cupy.cuda.cublas.setMathMode(handle, NO_REDUCED_PRECISION)  # each time, since CuPy may reset it
    # cuBLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
    cupy.cuda.cublas.gemmEx(
        handle, b_form, a_form, columns, rows, a.shape[1],
        ONE.ctypes.data, *matrix(b, b_pitch), *matrix(a, a_pitch),
        (ONE if add else ZERO).ctypes.data, *matrix(c, layout(c)[1]),
        COMPUTE_FLOAT32, DEFAULT_ALGORITHM,
    )  # fmt: skip
    return c
