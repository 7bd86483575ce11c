"""GPT-2's block, which is pre-norm (pre-LN): the residual stream passes the norms by."""

from collections.abc import Callable

from npgpt.batch import Array, Batch
from npgpt.config import Config
from npgpt.dropout import dropout_site
from npgpt.layers import Attention, Backward, FeedForward, MakeLayer
from npgpt.params import Params

MakeNorm = Callable[[Params, str, Config], Callable[[Array], tuple[Array, Backward]]]


class LayerNorm:
    """y = (x - μ) / σ · gain + shift."""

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


class PreNormBlock:
    """n = x + Attention(LayerNorm(x));  h = n + FeedForward(LayerNorm(n)). A last norm follows the stack."""

    def __init__(
        self, params: Params, name: str, config: Config,
        attention: MakeLayer = Attention, feed_forward: MakeLayer = FeedForward, norm: MakeNorm = LayerNorm,
    ) -> None:  # fmt: skip
        self.ops, self.config = params.backend.ops, config
        self.sites = [dropout_site(f"{name}.{part}.residual") for part in ("attention", "feed_forward")]
        self.norm_1 = norm(params, f"{name}.norm_1", config)
        self.attention = attention(params, f"{name}.attention", config)
        self.norm_2 = norm(params, f"{name}.norm_2", config)
        self.feed_forward = feed_forward(params, f"{name}.feed_forward", config)

    def __call__(self, x: Array, batch: Batch) -> tuple[Array, Backward]:
        dropout = self.ops.dropout
        mask_1, mask_2 = (batch.dropout(self.config.dropout, site) for site in self.sites)
        normed, norm_1_backward = self.norm_1(x)
        a, attention_backward = self.attention(normed, batch)
        n = x + dropout(a, mask_1)
        normed, norm_2_backward = self.norm_2(n)
        f, feed_forward_backward = self.feed_forward(normed, batch)
        h = n + dropout(f, mask_2)

        def backward(dh: Array) -> Array:
            dn = dh + norm_2_backward(feed_forward_backward(dropout(dh, mask_2)))
            return dn + norm_1_backward(attention_backward(dropout(dn, mask_1)))

        return h, backward
