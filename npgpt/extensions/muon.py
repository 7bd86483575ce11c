"""Muon (Jordan et al., 2024): momentum, orthogonalized, for the blocks' matrices, and Adam for the rest.

A gradient matrix is mostly a few strong directions. With its singular values all set to 1, the weak
directions are learned as fast as those.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.ops import AdamStep
from npgpt.optim import Adam
from npgpt.params import Param

UPDATE_RMS = 0.2  # about that of Adam's updates, so that one learning rate serves both (Liu et al., 2025)

# Each Newton-Schulz step's a, b and c, fitted as Amsel et al. (2025) do, with 2% to spare for rounding.
# Three steps map singular values in [0.005, 1] into [0.48, 1.52], and four map [0.003, 1] into [0.77, 1.23].
THREE_STEPS = [(7.436, -20.369, 14.358), (4.081, -3.369, 0.715), (3.216, -2.388, 0.491)]
FOUR_STEPS = [*THREE_STEPS[:2], (3.649, -2.877, 0.603), (2.525, -1.808, 0.409)]
SMALL_SIDE = 256  # up to this many singular values, three steps learn almost as well as more do


class Muon(Adam):
    """Takes Adam's settings. The first beta is also Muon's momentum."""

    rates: Mapping[str, float] = {}  # by name, what to multiply a parameter's learning rate by

    def allocate(self) -> None:
        """A block's matrix has no second moment, so Muon takes less memory than Adam."""
        zeros_like = self.ops.xp.zeros_like
        self.moments: dict[int, dict[str, Array]] = {}  # by a parameter's place in the flat buffers
        for name, param in self.params.trainable.items():
            in_a_block = param.is_matrix and name.startswith("blocks.")
            kinds = ["momentum"] if in_a_block else ["mean", "variance"]
            self.moments[param.start] = {kind: zeros_like(param.master) for kind in kinds}

    def state(self, param: Param) -> dict[str, Array]:
        return self.moments[param.start]

    def apply(self, step: AdamStep, norm: Array) -> None:
        clipping = step.max_norm / norm.clip(step.max_norm, None)
        for name, param in self.params.trainable.items():
            rate = self.rates.get(name, 1)
            own = replace(
                step, learning_rate=step.learning_rate * rate, weight_decay=step.weight_decay / rate
            )
            if "momentum" in self.state(param):
                self.muon(param, own, clipping)
            else:
                self.adam(param, own, norm)
            param.refresh()

    def muon(self, param: Param, step: AdamStep, clipping: Array) -> None:
        """m = β m + g;  W -= rate · (0.2 √max(rows, columns) · orthogonalize(g + β m) + decay · W)."""
        grad, momentum = param.grad, self.state(param)["momentum"]
        grad *= clipping
        momentum *= step.beta1
        momentum += grad
        grad += step.beta1 * momentum  # Nesterov's look-ahead
        update = orthogonalize(self.params.backend, grad)
        update *= step.learning_rate * UPDATE_RMS * math.sqrt(max(param.shape))
        param.master *= 1 - step.learning_rate * step.weight_decay
        param.master -= update
        grad.fill(0)

    def adam(self, param: Param, step: AdamStep, norm: Array) -> None:
        weights, grads = param.master.reshape(-1), param.grad.reshape(-1)
        mean, variance = (moment.reshape(-1) for moment in self.state(param).values())
        decayed = len(weights) if param.is_matrix else 0
        self.ops.adam(weights, grads, mean, variance, decayed, norm, step)


def orthogonalize(backend: Backend, x: Array) -> Array:
    """About U Vᵀ, where x = U S Vᵀ, by Newton-Schulz steps:  X ← (a + b G + c G²) X, with G = X Xᵀ.

    A step leaves U and V alone, and maps each singular value s to a s + b s³ + c s⁵.
    Together the steps bring them all near 1.
    """
    ops, wide, narrow = backend.ops, backend.dtype, backend.activation_dtype
    x = x * (1 / (ops.gradient_norm(x.reshape(-1)) + 1e-20))  # now no singular value is above 1
    x = x.astype(narrow, copy=False)
    tall = x.shape[0] > x.shape[1]  # then G = Xᵀ X is smaller, and the polynomial goes on the right
    steps = THREE_STEPS if min(x.shape) <= SMALL_SIDE else FOUR_STEPS
    for number, (a, b, c) in enumerate(steps):
        gram = ops.linear(x.T, x) if tall else ops.linear(x, x.T)
        polynomial = ops.linear(gram, gram).astype(wide, copy=False)
        if number == 0:  # ‖G²‖^¼ bounds the singular values more closely, so this step divides X by it too
            scale: Any = (ops.gradient_norm(polynomial.reshape(-1)) + 1e-20) ** -0.25
            a, b, c = a * scale, b * scale**3, c * scale**5
        polynomial *= c
        polynomial += b * gram.astype(wide, copy=False)
        polynomial.reshape(-1)[:: len(gram) + 1] += a  # the diagonal
        polynomial = polynomial.astype(narrow, copy=False)
        x = ops.linear(x, polynomial) if tall else ops.linear(polynomial, x)
    return x.astype(wide, copy=False)
