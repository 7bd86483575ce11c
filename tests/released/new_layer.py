"""A new layer with its backward pass, checked and trained: SwiGLU in place of the feed-forward layer."""

import numpy as np

import npgpt
from npgpt.backend import Backend
from npgpt.batch import Array, Batch, pack
from npgpt.config import Config
from npgpt.layers import Backward
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.params import Params
from npgpt.text.corpus import Corpus
from npgpt.text.python_docs import python_docs
from npgpt.training.pretraining import pretrain
from npgpt.training.step import Recipe


class SwiGLU:
    """y = (a · σ(a) · b) W₃, with a = x W₁ and b = x W₂  (Shazeer, 2020)."""

    def __init__(self, params: Params, name: str, config: Config) -> None:
        self.ops = params.backend.ops
        self.gate = params.matrix(f"{name}.gate", config.width, config.feed_forward)
        self.expand = params.matrix(f"{name}.expand", config.width, config.feed_forward)
        self.project = params.matrix(f"{name}.project", config.feed_forward, config.width)

    def __call__(self, x: Array, batch: Batch) -> tuple[Array, Backward]:
        ops, gate, expand, project = self.ops, self.gate, self.expand, self.project
        a, b = ops.linear(x, gate.data), ops.linear(x, expand.data)
        sigmoid = (1 + ops.xp.tanh(a / 2)) / 2
        hidden = a * sigmoid * b
        y = ops.linear(hidden, project.data)

        def backward(dy: Array) -> Array:
            dhidden = ops.linear_backward(dy, hidden, project.data, project.grad)
            da, db = dhidden * b * sigmoid * (1 + a * (1 - sigmoid)), dhidden * a * sigmoid
            dx = ops.linear_backward(da, x, gate.data, gate.grad)
            return dx + ops.linear_backward(db, x, expand.data, expand.grad)

        return y, backward


class GatedTransformer(Transformer):
    BLOCK = Transformer.BLOCK | {"feed_forward": SwiGLU}


def check() -> None:
    params, rng = Params(Backend(dtype=np.float64, activation_dtype=np.float64)), np.random.default_rng(0)
    layer = SwiGLU(params, "layer", Config(width=4, heads=1, feed_forward=6))
    params.allocate()
    params.load((name, rng.normal(size=param.shape)) for name, param in params.named.items())
    (x, dy), batch = rng.normal(size=(2, 5, 4)), pack([np.arange(5)], np.asarray)
    dx = layer(x, batch)[1](dy)
    weights = {name: (param.data, param.grad) for name, param in params.named.items()}
    npgpt.check_gradients(lambda: (layer(x, batch)[0] * dy).sum(), x=(x, dx), **weights)
    print("The gradients agree with finite differences.")


def train() -> None:
    config = Config(vocab_size=256, context=64, layers=2, width=64, heads=2, feed_forward=128)
    corpus = Corpus(np.frombuffer("\n".join(python_docs()).encode(), np.uint8), config.context)  # of bytes
    network = GatedTransformer(Params(Backend()), config)  # on the plain ops
    network.params.allocate()
    network.params.load(seed=0)
    recipe = Recipe(steps=200, batch_size=16, rate=4e-3, warmup=100, seed=0, micro_batch=16)
    for step in pretrain(network, Adam(network.params), corpus.sample, recipe):
        if step.number == 1 or step.number % 50 == 0:
            print(f"Step {step.number}: loss {step.loss:.3f}")


if __name__ == "__main__":
    check()
    train()
