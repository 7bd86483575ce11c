"""Causal attention, a block of queries at a time.

A block's scores against the keys so far fit in the cache. They are never stored, and the scores
above the diagonal blocks are never computed. Each (sequence, head) pair is one thread's task.
"""

import numpy as np

from npgpt_kernels.cpu.blas import gemm
from npgpt_kernels.cpu.jit import exp, f32, keep, kernel, row_key
from npgpt_kernels.cpu.softmax import exponentiate
from npgpt_kernels.cpu.vectors import dot
from npgpt_kernels.interface import Array
from npgpt_kernels.scalars import Mask

BLOCK = 64  # queries


@kernel
def forward(
    part: int, parts: int, q: Array, k: Array, v: Array, offsets: Array, key_rows: Array, longest: int,
    mask: Mask, y: Array, lse: Array,
) -> None:  # fmt: skip
    """`key_rows` has where each sequence's keys start and stop, and `longest` is the most that one has."""
    keys, site, threshold, survivor = mask
    heads, scale = q.shape[1], f32(q.shape[2] ** -0.5)
    scratch = np.empty(BLOCK * longest, np.float32)
    for task in range(part, (len(offsets) - 1) * heads, parts):
        start, stop, head = offsets[task // heads], offsets[task // heads + 1], task % heads
        own = slice(key_rows[task // heads, 0], key_rows[task // heads, 1])
        K, V = k[own, head], v[own, head]
        for first in range(start, stop, BLOCK):
            last = min(first + BLOCK, stop)
            rows, seen = last - first, len(K) - (stop - last)
            P = scratch[: rows * seen].reshape(rows, seen)
            gemm(scale, q[first:last, head], K[:seen].T, f32(0), P)
            for i in range(rows):
                visible = seen - rows + i + 1
                row, key = P[i, :visible], row_key(keys[first + i], site)
                total, lse[first + i, head] = exponentiate(row)
                factor = survivor / total
                for j in range(visible):
                    row[j] *= keep(key, j * heads + head, threshold, factor)
                P[i, visible:] = 0
            gemm(f32(1), P, V[:seen], f32(0), y[first:last, head])


@kernel
def backward(
    part: int, parts: int, dy: Array, q: Array, k: Array, v: Array, y: Array, lse: Array, offsets: Array,
    longest: int, mask: Mask, dqkv: Array,
) -> None:  # fmt: skip
    keys, site, threshold, survivor = mask
    heads, scale = q.shape[1], f32(q.shape[2] ** -0.5)
    scratch = np.empty((2, BLOCK * longest), np.float32)
    for task in range(part, (len(offsets) - 1) * heads, parts):
        start, stop, head = offsets[task // heads], offsets[task // heads + 1], task % heads
        # The last block goes first: it sees every key, so it sets all of dK and dV, and the others add.
        for last in range(stop, start, -BLOCK):
            first, beta = max(last - BLOCK, start), f32(last != stop)
            rows, seen = last - first, last - start
            Q, dY, K, V = q[first:last, head], dy[first:last, head], k[start:last, head], v[start:last, head]
            P = scratch[0, : rows * seen].reshape(rows, seen)
            dS = scratch[1, : rows * seen].reshape(rows, seen)
            gemm(scale, Q, K.T, f32(0), P)
            gemm(f32(1), dY, V.T, f32(0), dS)
            for i in range(rows):
                visible, token = seen - rows + i + 1, first + i
                key, level = row_key(keys[token], site), lse[token, head]
                along = dot(y[token, head], dy[token, head])
                for j in range(visible):
                    p, kept = exp(P[i, j] - level), keep(key, j * heads + head, threshold, survivor)
                    dS[i, j] = p * (dS[i, j] * kept - along)
                    P[i, j] = p * kept
                P[i, visible:] = 0
                dS[i, visible:] = 0
            gemm(scale, dS, K, f32(0), dqkv[first:last, 0, head])
            gemm(scale, dS.T, Q, beta, dqkv[start:last, 1, head])
            gemm(f32(1), P.T, dY, beta, dqkv[start:last, 2, head])
