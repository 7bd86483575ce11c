"""Bias and GELU, as z · σ(2u): the same function as z/2 · (1 + tanh u), for one `exp`."""

import math

from npgpt_kernels.cpu.jit import Float, exp, f32, inlined, kernel, share
from npgpt_kernels.interface import Array

LINEAR = f32(2 * math.sqrt(2 / math.pi))
CUBIC = f32(0.044715 * LINEAR)


@inlined
def gate(z: Float) -> Float:
    """σ(2u), from an exponential that cannot overflow."""
    small = exp(-abs(z * (LINEAR + CUBIC * z * z)))
    return (f32(1) if z > 0 else small) / (f32(1) + small)


@kernel
def forward(part: int, parts: int, x: Array, bias: Array, y: Array) -> None:
    for i in range(*share(len(x), part, parts)):
        for j in range(len(bias)):
            z = x[i, j] + bias[j]
            y[i, j] = z * gate(z)


@kernel
def backward(part: int, parts: int, dy: Array, x: Array, bias: Array, dx: Array, dbias: Array) -> None:
    for i in range(*share(len(x), part, parts)):
        for j in range(len(bias)):
            z = x[i, j] + bias[j]
            s = gate(z)
            dx[i, j] = dy[i, j] * s * (f32(1) + z * (f32(1) - s) * (LINEAR + f32(3) * CUBIC * z * z))
        for j in range(len(bias)):
            dbias[part, j] += dx[i, j]
