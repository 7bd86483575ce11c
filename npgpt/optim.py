"""Adam with gradient clipping and decoupled weight decay, and the learning-rate schedules  (§4.1)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npgpt.batch import Array
from npgpt.errors import UserError

if TYPE_CHECKING:
    from npgpt.params import Param, Params

Schedule = Callable[[int, int, int], float]  # from (step, steps, warmup) to a share of the peak learning rate
NEVER = 1e30  # a limit that no finite gradient's norm reaches
DECAYING_SHARE = 0.6  # of a run's steps, in `wsd_schedule`


class Adam:
    """The optimiser's settings and state. The defaults are the paper's; `clip=0` turns clipping off.

    `schedule` is a name in `SCHEDULES` or a function like them, and replaces a training loop's own.
    """

    def __init__(
        self, params: Params, weight_decay: float = 0.01, betas: tuple[float, float] = (0.9, 0.999),
        clip: float = 1.0, schedule: str | Schedule | None = None,
    ) -> None:  # fmt: skip
        if not (len(betas) == 2 and 0 <= min(betas) <= max(betas) < 1 and weight_decay >= 0 and clip >= 0):
            raise UserError("Adam takes two betas from 0 to under 1, and a weight_decay and clip from 0.")
        if isinstance(schedule, str) and schedule not in SCHEDULES:
            raise UserError(f"There is no schedule {schedule!r}. The schedules are {', '.join(SCHEDULES)}.")
        self.params, self.ops = params, params.backend.ops
        self.weight_decay, self.betas, self.clip = weight_decay, betas, clip or NEVER
        self.schedule = SCHEDULES[schedule] if isinstance(schedule, str) else schedule
        self.steps = 0  # updates made so far
        self.earlier_steps = 0  # those of them that came before these moments, in a run that was extended
        self.allocate()

    def allocate(self) -> None:
        self.mean: Array = self.ops.xp.zeros_like(self.params.weights)  # m, the first moment
        self.variance: Array = self.ops.xp.zeros_like(self.params.weights)  # v, the second moment

    def state(self, param: Param) -> dict[str, Array]:
        """What a checkpoint must keep for a parameter, besides its weights."""
        return {"mean": param.view(self.mean), "variance": param.view(self.variance)}

    def learning_rate(self, peak: float, steps: int, warmup: int, default: Schedule | None = None) -> float:
        """For the next update, in a run of so many steps."""
        return peak * (self.schedule or default or cosine_schedule)(self.steps, steps, warmup)

    def update(self, rate: float) -> Array:
        """Apply the accumulated gradients at this learning rate, and zero them. Returns their norm."""
        self.steps += 1
        norm = self.ops.gradient_norm(self.params.grads)
        count = self.steps - self.earlier_steps
        self.apply(AdamStep(count, rate, *self.betas, self.weight_decay, self.clip), norm)
        return norm

    def apply(self, step: AdamStep, norm: Array) -> None:
        params = self.params
        self.ops.adam(params.weights, params.grads, self.mean, self.variance, params.matrices, norm, step)


@dataclass(frozen=True)
class AdamStep:
    """The numbers behind one update."""

    count: int  # from 1
    learning_rate: float
    beta1: float
    beta2: float
    weight_decay: float
    max_norm: float
    epsilon: float = 1e-8


def gradient_norm(grads: Array) -> Array:
    """‖g‖, as an array of no dimensions, which can stay on the device."""
    return (grads * grads).sum() ** 0.5


def adam(
    weights: Array, grads: Array, mean: Array, variance: Array, matrices: Array, norm: Array, step: AdamStep
) -> None:
    """m = β₁ m + (1 - β₁) g;  v = β₂ v + (1 - β₂) g²;  w -= learning rate · (m̂ / (√v̂ + ε) + decay · w).

    All in place, on the flat buffers. `matrices` is the leading part of `weights`, the part that decays,
    as the ops read it: the same memory, or a copy in a narrower type, which is refreshed here.
    """
    decayed = slice(len(matrices))
    grads *= step.max_norm / norm.clip(step.max_norm, None)
    mean += (1 - step.beta1) * (grads - mean)
    variance += (1 - step.beta2) * (grads * grads - variance)
    unbiased_mean = mean / (1 - step.beta1**step.count)
    unbiased_variance = variance / (1 - step.beta2**step.count)
    weights[decayed] *= 1 - step.learning_rate * step.weight_decay
    weights -= step.learning_rate * unbiased_mean / (unbiased_variance**0.5 + step.epsilon)
    matrices[...] = weights[decayed]
    grads.fill(0)


# Steps are counted from 0, and none gets a learning rate of 0.


def cosine_schedule(step: int, steps: int, warmup: int) -> float:
    """Linear warm-up, then cosine decay: the paper's pre-training."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def linear_schedule(step: int, steps: int, warmup: int) -> float:
    """Linear warm-up, then linear decay: the paper's fine-tuning."""
    if step < warmup:
        return (step + 1) / warmup
    return (steps - step) / (steps - warmup)


def constant_schedule(step: int, steps: int, warmup: int) -> float:
    """Linear warm-up, and no decay."""
    return (step + 1) / warmup if step < warmup else 1.0


def wsd_schedule(step: int, steps: int, warmup: int) -> float:
    """Warm-up, steady, decay (Hu et al., 2024): the peak holds until a linear decay ends the run."""
    return min(constant_schedule(step, steps, warmup), (steps - step) / (DECAYING_SHARE * steps))


SCHEDULES: dict[str, Schedule] = {
    "cosine": cosine_schedule,
    "linear": linear_schedule,
    "constant": constant_schedule,
    "wsd": wsd_schedule,
}
