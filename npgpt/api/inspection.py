"""Attention's weights, which the ops never store: they are rebuilt from the queries and the keys."""

import threading

import numpy as np

from npgpt.batch import Array, Batch
from npgpt.dropout import Dropout
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.ops import Ops

WATCHING = threading.Lock()


def attention_maps(network: Transformer, ids: list[int]) -> Array:
    """(layers, heads, tokens, tokens). Watching the op serves any network, whatever it does to q and k."""
    backend, watched, plain, maps = network.backend, network.pack([ids], inference=True), Ops(np), []

    def attention(q: Array, k: Array, v: Array, batch: Batch, dropout: Dropout) -> tuple[Array, Array]:
        if batch is watched:
            Q, K = (backend.download(x.astype(backend.dtype)).swapaxes(0, 1) for x in (q, k))
            scores = plain.causal_scores(Q, K)
            maps.append(np.exp(scores - plain.log_sum_exp(scores)))
        return type(backend.ops).attention(backend.ops, q, k, v, batch, dropout)

    with WATCHING:
        vars(backend.ops)["attention"] = attention
        try:
            network(watched)
        finally:
            del vars(backend.ops)["attention"]
    if not maps:
        raise UserError(f"{type(network).__name__} has no attention.")
    return np.stack(maps)
