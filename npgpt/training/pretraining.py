"""Unsupervised pre-training (§3.1): predict each next token in random spans of a corpus."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npgpt.batch import Array, check_ids, sequence_keys
from npgpt.heads import language_model_loss, next_token_losses
from npgpt.model import Transformer
from npgpt.optim import Adam, cosine_schedule
from npgpt.training.step import Recipe, Step, micro_batches, train_step

# Draws so many spans from the corpus, as a (B, T + 1) array: T inputs, and one more token to predict.
DrawSpans = Callable[[np.random.Generator, int], Array]


def pretrain(network: Transformer, optimizer: Adam, sample: DrawSpans, recipe: Recipe) -> Iterator[Step]:
    """Yield after each update. All that a step draws comes from (seed, step), so it can start anywhere."""
    for step in range(optimizer.steps, recipe.steps):
        spans = sample(np.random.default_rng([recipe.seed, step]), recipe.batch_size)
        keys = sequence_keys(recipe.seed, step, len(spans))
        rate = recipe.rate * cosine_schedule(step, recipe.steps, recipe.warmup)
        loss = partial(objective, network, spans, keys)
        yield train_step(optimizer, loss, len(spans), recipe.micro_batch, spans[:, 1:].size, rate)


def objective(network: Transformer, spans: Array, keys: Array, members: range) -> Array:
    """L₁ (equation 1), as a mean over all the tokens of the batch."""
    inputs, targets = spans[members, :-1], spans[members, 1:].ravel()
    check_ids(targets, network.config.vocab_size)
    states, backward = network(network.pack(list(inputs), keys[members]))
    weights = np.full(len(targets), 1 / spans[:, 1:].size)
    loss, dstates = language_model_loss(network, states, targets, weights)
    backward(dstates)
    return loss


def held_out_loss(network: Transformer, spans: Array, micro_batch: int) -> float:
    """The mean next-token loss in nats, with dropout off."""
    backend, total = network.backend, 0.0
    check_ids(spans, network.config.vocab_size)
    for members in micro_batches(backend.ranks.share(len(spans)), micro_batch):
        states = network(network.pack(list(spans[members, :-1])))[0]
        total += float(next_token_losses(network, states, spans[members, 1:].ravel()).sum())
    return sum(backend.ranks.gather(total)) / spans[:, 1:].size
