"""Adam with clipping and decoupled weight decay, and the two learning-rate schedules  (§4.1)."""

import math

from npgpt.batch import Array
from npgpt.ops import AdamStep
from npgpt.params import Params


class Adam:
    """The optimiser's state. Its arithmetic is `Ops.adam`, and its constants are in `AdamStep`."""

    def __init__(self, params: Params) -> None:
        self.params, self.ops = params, params.backend.ops
        self.mean: Array = self.ops.xp.zeros_like(params.weights)
        self.variance: Array = self.ops.xp.zeros_like(params.weights)
        self.steps = 0  # updates made so far

    def update(self, rate: float) -> Array:
        """Apply the accumulated gradients, and zero them. Returns their norm before clipping."""
        params = self.params
        self.steps += 1
        step = AdamStep(self.steps, rate)
        norm = self.ops.gradient_norm(params.grads)
        self.ops.adam(params.weights, params.grads, self.mean, self.variance, params.matrices, norm, step)
        return norm


# A schedule gives the share of the peak rate for each step, counted from 0. No step gets 0.


def cosine_schedule(step: int, steps: int, warmup: int) -> float:
    """Pre-training: up in a straight line, then down along half a cosine."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def linear_schedule(step: int, steps: int, warmup: int) -> float:
    """Fine-tuning: up in a straight line, then down in another."""
    if step < warmup:
        return (step + 1) / warmup
    return (steps - step) / (steps - warmup)
