"""A corpus as one long array of ids, from which spans are drawn."""

import math

import numpy as np

from npgpt.batch import Array
from npgpt.errors import UserError

HELD_OUT_SHARE = 0.05
MOST_HELD_OUT = 2**16  # tokens


class Corpus:
    """The ids are cut into equal stripes, and the last span of each is held out.

    So the held-out text comes from all through the corpus, and no training span touches it.
    """

    def __init__(self, ids: Array, context: int) -> None:
        self.ids, self.span = ids, context + 1
        if len(ids) < 2 * self.span:
            raise UserError(
                f"The corpus has {len(ids):,} tokens, but a context of {context:,} needs {2 * self.span:,}: "
                "one span to train on and one to hold out. Give more text or a smaller --context."
            )
        stripes = max(1, int(min(HELD_OUT_SHARE * len(ids), MOST_HELD_OUT)) // self.span)
        edges = np.arange(stripes + 1) * len(ids) // stripes
        self.starts, self.stops = edges[:-1], edges[1:] - self.span  # of each stripe's training text
        self.held_out = self.spans_at(self.stops)

    def spans_at(self, starts: Array) -> Array:
        return self.ids[starts[:, None] + np.arange(self.span)]

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Random contiguous spans of the training text (§4.1), as a (count, context + 1) array."""
        stripes = rng.integers(len(self.starts), size=count)
        return self.spans_at(rng.integers(self.starts[stripes], self.stops[stripes] - self.span + 1))

    def steps_for(self, epochs: float, batch_size: int) -> int:
        """The steps that draw as many tokens as so many passes over the training text."""
        return math.ceil(epochs * int((self.stops - self.starts).sum()) / (batch_size * (self.span - 1)))
