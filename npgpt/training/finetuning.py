"""Supervised fine-tuning (§3.2): a task's loss, with language modelling as an auxiliary objective."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npgpt.batch import Array, sequence_keys
from npgpt.heads import TaskHead, language_model_loss
from npgpt.model import Transformer
from npgpt.optim import Adam, linear_schedule
from npgpt.training.step import Recipe, Step, micro_batches, train_step


@dataclass(frozen=True)
class Example:
    ids: Array  # from the start token to the extract token (§3.3)
    label: int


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
            keys = sequence_keys(recipe.seed, optimizer.steps, len(chosen))
            rate = recipe.rate * linear_schedule(optimizer.steps, recipe.steps, recipe.warmup)
            loss = partial(objective, network, head, lm_weight, chosen, keys)
            tokens = sum(len(example.ids) for example in chosen)
            yield train_step(optimizer, loss, micro_batches(len(chosen), recipe.micro_batch), tokens, rate)


def objective(
    network: Transformer, head: TaskHead, lm_weight: float, examples: Sequence[Example], keys: Array,
    members: range,
) -> Array:  # fmt: skip
    """L₃ = L₂ + λ · L₁ (equation 5), as a mean over the examples of the batch."""
    ops, upload = network.backend.ops, network.backend.upload
    sequences = [examples[member].ids for member in members]
    batch = network.pack(sequences, keys[members])
    states, backward = network(batch)
    dstates = ops.xp.zeros_like(states)

    # L₂ reads the last state of each sequence (equation 4).
    last = batch.offsets[1:] - 1
    labels = upload(np.array([examples[member].label for member in members]))
    scores, head_backward = head(states[last], upload(keys[members]))
    share = ops.xp.full(len(members), 1 / len(examples), scores.dtype)
    loss = (share * ops.cross_entropy(scores, labels)).sum()
    dstates[last] = head_backward(ops.cross_entropy_backward(share, scores, labels))

    # L₁ reads all the others, and is a mean over each sequence first.
    if lm_weight:
        others = upload(np.concatenate([np.arange(rows.start, rows.stop - 1) for rows in batch.sequences]))
        targets = np.concatenate([ids[1:] for ids in sequences])
        counts = np.array([len(ids) - 1 for ids in sequences])
        weights = np.repeat(lm_weight / len(examples) / counts, counts)
        lm_loss, dstates[others] = language_model_loss(network, states[others], targets, weights)
        loss = loss + lm_loss

    backward(dstates)
    return loss


def task_scores(network: Transformer, head: TaskHead, sequences: Sequence[Array], micro_batch: int) -> Array:
    """The (B, C) scores of some sequences, on the host, with dropout off."""
    scores = []
    for members in micro_batches(len(sequences), micro_batch):
        batch = network.pack([sequences[member] for member in members])
        states = network(batch)[0]
        scores.append(network.backend.download(head(states[batch.offsets[1:] - 1])[0]))
    return np.concatenate(scores)
