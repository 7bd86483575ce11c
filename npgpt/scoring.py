"""Reading sequences of any length with dropout off: their tokens' log-probabilities, and their states."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npgpt.batch import Array
from npgpt.heads import next_token_losses
from npgpt.model import Transformer


class Window(NamedTuple):
    """The model reads ids[start:stop] of one sequence, for the sake of its states from `first` on."""

    sequence: int
    start: int
    first: int
    stop: int


def windows(sequence: int, first: int, length: int, context: int) -> Iterator[Window]:
    """Past the context, a window slides by half of it, so that every token has at least the other half."""
    while first < length:
        stop = min(length, max(context, first + max(1, context // 2)))
        yield Window(sequence, max(0, stop - context), first, stop)
        first = stop


def read(
    network: Transformer, sequences: Sequence[Array], wanted: Iterable[Window]
) -> Iterator[tuple[list[Window], Array]]:
    """A batch of windows at a time, with their states end to end."""
    for group in batched(wanted, network.backend.useful_tokens):
        batch = network.pack([sequences[each.sequence][each.start : each.stop] for each in group])
        ends = zip(group, batch.bounds[1:], strict=True)
        rows = np.concatenate([np.arange(end - each.stop + each.first, end) for each, end in ends])
        yield group, network(batch)[0][network.backend.upload(rows)]


def batched(wanted: Iterable[Window], tokens: int) -> Iterator[list[Window]]:
    group, size = list[Window](), 0
    for window in wanted:
        if group and size + window.stop - window.start > tokens:
            yield group
            group, size = [], 0
        group.append(window)
        size += window.stop - window.start
    if group:
        yield group


def log_probabilities(
    network: Transformer, sequences: Sequence[Array], given: Sequence[int]
) -> Iterator[tuple[int, Array]]:
    """log P(token | those before it) after the `given` tokens, in stretches with their sequence's number."""
    wanted = (
        window
        for number, (ids, count) in enumerate(zip(sequences, given, strict=True))
        for window in windows(number, count - 1, len(ids) - 1, network.config.context)
    )
    for group, states in read(network, sequences, wanted):
        targets = np.concatenate([sequences[each.sequence][each.first + 1 : each.stop + 1] for each in group])
        yield from by_sequence(group, -next_token_losses(network, states, targets))


def total_log_probabilities(network: Transformer, sequences: Sequence[Array], given: Sequence[int]) -> Array:
    """log P(the rest of each sequence | its `given` tokens, which are at least one)."""
    totals = np.zeros(len(sequences))
    for number, stretch in log_probabilities(network, sequences, given):
        totals[number] += stretch.sum(dtype=np.float64)
    return totals


def mean_states(network: Transformer, sequences: Sequence[Array]) -> Array:
    """The last layer's states, averaged over each sequence: (sequences, D)."""
    backend, config = network.backend, network.config
    means = np.zeros((len(sequences), config.width), backend.dtype)
    wanted = (each for n, ids in enumerate(sequences) for each in windows(n, 0, len(ids), config.context))
    for group, states in read(network, sequences, wanted):
        for number, stretch in by_sequence(group, backend.download(states.astype(backend.dtype))):
            means[number] += stretch.sum(axis=0) / len(sequences[number])
    return means


def by_sequence(group: list[Window], rows: Array) -> Iterator[tuple[int, Array]]:
    cuts = np.cumsum([window.stop - window.first for window in group[:-1]], dtype=int)
    return zip((window.sequence for window in group), np.split(rows, cuts), strict=True)
