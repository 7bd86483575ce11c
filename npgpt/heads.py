"""What stands on the last layer's states: the language-model loss and the task head.

Shapes: B examples, C outputs; the rest as in ops.py.
"""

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


class TaskHead:
    """scores = dropout(h) W_y + b, where h is the state at the extract token  (equation 3)."""

    def __init__(self, params: Params, config: Config, outputs: int) -> None:
        self.ops, self.rate, self.site = params.backend.ops, config.dropout, dropout_site("head")
        self.weight = params.matrix("head.weight", config.width, outputs)
        self.bias = params.vector("head.bias", outputs)

    def __call__(self, states: Array, keys: Array | None = None) -> tuple[Array, Backward]:
        """From (B, D) states to (B, C) scores. With the examples' `keys`, dropout is on."""
        ops, weight, bias = self.ops, self.weight, self.bias
        dropout = None if keys is None else Dropout(self.rate, keys, self.site)
        # The head is tiny, so it works in the weights' own precision whatever the layers below use.
        x = states.astype(weight.master.dtype)
        x = ops.dropout(x, dropout) if dropout else x
        scores = x @ weight.master + bias.master

        def backward(dscores: Array) -> Array:
            weight.grad += x.T @ dscores
            bias.grad += dscores.sum(axis=0)
            dx = dscores @ weight.master.T
            return (ops.dropout(dx, dropout) if dropout else dx).astype(states.dtype)

        return scores, backward
