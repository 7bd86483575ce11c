"""The scalar arguments of the kernels, worked out once on the host and given exact types."""

import numpy as np

from npgpt_kernels.interface import AdamStep, Array, Dropout

Mask = tuple[Array, np.uint32, np.uint32, np.float32]
NO_DROPOUT: Mask = np.empty(0, np.uint32), np.uint32(0), np.uint32(0), np.float32(1)


def mask(dropout: Dropout) -> Mask:
    """The rows' keys, the site, the hash below which an element is dropped, and the survivors' scale."""
    scale = 1 / (1 - dropout.rate)
    return dropout.keys, np.uint32(dropout.site), np.uint32(dropout.threshold), np.float32(scale)


def adam_constants(step: AdamStep) -> tuple[np.float32, ...]:
    """1 - β₁, 1 - β₂, the learning rate and 1 over their bias corrections, ε, and the decay factor."""
    constants = (
        1 - step.beta1,
        1 - step.beta2,
        step.learning_rate / (1 - step.beta1**step.count),
        1 / (1 - step.beta2**step.count),
        step.epsilon,
        1 - step.learning_rate * step.weight_decay,
    )
    return tuple(map(np.float32, constants))
