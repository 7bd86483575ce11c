"""Bias, dropout, the residual sum and LayerNorm, one row at a time while it is in the cache.

A loop that writes one array vectorises; one that writes several often does not. Hence the short loops.
"""

import numpy as np

from npgpt_kernels.cpu import vectors
from npgpt_kernels.cpu.jit import Float, f32, keep, kernel, row_key, share
from npgpt_kernels.interface import Array
from npgpt_kernels.scalars import Mask


@kernel
def standardize(row: Array, epsilon: Float, unit: Array) -> Float:
    """Fill in x̂ = (x - μ) / σ, and return 1 / σ."""
    mean = vectors.total(row) / f32(len(row))
    for j in range(len(row)):
        unit[j] = row[j] - mean
    inverse = f32(1) / np.sqrt(vectors.dot(unit, unit) / f32(len(row)) + epsilon)
    for j in range(len(row)):
        unit[j] *= inverse
    return inverse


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
        standardize(total[i], epsilon, y[i])
        for j in range(len(gain)):
            y[i, j] = y[i, j] * gain[j] + shift[j]


@kernel
def backward(
    part: int, parts: int, dnext: Array, dy: Array, total: Array, gain: Array, mask: Mask, epsilon: Float,
    norm_first: bool, dtotal: Array, dbranch: Array, sums: Array,
) -> None:  # fmt: skip
    """`sums[part]` takes this thread's share of dbias, dgain and dshift."""
    keys, site, threshold, scale = mask
    width = len(gain)
    dbias, dgain, dshift = sums[part, 0], sums[part, 1], sums[part, 2]
    unit, dout, dunit = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    around, through = f32(norm_first), f32(not norm_first)  # which way the stream's gradient goes
    for i in range(*share(len(dy), part, parts)):
        inverse = standardize(total[i], epsilon, unit)
        for j in range(width):
            dout[j] = dy[i, j] + through * dnext[i, j]
        for j in range(width):
            dunit[j] = dout[j] * gain[j]
        level, along = vectors.total(dunit) / f32(width), vectors.dot(dunit, unit) / f32(width)
        for j in range(width):
            dtotal[i, j] = (dunit[j] - level - unit[j] * along) * inverse + around * dnext[i, j]
        key = row_key(keys[i], site)
        for j in range(width):
            dbranch[i, j] = dtotal[i, j] * keep(key, j, threshold, scale)
        for j in range(width):
            dbias[j] += dbranch[i, j]
        for j in range(width):
            dgain[j] += dout[j] * unit[j]
            dshift[j] += dout[j]
