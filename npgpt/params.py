"""Parameters as views into flat buffers, so that clipping and Adam are one pass each."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from npgpt.backend import Backend
from npgpt.batch import Array

ALIGNMENT = 64  # every parameter starts at a multiple of this, as vector loads and tensor cores like
INITIAL_STD = 0.02  # §4.1


@dataclass
class Param:
    """A weight and its gradient. The arrays exist once `Params.allocate` has run."""

    shape: tuple[int, ...]
    fill: float | None  # the initial value; None for a matrix, which starts at random and decays
    start: int = field(init=False)  # its place in the flat buffers
    master: Array = field(init=False)  # what the optimiser updates
    data: Array = field(init=False)  # what the ops read: the master, or for a matrix maybe a bf16 copy
    grad: Array = field(init=False)

    def view(self, flat: Array) -> Array:
        """This parameter's part of any flat buffer."""
        return flat[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Params:
    """All of a model's parameters. Layers declare theirs; `allocate` then lays them out, matrices first."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.named: dict[str, Param] = {}

    def matrix(self, name: str, rows: int, columns: int) -> Param:
        return self.named.setdefault(name, Param((rows, columns), None))

    def vector(self, name: str, size: int, fill: float = 0.0) -> Param:
        return self.named.setdefault(name, Param((size,), fill))

    @property
    def count(self) -> int:
        return sum(math.prod(param.shape) for param in self.named.values())

    def allocate(self) -> None:
        matrices = [param for param in self.named.values() if param.fill is None]
        vectors = [param for param in self.named.values() if param.fill is not None]
        decayed = lay_out(matrices, 0)
        size = lay_out(vectors, decayed)

        xp, dtype = self.backend.ops.xp, self.backend.dtype
        self.weights: Array = xp.zeros(size, dtype)
        self.grads: Array = xp.zeros(size, dtype)
        narrow = self.backend.matrix_dtype or self.backend.activation_dtype
        self.matrices = self.weights[:decayed].astype(narrow, copy=False)
        for param in self.named.values():
            param.master, param.grad = param.view(self.weights), param.view(self.grads)
            param.data = param.view(self.matrices) if param.fill is None else param.master

    def initial_value(self, name: str, seed: int) -> Array:
        """N(0, 0.02) for a matrix. Each has its own stream, so it starts alike whatever else is loaded."""
        param = self.named[name]
        if param.fill is not None:
            return np.full(param.shape, param.fill)
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return INITIAL_STD * rng.standard_normal(param.shape, dtype=np.float32)

    def assign(self, name: str, value: Array) -> None:
        """Set a parameter from a host array."""
        param = self.named[name]
        param.master[...] = self.backend.ops.xp.asarray(value)
        if param.data.dtype != param.master.dtype:
            param.data[...] = param.master

    def load(self, tensors: Iterable[tuple[str, Array]] = (), seed: int = 0) -> None:
        """Take the named tensors, one at a time, and give every other parameter its initial value."""
        missing = set(self.named)
        for name, value in tensors:
            self.assign(name, value)
            missing.discard(name)
        for name in missing:
            self.assign(name, self.initial_value(name, seed))


def lay_out(params: list[Param], start: int) -> int:
    """Place `params` one after another from `start`, and return where they end."""
    for param in params:
        param.start = start
        start += math.ceil(math.prod(param.shape) / ALIGNMENT) * ALIGNMENT
    return start
