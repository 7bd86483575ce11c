"""What stands on the last layer's states: the language-model loss and the task head.

Shapes: B examples, K sequences in each, C outputs; the rest as in ops.py.
"""

import numpy as np

from npgpt.backend import Backend
from npgpt.batch import Array, Dropout
from npgpt.config import Config
from npgpt.layers import Backward, dropout_site
from npgpt.model import Transformer
from npgpt.params import Params


def language_model_loss(
    network: Transformer, states: Array, targets: Array, weights: Array
) -> tuple[Array, Array]:
    """L₁ = -Σ weight · log P(target | the tokens before it)  (equation 1). Returns L₁ and dstates."""
    backend, tokens = network.backend, network.tokens
    targets, weights = backend.upload(targets.astype("int32")), backend.upload(weights.astype(backend.dtype))
    losses, dstates = backend.ops.lm_loss_backward(weights, states, tokens.data, targets, tokens.grad)
    return (weights * losses).sum(), dstates


def next_token_losses(network: Transformer, states: Array, targets: Array) -> Array:
    """-log P(target), for each state. On the host."""
    backend = network.backend
    losses = backend.ops.lm_loss(states, network.tokens.data, backend.upload(targets.astype(np.int32)))
    return backend.download(losses)


class TaskHead:
    """scores = dropout(h) W_y + b, where h is the state at the extract token  (equation 3, Figure 1).

    An example's K states are added together, or in multiple choice each gives one of K scores.
    """

    def __init__(self, params: Params, config: Config, outputs: int, multiple_choice: bool = False) -> None:
        self.backend, self.rate, self.site = params.backend, config.dropout, dropout_site("head")
        self.multiple_choice = multiple_choice
        self.weight = params.matrix("head.weight", config.width, outputs)
        self.bias = params.vector("head.bias", outputs)

    def __call__(self, states: Array, keys: Array | None = None) -> tuple[Array, Backward]:
        """From (B, K, D) states to (B, C) or (B, K) scores. With the examples' `keys`, dropout is on."""
        ops, weight, bias = self.backend.ops, self.weight, self.bias
        examples, _, width = states.shape
        h = states.astype(weight.master.dtype)  # the head is tiny, so it never works in bf16
        h = h.reshape(-1, width) if self.multiple_choice else h.sum(axis=1)
        rate, keys = (0.0, np.zeros(examples, np.uint32)) if keys is None else (self.rate, keys)
        # One mask serves all the choices of an example, so that dropout favours none of them.
        dropout = Dropout(rate, self.backend.upload(keys.repeat(len(h) // examples)), self.site)
        x = ops.dropout(h, dropout)
        y = x @ weight.master + bias.master

        def backward(dscores: Array) -> Array:
            dy = dscores.reshape(y.shape)
            weight.grad += x.T @ dy
            bias.grad += dy.sum(axis=0)
            dstates = ops.xp.empty_like(states)
            dstates[...] = ops.dropout(dy @ weight.master.T, dropout).reshape(examples, -1, width)
            return dstates

        return y.reshape(examples, -1), backward


def task_loss(backend: Backend, scores: Array, labels: Array, weight: float) -> tuple[Array, Array]:
    """L₂ = -Σ weight · log P(label)  (equation 4), or Σ weight · (score - label)² for labels that are real.

    Returns L₂ and dscores.
    """
    if labels.dtype.kind == "f":
        errors = scores - backend.upload(labels.astype(scores.dtype)[:, None])  # (B, 1)
        return weight * (errors * errors).sum(), 2 * weight * errors
    ops, labels = backend.ops, backend.upload(labels)
    weights = ops.xp.full(len(labels), weight, scores.dtype)
    loss = weight * ops.cross_entropy(scores, labels).sum()
    return loss, ops.cross_entropy_backward(weights, scores, labels)
