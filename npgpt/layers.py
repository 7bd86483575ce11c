"""The layers. Each owns its parameters, and a call returns its output and a `backward` closure.

Nothing from a call is stored on a layer: what the backward pass needs lives in the closure.
The shape letters are those of ops.py.
"""

import zlib
from collections.abc import Callable

from npgpt.batch import Array, Batch
from npgpt.config import Config
from npgpt.params import Params

Backward = Callable[[Array], Array]
SubLayer = Callable[[Array, Batch], tuple[Array, Backward]]
Pair = tuple[Array, Array]


def dropout_site(name: str) -> int:
    """A number that sets one layer's masks apart from the others'."""
    return zlib.crc32(name.encode())


class Embedding:
    """h₀ = Wₑ[id] + Wₚ[position], with learned positions  (§3.1, §4.1)."""

    def __init__(self, params: Params, name: str, config: Config) -> None:
        self.ops, self.config, self.site = params.backend.ops, config, dropout_site(name)
        self.tokens = params.matrix(f"{name}.tokens", config.vocab_size, config.width)
        self.positions = params.matrix(f"{name}.positions", config.context, config.width)

    def __call__(self, batch: Batch) -> tuple[Array, Callable[[Array], None]]:
        ops, tokens, positions = self.ops, self.tokens, self.positions
        dropout = batch.dropout(self.config.dropout, self.site)
        y = ops.embed(batch, tokens.data, positions.data, dropout)  # (N, D)

        def backward(dy: Array) -> None:
            ops.embed_backward(dy, batch, tokens.grad, positions.grad, dropout)

        return y, backward


class Attention:
    """Masked multi-head self-attention (§3.1). `Residual` adds the bias of the last projection."""

    def __init__(self, params: Params, name: str, config: Config) -> None:
        self.ops, self.config, self.site = params.backend.ops, config, dropout_site(name)
        self.qkv = params.matrix(f"{name}.qkv", config.width, 3 * config.width)
        self.bias = params.vector(f"{name}.qkv_bias", 3 * config.width)
        self.project = params.matrix(f"{name}.project", config.width, config.width)

    def __call__(self, x: Array, batch: Batch) -> tuple[Array, Backward]:
        ops, qkv, bias, project = self.ops, self.qkv, self.bias, self.project
        dropout = batch.dropout(self.config.dropout, self.site)
        split = ops.linear(x, qkv.data, bias.data).reshape(len(x), 3, self.config.heads, -1)
        seen = batch.with_past(self, split)  # the key-value cache; in training, just `split`
        q, k, v = split[:, 0], seen[:, 1], seen[:, 2]  # (N, H, E)
        heads, lse = ops.attention(q, k, v, batch, dropout)
        joined = heads.reshape(x.shape)  # (N, D)
        y = ops.linear(joined, project.data)

        def backward(dy: Array) -> Array:
            djoined = ops.linear_backward(dy, joined, project.data, project.grad)
            dsplit = ops.attention_backward(djoined.reshape(q.shape), q, k, v, heads, lse, batch, dropout)
            return ops.linear_backward(dsplit.reshape(len(x), -1), x, qkv.data, qkv.grad, bias.grad)

        return y, backward


class FeedForward:
    """y = GELU(x W₁ + b₁) W₂, at each position alone (§3.1). `Residual` adds b₂."""

    def __init__(self, params: Params, name: str, config: Config) -> None:
        self.ops = params.backend.ops
        self.expand = params.matrix(f"{name}.expand", config.width, config.feed_forward)
        self.bias = params.vector(f"{name}.expand_bias", config.feed_forward)
        self.project = params.matrix(f"{name}.project", config.feed_forward, config.width)

    def __call__(self, x: Array, batch: Batch) -> tuple[Array, Backward]:
        ops, expand, bias, project = self.ops, self.expand, self.bias, self.project
        hidden = ops.linear(x, expand.data)  # (N, F)
        active = ops.bias_gelu(hidden, bias.data)
        y = ops.linear(active, project.data)  # (N, D)

        def backward(dy: Array) -> Array:
            dactive = ops.linear_backward(dy, active, project.data, project.grad)
            dhidden = ops.bias_gelu_backward(dactive, hidden, bias.data, bias.grad)
            return ops.linear_backward(dhidden, x, expand.data, expand.grad)

        return y, backward


class Residual:
    """y = LayerNorm(stream + dropout(sublayer(x) + b)): half of a block in the paper's Figure 1.

    In GPT-1 the residual stream goes on from y, so `stream` and `x` are always the same array.
    In GPT-2 it goes on from the sum, and only the next sub-layer sees y.
    """

    def __init__(self, params: Params, name: str, config: Config, sublayer: SubLayer) -> None:
        self.ops, self.config, self.site = params.backend.ops, config, dropout_site(f"{name}.residual")
        self.sublayer = sublayer
        self.bias = params.vector(f"{name}.project_bias", config.width)
        self.gain = params.vector(f"{name}.gain", config.width, fill=1.0)
        self.shift = params.vector(f"{name}.shift", config.width)

    def __call__(self, stream: Array, x: Array, batch: Batch) -> tuple[Pair, Callable[[Array, Array], Pair]]:
        ops, bias, gain, shift = self.ops, self.bias, self.gain, self.shift
        epsilon, norm_first = self.config.epsilon, self.config.norm_first
        dropout = batch.dropout(self.config.dropout, self.site)
        branch, sublayer_backward = self.sublayer(x, batch)
        total, y = ops.add_dropout_norm(stream, branch, bias.data, gain.data, shift.data, dropout, epsilon)

        def backward(dnext: Array, dy: Array) -> Pair:
            dstream, dbranch = ops.add_dropout_norm_backward(
                dnext, dy, total, gain.data, bias.grad, gain.grad, shift.grad, dropout, epsilon, norm_first
            )
            return dstream, sublayer_backward(dbranch)

        return (total if norm_first else y, y), backward


class Norm:
    """LayerNorm by itself. Only GPT-2 needs one, between the embeddings and the first sub-layer."""

    def __init__(self, params: Params, name: str, config: Config) -> None:
        self.ops, self.epsilon = params.backend.ops, config.epsilon
        self.gain = params.vector(f"{name}.gain", config.width, fill=1.0)
        self.shift = params.vector(f"{name}.shift", config.width)

    def __call__(self, x: Array) -> tuple[Array, Backward]:
        ops, gain, shift = self.ops, self.gain, self.shift
        y = ops.norm(x, gain.data, shift.data, self.epsilon)

        def backward(dy: Array) -> Array:
            return ops.norm_backward(dy, x, gain.data, gain.grad, shift.grad, self.epsilon)

        return y, backward


def identity(x: Array) -> tuple[Array, Backward]:
    return x, lambda dy: dy
