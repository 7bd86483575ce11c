"""The ops' signatures over the Numba kernels: allocate the outputs, and split the work among threads."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from npgpt_kernels.cpu import adam, attention, embedding, gelu, matmul, norm, softmax, thin
from npgpt_kernels.cpu.buffers import Buffers
from npgpt_kernels.cpu.threads import Threads
from npgpt_kernels.interface import AdamStep, Array, Batch, Dropout
from npgpt_kernels.scalars import adam_constants, mask

MULTIPLIES_PER_ELEMENT = 32  # BLAS does about so many in the time that other kernels take for an element
LOGITS_PER_CHUNK = 2**25
LARGE_TILE = 2**19  # elements of a product; BLAS repacks little for so many
NO_BIAS = np.empty(0, np.float32)


class CpuKernels:
    """Each method equals the one of the same name in `npgpt.ops.Ops`, on float32 arrays.

    With `bf16`, the large products round their operands, and matrices may be bf16 already.
    """

    def __init__(self, threads: int, bf16: bool = False) -> None:
        self.threads, self.rounded = Threads(threads), bf16 or None
        self.empty = Buffers().empty

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        before, self.rounded = self.rounded, None
        try:
            yield
        finally:
            self.rounded = before

    def embed(self, batch: Batch, tokens: Array, positions: Array, dropout: Dropout) -> Array:
        y = self.empty(len(batch.ids), tokens.shape[1])
        parts = self.threads.parts_for(y.size)
        tables = raw(tokens), raw(positions)
        self.threads.run(embedding.forward, parts, batch.ids, batch.positions, *tables, mask(dropout), y)
        return y

    def embed_backward(
        self, dy: Array, batch: Batch, dtokens: Array, dpositions: Array, dropout: Dropout
    ) -> None:
        parts = min(self.threads.parts_for(dy.size), self.threads.count)  # each reads every index
        self.threads.run(embedding.backward, parts, dy, batch.ids, mask(dropout), dtokens)
        self.threads.run(embedding.backward, parts, dy, batch.positions, mask(dropout), dpositions)

    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        y, weight, bias = self.empty(len(x), weight.shape[1]), raw(weight), NO_BIAS if bias is None else bias
        if len(x) > thin.MOST_ROWS:
            tiles = self._tiles(y, len(weight), self.threads.count)
            self.threads.run(matmul.forward, math.prod(tiles), self.rounded, tiles, x, weight, bias, y)
            return y
        parts, x = min(self.threads.parts_for(weight.size), self.threads.count), np.ascontiguousarray(x)
        if weight.strides[1] == weight.itemsize:
            self.threads.run(thin.by_rows, parts, x, weight, bias, y)
        else:
            self.threads.run(thin.by_columns, parts, x, weight.T, bias, y)
        return y

    def linear_backward(
        self, dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array | None = None
    ) -> Array:
        if dbias is not None:
            sums = self._partial_sums(dy)
            self.threads.run(matmul.sum_rows, len(sums), dy, sums)
            dbias += sums.sum(axis=0)
        return self._products_backward(dy, x, weight, dweight, self.empty(*x.shape))

    def bias_gelu(self, x: Array, bias: Array) -> Array:
        y = self.empty(*x.shape)
        self.threads.run(gelu.forward, self.threads.parts_for(x.size), x, bias, y)
        return y

    def bias_gelu_backward(self, dy: Array, x: Array, bias: Array, dbias: Array) -> Array:
        dx, sums = self.empty(*x.shape), self._partial_sums(x)
        self.threads.run(gelu.backward, len(sums), dy, x, bias, dx, sums)
        dbias += sums.sum(axis=0)
        return dx

    def attention(self, q: Array, k: Array, v: Array, batch: Batch, dropout: Dropout) -> tuple[Array, Array]:
        y, lse = self.empty(*q.shape), self.empty(*q.shape[:2])
        parts, longest = self.threads.parts_for(3 * k.size), int(np.diff(batch.offsets).max())
        self.threads.run(attention.forward, parts, q, k, v, batch.offsets, longest, mask(dropout), y, lse)
        return y, lse

    def attention_backward(
        self, dy: Array, q: Array, k: Array, v: Array, y: Array, lse: Array, batch: Batch, dropout: Dropout
    ) -> Array:
        dqkv = self.empty(len(q), 3, *q.shape[1:])
        parts, longest = self.threads.parts_for(dqkv.size), int(np.diff(batch.offsets).max())
        self.threads.run(
            attention.backward, parts, dy, q, k, v, y, lse, batch.offsets, longest, mask(dropout), dqkv
        )
        return dqkv

    def add_dropout_norm(
        self, stream: Array, branch: Array, bias: Array, gain: Array, shift: Array,
        dropout: Dropout, epsilon: float,
    ) -> tuple[Array, Array]:  # fmt: skip
        total, y = self.empty(*stream.shape), self.empty(*stream.shape)
        inputs = stream, branch, bias, gain, shift, mask(dropout), np.float32(epsilon)
        self.threads.run(norm.forward, self.threads.parts_for(y.size), *inputs, total, y)
        return total, y

    def add_dropout_norm_backward(
        self, dnext: Array, dy: Array, total: Array, gain: Array, dbias: Array, dgain: Array, dshift: Array,
        dropout: Dropout, epsilon: float, norm_first: bool,
    ) -> tuple[Array, Array]:  # fmt: skip
        dtotal, dbranch, sums = self.empty(*dy.shape), self.empty(*dy.shape), self._partial_sums(dy, 3)
        inputs = dnext, dy, total, gain, mask(dropout), np.float32(epsilon), norm_first
        self.threads.run(norm.backward, len(sums), *inputs, dtotal, dbranch, sums)
        for grad, summed in zip((dbias, dgain, dshift), sums.sum(axis=0), strict=True):
            grad += summed
        return dtotal, dbranch

    def logits(self, x: Array, tokens: Array) -> Array:
        return self.linear(x, tokens.T)

    def lm_loss(self, x: Array, tokens: Array, targets: Array) -> Array:
        losses = np.empty(len(x), np.float32)
        for rows in chunks(len(x), len(tokens)):
            self._dlogits(x[rows], tokens, targets[rows], np.zeros_like(losses[rows]), losses[rows])
        return losses

    def lm_loss_backward(
        self, dlosses: Array, x: Array, tokens: Array, targets: Array, dtokens: Array
    ) -> tuple[Array, Array]:
        losses, dx = np.empty(len(x), np.float32), self.empty(*x.shape)
        for rows in chunks(len(x), len(tokens)):
            dlogits = self._dlogits(x[rows], tokens, targets[rows], dlosses[rows], losses[rows])
            self._products_backward(dlogits, x[rows], tokens.T, dtokens.T, dx[rows])
            del dlogits  # so that the next chunk takes the same memory
        return losses, dx

    def gradient_norm(self, grads: Array) -> Array:
        sums = np.zeros(self.threads.parts_for(grads.size))
        self.threads.run(adam.sum_squares, len(sums), grads, sums)
        return np.array(np.sqrt(sums.sum()), np.float32)

    def adam(
        self, weights: Array, grads: Array, mean: Array, variance: Array, matrices: Array,
        norm: Array, step: AdamStep,
    ) -> None:  # fmt: skip
        clip = np.float32(step.max_norm / max(float(norm), step.max_norm))
        parts, buffers = self.threads.parts_for(weights.size), (weights, grads, mean, variance)
        self.threads.run(adam.update, parts, *buffers, len(matrices), clip, adam_constants(step))
        if matrices.dtype != weights.dtype:
            matrices[...] = weights[: len(matrices)]

    def _products_backward(self, dy: Array, x: Array, weight: Array, dweight: Array, dx: Array) -> Array:
        """Half of the threads or more start on large tiles of dW, and small ones of dx even out the rest."""
        count = self.threads.count
        large = max(-(-count // 2), min(2 * count, dweight.size // LARGE_TILE))
        tiles = self._tiles(dweight, len(x), large), self._tiles(dx, dy.shape[1], 2 * count)
        parts = sum(map(math.prod, tiles))
        self.threads.run(matmul.backward, parts, self.rounded, *tiles, dy, x, raw(weight), dweight, dx)
        return dx

    def _tiles(self, product: Array, depth: int, most: int) -> tuple[int, int]:
        """With few rows, it is reading the second matrix that takes the time."""
        worthwhile = self.threads.parts_for(
            depth * max(product.size // MULTIPLIES_PER_ELEMENT, product.shape[1])
        )
        return matmul.grid(*product.shape, min(most, worthwhile))

    def _partial_sums(self, x: Array, *count: int) -> Array:
        """Zeros in which each thread sums the columns of its own rows of x."""
        return np.zeros((self.threads.parts_for(x.size), *count, x.shape[1]), np.float32)

    def _dlogits(self, x: Array, tokens: Array, targets: Array, dlosses: Array, losses: Array) -> Array:
        """Fill in `losses`, and return the gradient of the logits."""
        logits = self.logits(x, tokens)
        self.threads.run(
            softmax.cross_entropy, self.threads.parts_for(logits.size), logits, targets, dlosses, losses
        )
        return logits


def raw(matrix: Array) -> Array:
    """Numba has no bf16, so the kernels get its bits."""
    return matrix.view(np.uint16) if matrix.itemsize == 2 else matrix


def chunks(rows: int, vocab_size: int) -> Iterator[slice]:
    """Even slices of the rows, each with at most about `LOGITS_PER_CHUNK` logits."""
    count = min(rows, -(-rows * vocab_size // LOGITS_PER_CHUNK))
    return (slice(rows * chunk // count, rows * (chunk + 1) // count) for chunk in range(count))
