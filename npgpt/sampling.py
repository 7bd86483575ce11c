"""Generating text a token at a time, through the same layers as training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npgpt.batch import Array, Cache
from npgpt.model import Transformer


class Reader:
    """Runs one sequence after another, and computes only where each departs from the one before."""

    def __init__(self, network: Transformer) -> None:
        self.network, self.cache = network, Cache(network.backend.ops.xp, network.config.context)
        self.ids: Sequence[int] = ()

    def states(self, ids: Sequence[int], first: int) -> Array:
        """The last layer's states, from position `first` on."""
        limit = min(first, len(self.ids))
        self.cache.length = next((n for n in range(limit) if ids[n] != self.ids[n]), limit)
        batch = self.network.pack([np.array(ids[self.cache.length :])], cache=self.cache)
        self.ids = tuple(ids)
        return self.network(batch)[0][first - self.cache.length :]


@dataclass(frozen=True)
class Sampler:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def probabilities(self, logits: Array) -> Array:
        """softmax(logits / temperature) over the k likeliest tokens, and of those the fewest that reach p."""
        with np.errstate(over="ignore"):  # a tiny temperature
            weights = np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
        if self.top_k or self.top_p:
            ranked = np.argsort(-weights, kind="stable")
            totals = weights[ranked[: self.top_k or None]].cumsum()
            weights[ranked[1 + np.searchsorted(totals, (self.top_p or 1) * totals[-1]) :]] = 0
        return weights / weights.sum()

    def draw(self, logits: Array, rng: np.random.Generator) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        return int(rng.choice(len(logits), p=self.probabilities(logits)))


def continue_ids(
    network: Transformer, prompt: Sequence[int], sampler: Sampler, banned: Sequence[int], seed: int
) -> Iterator[int]:
    """Yield next tokens for ever. When the context is full, its older half is forgotten."""
    backend, context = network.backend, network.config.context
    reader, ids, rng = Reader(network), list(prompt[-context:]), np.random.default_rng(seed)
    while True:
        state = reader.states(ids, len(ids) - 1)
        logits = backend.download(backend.ops.logits(state, network.tokens.data))[0]
        logits[list(banned)] = -np.inf
        ids.append(sampler.draw(logits, rng))
        yield ids[-1]
        if len(ids) > context:  # positions are absolute, so what is kept has to be read again
            ids = ids[-max(1, context // 2) :]
