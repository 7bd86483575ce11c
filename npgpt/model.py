"""The Transformer decoder of §3.1, from token ids to the last layer's states."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from npgpt.batch import Array, Batch, Cache, check_ids, pack
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.layers import Attention, Embedding, FeedForward, Norm, Residual, SubLayer, identity
from npgpt.params import Params

MakeSubLayer = Callable[[Params, str, Config], SubLayer]


class Transformer:
    """h₀ = embed(ids);  hₗ = block(hₗ₋₁)  (equation 2). The losses in heads.py start from hₙ."""

    BLOCK: ClassVar[dict[str, MakeSubLayer]] = {"attention": Attention, "feed_forward": FeedForward}

    def __init__(self, params: Params, config: Config) -> None:
        self.params, self.config, self.backend = params, config, params.backend
        self.embedding = Embedding(params, "embedding", config)
        self.tokens = self.embedding.tokens  # also the output layer
        self.first_norm = Norm(params, "embedding", config) if config.norm_first else identity
        self.layers: list[Residual] = []
        for block in range(config.layers):
            for kind, make in self.BLOCK.items():
                name = f"blocks.{block}.{kind}"
                self.layers.append(Residual(params, name, config, make(params, name, config)))

    def __call__(self, batch: Batch) -> tuple[Array, Callable[[Array], None]]:
        stream, embedding_backward = self.embedding(batch)  # (N, D)
        x, first_norm_backward = self.first_norm(stream)
        backwards = []
        for layer in self.layers:
            (stream, x), layer_backward = layer(stream, x, batch)
            backwards.append(layer_backward)

        def backward(dx: Array) -> None:
            dstream = self.backend.ops.xp.zeros_like(dx)  # nothing reads the last stream
            while backwards:  # popping a closure frees the activations that it holds
                dstream, dx = backwards.pop()(dstream, dx)
            embedding_backward(dstream + first_norm_backward(dx))

        return x, backward

    def pack(
        self, sequences: Sequence[Array], keys: Array | None = None, cache: Cache | None = None
    ) -> Batch:
        """Check that the sequences suit this model, and send them to its device as one batch."""
        for length in map(len, sequences):
            if not 1 <= length <= self.config.context:
                raise UserError(f"The model takes 1 to {self.config.context} tokens at once, not {length}.")
        check_ids(np.concatenate(sequences), self.config.vocab_size)
        return pack(sequences, self.backend.upload, keys, cache)
