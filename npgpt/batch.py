"""Packed batches, and the counter-based dropout that travels with them.

Sequences lie end to end, so no arithmetic is spent on padding. A dropout mask is a hash of
(seed, step, sequence, position, site, element): nothing is stored for the backward pass, and a mask
does not depend on how a batch is split among micro-batches or threads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npgpt.errors import UserError

Array = NDArray[Any]  # a NumPy or a CuPy array

GOLDEN = np.uint32(0x9E3779B9)  # 2³² / φ, whose multiples spread evenly over 32 bits


def mix(x: Array) -> Array:
    """Scramble 32-bit integers, with MurmurHash3's finaliser."""
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return x ^ (x >> np.uint32(16))


def fold(key: Array, counter: Array) -> Array:
    """A new key for each value of a counter."""
    return mix(key + counter.astype(np.uint32) * GOLDEN)


@dataclass(frozen=True)
class Dropout:
    """Everything that decides one mask."""

    rate: float
    keys: Array  # (rows,) uint32
    site: int  # which of the model's dropouts this is

    @property
    def threshold(self) -> int:
        """An element is dropped when its hash is below this."""
        return int(self.rate * 2**32)

    def kept(self, elements: Array, rows: slice = slice(None)) -> Array:
        """Whether each of the numbered `elements` survives, in each row: (rows, *elements.shape)."""
        keys = mix(self.keys[rows] ^ np.uint32(self.site))
        return fold(keys.reshape(-1, *[1] * elements.ndim), elements) >= np.uint32(self.threshold)


class Cache:
    """What the layers keep of one sequence's first `length` tokens, so that the next need not repeat them."""

    def __init__(self, xp: ModuleType, context: int) -> None:
        self.xp, self.context, self.length = xp, context, 0
        self.buffers: dict[object, Array] = {}  # one for each layer, made once

    def extend(self, layer: object, rows: Array) -> Array:
        if layer not in self.buffers:
            self.buffers[layer] = self.xp.empty((self.context, *rows.shape[1:]), rows.dtype)
        whole = self.buffers[layer][: self.length + len(rows)]
        whole[self.length :] = rows
        return whole


@dataclass(frozen=True)
class Batch:
    """S sequences of N tokens in all. The arrays are on the device; `bounds` is on the host."""

    ids: Array  # (N,)
    positions: Array  # (N,) each token's place in its own sequence
    by_id: Array  # (N,) the rows sorted by id, so that a kernel can sum a token's gradients in order
    offsets: Array  # (S + 1,) where each sequence starts, then N
    bounds: tuple[int, ...]  # the same numbers as `offsets`
    keys: Array  # (N,) a hash of (seed, step, sequence, position)
    training: bool
    cache: Cache | None  # in generation, where the batch is one sequence's next tokens

    @property
    def sequences(self) -> list[slice]:
        """The rows of each sequence."""
        return [slice(start, stop) for start, stop in pairwise(self.bounds)]

    def dropout(self, rate: float, site: int) -> Dropout:
        return Dropout(rate if self.training else 0.0, self.keys, site)

    def with_past(self, layer: object, rows: Array) -> Array:
        """A layer's rows for these tokens, after those that it gave for any earlier ones."""
        return self.cache.extend(layer, rows) if self.cache else rows


def sequence_keys(seed: int, step: int, count: int) -> Array:
    """A dropout key for each sequence of a step's whole batch."""
    step_key = np.random.SeedSequence([seed, step]).generate_state(1)
    return fold(step_key, np.arange(count))


def pack(
    sequences: Sequence[Array],
    upload: Callable[[Array], Array],
    keys: Array | None = None,
    cache: Cache | None = None,
) -> Batch:
    """Lay sequences end to end. With `keys` the batch is for training; without, dropout is off."""
    lengths = [len(sequence) for sequence in sequences]
    bounds = (0, *accumulate(lengths))
    ids = np.concatenate(sequences).astype(np.int32)
    positions = (np.arange(len(ids)) - np.repeat(bounds[:-1], lengths)).astype(np.int32)
    positions += cache.length if cache else 0
    token_keys = np.zeros(len(ids), np.uint32) if keys is None else fold(np.repeat(keys, lengths), positions)
    by_id = np.argsort(ids.astype(np.min_scalar_type(ids.max())), kind="stable")  # fast for 16 bits
    return Batch(
        ids=upload(ids),
        positions=upload(positions),
        by_id=upload(by_id.astype(np.int32)),
        offsets=upload(np.array(bounds, np.int32)),
        bounds=bounds,
        keys=upload(token_keys),
        training=keys is not None,
        cache=cache,
    )


def check_ids(ids: Array, vocab_size: int) -> None:
    """Refuse bad ids while they are on the host: kernels check nothing, and CuPy wraps around."""
    if ids.dtype.kind not in "iu":
        raise UserError(f"Token ids must be whole numbers, not {ids.dtype}.")
    for extreme in (ids.min(), ids.max()):
        if not 0 <= extreme < vocab_size:
            raise UserError(f"Token id {extreme} is outside the vocabulary, 0 to {vocab_size - 1}.")
