"""Supervised fine-tuning (§3.2): a task's loss, with language modelling as an auxiliary objective."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npgpt.batch import Array, sequence_keys
from npgpt.heads import TaskHead, language_model_loss, task_loss
from npgpt.model import Transformer
from npgpt.optim import Adam, linear_schedule
from npgpt.training.step import Recipe, Step, micro_batches, train_step


@dataclass(frozen=True)
class Example:
    sequences: Sequence[Array]  # each from a start token to an extract token (§3.3); as many in every example
    label: int | float  # the number of a class or a choice, or a score


def finetune(
    network: Transformer, head: TaskHead, optimizer: Adam, examples: Sequence[Example],
    recipe: Recipe, lm_weight: float,
) -> Iterator[Step]:  # fmt: skip
    """Yield after each update. An epoch's order comes from (seed, epoch), so it can start anywhere."""
    starts = range(0, len(examples), recipe.batch_size)
    while optimizer.steps < recipe.steps:
        epoch, done = divmod(optimizer.steps, len(starts))
        order = np.random.default_rng([recipe.seed, epoch]).permutation(len(examples))
        for start in starts[done:][: recipe.steps - optimizer.steps]:
            chosen = [examples[index] for index in order[start : start + recipe.batch_size]]
            lengths = [len(ids) for example in chosen for ids in example.sequences]
            keys = sequence_keys(recipe.seed, optimizer.steps, len(lengths)).reshape(len(chosen), -1)
            rate = recipe.rate * linear_schedule(optimizer.steps, recipe.steps, recipe.warmup)
            loss = partial(objective, network, head, lm_weight, chosen, keys)
            yield train_step(optimizer, loss, len(chosen), recipe.micro_batch, sum(lengths), rate)


def objective(
    network: Transformer, head: TaskHead, lm_weight: float, examples: Sequence[Example], keys: Array,
    members: range,
) -> Array:  # fmt: skip
    """L₃ = L₂ + λ · L₁ (equation 5), as a mean over the batch. `keys` has one for each sequence: (B, K)."""
    backend, width = network.backend, network.config.width
    sequences = [ids for member in members for ids in examples[member].sequences]
    batch = network.pack(sequences, keys[members].ravel())
    states, backward = network(batch)
    dstates = backend.ops.xp.zeros_like(states)

    # L₂ reads the last state of each sequence.
    last = batch.offsets[1:] - 1
    labels = np.array([examples[member].label for member in members])
    scores, head_backward = head(states[last].reshape(len(members), -1, width), keys[members, 0])
    loss, dscores = task_loss(backend, scores, labels, 1 / len(examples))
    dstates[last] = head_backward(dscores).reshape(-1, width)

    # L₁ reads all the others, and is a mean over each sequence first.
    if lm_weight:
        others = backend.upload(np.delete(np.arange(len(states)), np.array(batch.bounds[1:]) - 1))
        targets = np.concatenate([ids[1:] for ids in sequences])
        counts = np.array([len(ids) - 1 for ids in sequences])
        weights = np.repeat(lm_weight / keys.size / counts, counts)
        lm_loss, dstates[others] = language_model_loss(network, states[others], targets, weights)
        loss = loss + lm_loss

    backward(dstates)
    return loss


def task_scores(
    network: Transformer, head: TaskHead, inputs: Sequence[Sequence[Array]], micro_batch: int = 32
) -> Array:
    """The scores of some examples' sequences, on the host, with dropout off."""
    ranks, scores = network.backend.ranks, []
    for members in micro_batches(ranks.share(len(inputs)), micro_batch):
        batch = network.pack([ids for member in members for ids in inputs[member]])
        extracted = network(batch)[0][batch.offsets[1:] - 1].reshape(len(members), -1, network.config.width)
        scores.append(network.backend.download(head(extracted)[0]))
    return np.concatenate([part for parts in ranks.gather(scores) for part in parts])
