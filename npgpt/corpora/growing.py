"""A corpus of which more has been read since training began."""

import numpy as np

from npgpt.batch import Array
from npgpt.corpora.corpus import Corpus


class GrownCorpus(Corpus):
    """A corpus, and then arrays of `more` ids, which are all for training. Positions run on through them.

    The held-out spans stay those of the `first`, since a model has trained on the rest of it. The order of
    its spans stays too, and the new ones follow, so none is drawn again before all have been.
    """

    def __init__(self, first: Corpus, more: list[Array]) -> None:
        self.context, self.span = first.context, first.span
        self.held_out = first.held_out
        self.arrays = [first.ids, *(ids for ids in more if len(ids) >= self.span)]
        self.edges = np.cumsum([0, *map(len, self.arrays)])
        self.starts = np.concatenate([first.starts, self.edges[1:-1]])
        self.stops = np.concatenate([first.stops, self.edges[2:]])

    def spans_at(self, starts: Array) -> Array:
        spans = []
        for start in starts:
            number = np.searchsorted(self.edges, start, side="right") - 1
            spans.append(self.arrays[number][start - self.edges[number] :][: self.span])
        return np.stack(spans)

    def shuffled(self, rng: np.random.Generator, offset: int) -> Array:
        """Each array's spans in turn, shuffled among themselves."""
        starts = self.cut(offset)
        groups = np.split(starts, np.searchsorted(starts, self.edges[1:-1]))
        return np.concatenate([rng.permutation(group) for group in groups])
