"""Muon, the loss on answers and streaming, with `backend="cupy"` and on NumPy.

These are the `extensions` stage of benchmarks/gpu_check.py. They make no whole runs, so they also run
where few of npgpt's dependencies are installed.
"""

import numpy as np
import pytest

import npgpt
from helpers import gpt2_folder, random_network, tiny_config
from npgpt.backend import Backend
from npgpt.compute import twins
from npgpt.extensions.answering import learn_answers, total_loss
from npgpt.extensions.conversations import Example
from npgpt.extensions.muon import Muon, orthogonalize
from npgpt.optim import Adam
from npgpt.training.pretraining import pretrain
from npgpt.training.step import Recipe

CONFIG = tiny_config(layers=1, width=32, feed_forward=64)
RECIPE = Recipe(steps=3, batch_size=3, rate=1e-2, warmup=1, seed=0, micro_batch=2)


def curves(backend, steps):
    return [[backend.download(step.loss), backend.download(step.norm)] for step in steps]


@pytest.mark.parametrize(
    "shape", [(32, 96), (64, 32), (13, 7), (264, 272)], ids=["wide", "tall", "odd", "large"]
)
def test_orthogonalizing_follows_numpy(fused, shape, close):
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    update = fused.download(orthogonalize(fused, fused.upload(gradient)))
    # Each Newton-Schulz step magnifies the rounding of those before it.
    assert twins.relative_error(update, orthogonalize(Backend(), gradient)) < 3 * close


def test_muon_follows_numpy(fused, close):
    spans = np.random.default_rng(0).integers(CONFIG.vocab_size, size=(3, CONFIG.context + 1))

    def train(backend):
        network, _ = random_network(backend, CONFIG, scale=0.1)
        return curves(backend, pretrain(network, Muon(network.params), lambda *_: spans, RECIPE)), network

    (ours, network), (numpys, _) = train(fused), train(Backend())
    np.testing.assert_allclose(ours, numpys, rtol=close)
    for name, param in network.params.named.items():
        rounded = fused.download(param.master).astype(param.data.dtype)
        assert fused.download(param.data).tobytes() == rounded.tobytes(), name
    assert not fused.download(network.params.grads).any()


def test_the_loss_on_answers_follows_numpy(fused, close):
    rng = np.random.default_rng(0)
    examples = [
        Example(rng.integers(CONFIG.vocab_size, size=prompt + answer), np.repeat([0, 1], [prompt, answer]))
        for prompt, answer in [(3, 4), (1, 1), (6, 2)]
    ]

    def train(backend):
        network, _ = random_network(backend, CONFIG, scale=0.1)
        steps = curves(backend, learn_answers(network, Adam(network.params), examples, RECIPE))
        return steps, total_loss(network, examples)

    for ours, numpys in zip(train(fused), train(Backend()), strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=close)


def test_a_stream_gives_the_text_that_numpy_generates(fused, precision, tmp_path):
    folder = gpt2_folder(tmp_path / "gpt2")
    model = npgpt.load(folder, backend="cupy", precision=precision)
    settings = {"max_tokens": 4, "temperature": 0}
    first, second = model.stream("The cat", **settings), model.stream("A dog", **settings)
    start = next(first)  # the other stream runs while this one is open
    texts = ["".join(second), start + "".join(first)]
    assert texts == npgpt.load(folder, kernels="reference").generate(["A dog", "The cat"], **settings)
