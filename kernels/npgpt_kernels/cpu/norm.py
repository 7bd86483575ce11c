"""Bias, dropout, the residual sum and LayerNorm, one row at a time while it is in the cache.

A loop that writes one array vectorises; one that writes several often does not. Hence the short loops.
"""

import numpy as np

from npgpt_kernels.cpu.jit import Float, f32, keep, kernel, row_key, share
from npgpt_kernels.interface import Array
from npgpt_kernels.scalars import Mask


@kernel
def moments(row: Array, epsilon: Float) -> tuple[Float, Float]:
    """μ and 1 / σ."""
    total, squares = f32(0), f32(0)
    for j in range(len(row)):
        total += row[j]
    mean = total / f32(len(row))
    for j in range(len(row)):
        squares += (row[j] - mean) * (row[j] - mean)
    return mean, f32(1) / np.sqrt(squares / f32(len(row)) + epsilon)


@kernel
def forward(
    part: int, parts: int, stream: Array, branch: Array, bias: Array, gain: Array, shift: Array,
    mask: Mask, epsilon: Float, total: Array, y: Array,
) -> None:  # fmt: skip
    keys, site, threshold, scale = mask
    for i in range(*share(len(y), part, parts)):
        key = row_key(keys[i], site)
        for j in range(len(gain)):
            total[i, j] = stream[i, j] + (branch[i, j] + bias[j]) * keep(key, j, threshold, scale)
        mean, inverse = moments(total[i], epsilon)
        for j in range(len(gain)):
            y[i, j] = (total[i, j] - mean) * inverse * gain[j] + shift[j]


@kernel
def backward(
    part: int, parts: int, dnext: Array, dy: Array, total: Array, gain: Array, mask: Mask, epsilon: Float,
    norm_first: bool, dtotal: Array, dbranch: Array, sums: Array,
) -> None:  # fmt: skip
    """`sums[part]` takes this thread's share of dbias, dgain and dshift."""
    keys, site, threshold, scale = mask
    width = len(gain)
    dbias, dgain, dshift = sums[part, 0], sums[part, 1], sums[part, 2]
    unit, dout = np.empty(width, np.float32), np.empty(width, np.float32)
    around, through = f32(norm_first), f32(not norm_first)  # which way the stream's gradient goes
    for i in range(*share(len(dy), part, parts)):
        mean, inverse = moments(total[i], epsilon)
        for j in range(width):
            unit[j] = (total[i, j] - mean) * inverse
        for j in range(width):
            dout[j] = dy[i, j] + through * dnext[i, j]
        level, along = f32(0), f32(0)
        for j in range(width):
            level += dout[j] * gain[j]
            along += dout[j] * gain[j] * unit[j]
        level, along = level / f32(width), along / f32(width)
        for j in range(width):
            dtotal[i, j] = (dout[j] * gain[j] - level - unit[j] * along) * inverse + around * dnext[i, j]
        key = row_key(keys[i], site)
        for j in range(width):
            dbranch[i, j] = dtotal[i, j] * keep(key, j, threshold, scale)
        for j in range(width):
            dbias[j] += dbranch[i, j]
        for j in range(width):
            dgain[j] += dout[j] * unit[j]
            dshift[j] += dout[j]
