"""Muon, and the initial values that go with it."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from threadpoolctl import threadpool_limits

import npgpt
from helpers import FLOAT64, SMALL, log_of, random_network, tiny_config, weights_of
from npgpt import Adam, Backend, Config, Transformer
from npgpt.corpora.corpus import Corpus
from npgpt.corpora.word_vectors import word_vectors
from npgpt.extensions.initial_values import sinusoids, tuned_rates, tuned_values
from npgpt.extensions.muon import SMALL_SIDE, Muon, orthogonalize
from npgpt.optim import wsd_schedule
from npgpt.training.pretraining import pretrain
from npgpt.training.step import Recipe


@pytest.mark.parametrize("shape", [(24, 24), (19, 70), (70, 19), (1, 5), (260, 270)])
def test_orthogonalizing_keeps_the_directions_and_evens_out_their_strengths(backend, shape):
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    x = (u * np.geomspace(1e3, 10, min(shape)) @ vt).astype(np.float32)
    in_the_same_basis = u.T @ orthogonalize(backend, x) @ vt.T
    strengths = np.diag(in_the_same_basis)
    np.testing.assert_allclose(in_the_same_basis, np.diag(strengths), atol=2e-3)
    np.testing.assert_allclose(strengths, 1, atol=0.55 if min(shape) <= SMALL_SIDE else 0.25)


@pytest.mark.parametrize("weakest", [1, 0.1, 1e-4])
@pytest.mark.parametrize("side", [48, SMALL_SIDE + 4])
def test_rounding_to_bf16_makes_no_direction_much_too_strong(side, weakest):
    """The polynomials are steep past their range, and a gradient of one direction lies at its very end."""
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=(side, 2 * side)), full_matrices=False)
    x = (u * np.r_[1, np.full(side - 1, weakest)] @ vt).astype(np.float32)
    strengths = np.linalg.svd(orthogonalize(Backend(activation_dtype=bfloat16), x), compute_uv=False)
    assert 0.4 < strengths[0] < 1.7


def test_no_gradient_gives_no_update(backend):
    assert not orthogonalize(backend, np.zeros((4, 6), np.float32)).any()


def test_the_blocks_matrices_follow_muons_equations_and_the_rest_adams():
    ours, adams = (random_network(FLOAT64, tiny_config(), outputs=2)[0].params for _ in range(2))
    muon, adam, rng = Muon(ours, 0.3, (0.8, 0.9)), Adam(adams, 0.3, (0.8, 0.9)), np.random.default_rng(0)
    blocks = {name: p for name, p in ours.named.items() if name.startswith("blocks.") and p.is_matrix}
    expected = {name: param.master.copy() for name, param in blocks.items()}
    momenta = dict.fromkeys(blocks, 0.0)
    for size in (0.01, 5, 0.02):  # the second is clipped
        for name, param in ours.named.items():
            param.grad[...] = adams.named[name].grad[...] = size * rng.normal(size=param.shape)
        norm = np.linalg.norm(ours.grads)
        for name, param in blocks.items():
            grad = param.grad / max(1, norm)
            momenta[name] = 0.8 * momenta[name] + grad
            update = 0.2 * max(param.shape) ** 0.5 * orthogonalize(FLOAT64, grad + 0.8 * momenta[name])
            expected[name] -= 0.1 * (update + 0.3 * expected[name])
        assert muon.update(0.1) == adam.update(0.1) == pytest.approx(norm)
        assert not ours.grads.any()
    for name, param in ours.named.items():
        np.testing.assert_allclose(param.master, expected.get(name, adams.named[name].master), atol=1e-12)


@pytest.mark.parametrize("norm_first", [False, True])
def test_small_embeddings_with_their_scales_and_rates_learn_as_large_ones_do(monkeypatch, norm_first):
    rng = np.random.default_rng(0)
    vectors, spans = rng.normal(size=(11, 6)), rng.integers(11, size=(4, 8))

    def losses(scale):
        for name in ("EMBEDDING_SCALE", "PRE_NORM_SCALE"):
            monkeypatch.setattr(f"npgpt.extensions.initial_values.{name}", scale)
        network = Transformer.random(tiny_config(epsilon=0, norm_first=norm_first), backend=FLOAT64)
        network.params.load(tuned_values(network, vectors, 0))
        muon = Muon(network.params, clip=0)
        muon.rates = tuned_rates(network)
        return [step.loss for step in pretrain(network, muon, lambda *_: spans, Recipe(6, 4, 0.02, 0, 0, 4))]

    np.testing.assert_allclose(losses(1 / 16), losses(1), rtol=1e-4)


def test_word_vectors_differ_only_by_rounding_with_the_threads():
    corpus = Corpus(np.random.default_rng(0).zipf(1.5, 5000) % 100, context=16)
    results = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            results.append(word_vectors(corpus, vocab_size=200, width=128, seed=0))
    np.testing.assert_allclose(*results, atol=1e-6)


def test_the_fused_kernels_give_the_plain_update(backend):
    ours, plain = (
        Transformer.random(Config(50, 8, 1, 32, 2), 0, each).params for each in (backend, Backend())
    )
    for params in (ours, plain):
        for param in params.named.values():
            param.grad[...] = np.random.default_rng(0).normal(size=param.shape)
        Muon(params).update(0.01)
    np.testing.assert_allclose(ours.weights, plain.weights, atol=1e-5)


def test_muon_keeps_less_than_adam():
    params = Transformer.random(tiny_config()).params
    muon, adam = (
        sum(moment.size for param in params.named.values() for moment in kind(params).state(param).values())
        for kind in (Muon, Adam)
    )
    assert adam - muon == tiny_config().weights_used(output_layer=False)


def test_the_schedule_warms_up_holds_and_decays():
    shares = [wsd_schedule(step, 10, 2) for step in range(10)]
    assert shares == pytest.approx([0.5, 1, 1, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])


@pytest.mark.parametrize("light", [{"freeze": 1}, {"lora": 2}], ids=["freeze", "lora"])
def test_muon_leaves_frozen_weights_alone(pretrained, corpus_file, tmp_path, light):
    npgpt.pretrain(corpus_file, init=pretrained, optimizer="muon", steps=4, out=tmp_path, **light)
    after = weights_of(tmp_path)
    for name, before in weights_of(pretrained).items():
        still = ".h." not in name or ("freeze" in light and ".h.0." in name)
        assert np.array_equal(before, after[name]) == still, name


def test_tokens_with_the_same_neighbours_get_the_same_vector_and_held_out_text_is_not_counted():
    rng = np.random.default_rng(0)
    sentences = np.stack([rng.integers(3, size=3000) + 3 * part for part in range(4)], axis=1)
    corpus = Corpus(sentences.ravel(), context=16)
    vectors = word_vectors(corpus, vocab_size=14, width=8, seed=0)
    similar = vectors[:12] @ vectors[:12].T / 8
    same_part = np.arange(12)[:, None] // 3 == np.arange(12) // 3
    assert similar[same_part].min() > 0.9 and similar[~same_part].max() < 0.2
    corpus.ids[corpus.stops[:, None] + np.arange(corpus.span)] = 13
    assert np.array_equal(word_vectors(corpus, vocab_size=14, width=8, seed=0), vectors)


@pytest.mark.parametrize("ids", [np.zeros(40, np.uint8), np.arange(40) % 3])
def test_a_vocabulary_narrower_than_the_model_gets_finite_vectors(ids):
    vectors = word_vectors(Corpus(ids, context=4), vocab_size=5, width=16, seed=0)
    assert vectors.shape == (5, 16) and np.isfinite(vectors).all()


def test_near_positions_start_more_alike_than_far_ones():
    positions = sinusoids(64, 33)
    assert (np.diff(positions[:3] @ positions[0]) < 0).all()
    assert positions[2] @ positions[0] > (positions[10:] @ positions[0]).max()


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("width", [64, 768])
def test_the_tuned_values_start_with_small_logits(norm_first, width):
    network = Transformer.random(replace(Config(500, 16, 1, width, 1), norm_first=norm_first))
    network.params.load(tuned_values(network, np.random.default_rng(0).normal(size=(500, width)), 0))
    assert np.median(np.abs(network.logits(network.states([np.arange(16)])))) < 1.5


@pytest.mark.parametrize("architecture", ["transformer", "gpt2"])
def test_either_block_learns_more_than_word_frequencies_and_opens_in_transformers(
    corpus_file, tmp_path, torch, transformers, architecture
):
    model = npgpt.pretrain(
        corpus_file, architecture=architecture, steps=120, precision="fp32", out=tmp_path, **SMALL
    )
    counts = np.bincount(model.tokenizer.encode(corpus_file.read_text("utf-8")))
    shares = counts[counts > 0] / counts.sum()
    assert model.result["valid_loss"] < 0.5 * -(shares * np.log(shares)).sum()
    assert model.network.config.norm_first == (architecture == "gpt2")

    theirs = transformers.pipeline("text-generation", str(tmp_path))
    assert theirs.model.config.model_type == {"transformer": "openai-gpt", "gpt2": "gpt2"}[architecture]
    ids = theirs.tokenizer("The old cat didn't see")["input_ids"]
    assert ids == model.tokenizer.encode("The old cat didn't see")
    np.testing.assert_allclose(
        theirs.model(torch.tensor([ids])).logits[0].detach(), model.logits(ids), atol=2e-4
    )


def test_optimizer_adam_gives_the_papers_start_and_schedule(corpus_file, tmp_path):
    model = npgpt.pretrain(corpus_file, optimizer="adam", steps=4, warmup=0, lr=1e-9, out=tmp_path, **SMALL)
    np.testing.assert_allclose(model.network.tokens.master.std(), 0.02, rtol=0.1)
    assert [row["lr"] / 1e-9 for row in log_of(tmp_path)] == pytest.approx([1, 0.854, 0.5, 0.146], abs=1e-3)
