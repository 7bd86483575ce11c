"""A corpus as one long array of ids, from which spans are drawn."""

import math
from functools import cached_property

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
        self.ids, self.context, self.span = ids, context, context + 1
        if len(ids) < 2 * self.span:
            raise UserError(
                f"The corpus has {len(ids):,} tokens, but a context of {context:,} needs {2 * self.span:,}: "
                "one span to train on and one to hold out. Give more text or a smaller --context."
            )
        held_out_tokens = int(min(HELD_OUT_SHARE * len(ids), MOST_HELD_OUT))
        stripes = max(1, held_out_tokens // self.span)
        edges = np.arange(stripes + 1) * len(ids) // stripes
        self.starts, self.stops = edges[:-1], edges[1:] - self.span  # of each stripe's training text
        self.held_out = self.spans_at(self.stops)

    @property
    def training_tokens(self) -> int:
        return int((self.stops - self.starts).sum())

    @cached_property
    def spans_in_a_pass(self) -> int:
        return len(self.cut(offset=0))

    def spans_at(self, starts: Array) -> Array:
        return self.ids[starts[:, None] + np.arange(self.span)]

    def steps_for(self, epochs: float, batch_size: int) -> int:
        """The number of steps that make `epochs` passes over the training text."""
        return math.ceil(epochs * self.training_tokens / (batch_size * self.context))

    def cut(self, offset: int) -> Array:
        """Where the spans of one pass start. They lie end to end, from `offset` tokens into each stripe."""
        starts = []
        for start, stop in zip(self.starts, self.stops, strict=True):
            last = stop - self.span
            starts.append(np.minimum(np.arange(start, last + 1, self.context) + offset, last))
        return np.concatenate(starts)

    def shuffled(self, rng: np.random.Generator, offset: int) -> Array:
        return rng.permutation(self.cut(offset))


class ShuffledSpans:
    """Random contiguous spans (§4.1), without replacement: pass after pass, each in a new order.

    The order depends only on `seed`, so a run can start anywhere in it. It starts after `skip` spans.
    """

    def __init__(self, corpus: Corpus, seed: int, skip: int = 0) -> None:
        self.corpus, self.seed, self.skip = corpus, seed, skip
        self.shuffle(0)

    def shuffle(self, epoch: int) -> None:
        rng = np.random.default_rng([self.seed, epoch])
        offset = int(rng.integers(self.corpus.context)) if epoch else 0  # so that spans do not repeat
        self.epoch, self.starts = epoch, self.corpus.shuffled(rng, offset)

    def __call__(self, step: int, batch_size: int) -> Array:
        """A step's spans, as a (batch_size, context + 1) array."""
        first, starts = self.skip + step * batch_size, []
        for number in range(first, first + batch_size):
            epoch, place = divmod(number, len(self.starts))
            if epoch != self.epoch:
                self.shuffle(epoch)
            starts.append(self.starts[place])
        return self.corpus.spans_at(np.array(starts))
