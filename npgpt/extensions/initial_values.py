"""Initial values from which a short run learns much faster than from the paper's N(0, 0.02)."""

import math
from collections.abc import Iterator

import numpy as np

from npgpt.batch import Array
from npgpt.model import Transformer

POSITION_AMPLITUDE = 1.5
LOGIT_SCALE = 1.4  # about the standard deviation of the first logits


def tuned_values(network: Transformer, word_vectors: Array, seed: int) -> Iterator[tuple[str, Array]]:
    """The tensors that depart from the paper's. `word_vectors` is (V, D), with an RMS of 1.

    The embeddings start as large as a norm's output, so that the first block's branches do not drown them.
    The token table is also the output layer, so the last norm's gain scales the logits back down.
    """
    params, config = network.params, network.config
    yield "embedding.tokens", word_vectors + params.initial_value("embedding.tokens", seed)
    if "embedding.positions" in params.named:
        yield "embedding.positions", POSITION_AMPLITUDE * sinusoids(config.context, config.width)
    gains = [name for name in params.named if name.endswith(".gain")]
    yield gains[-1], np.full(config.width, LOGIT_SCALE / math.sqrt(config.width))


def sinusoids(positions: int, width: int) -> Array:
    """Near positions start alike (Vaswani et al., 2017), so attention soon finds the previous tokens."""
    columns = np.arange(width)
    frequencies = 1000.0 ** (-(columns // 2 * 2) / width)
    angles = np.arange(positions)[:, None] * frequencies
    return np.where(columns % 2, np.cos(angles), np.sin(angles))
