"""A corpus as one long array of ids, from which spans are drawn."""

import hashlib
from collections.abc import Iterable

import numpy as np

from npgpt.batch import Array
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.text.files import find_files, read_text, strip_gutenberg
from npgpt.text.python_docs import python_docs
from npgpt.text.tokenizer import Tokenizer

HELD_OUT_SHARE = 0.05
MOST_HELD_OUT = 2**16  # tokens


def read_documents(paths: list[str] | None, encoding: str | None) -> list[str]:
    """The text of each file under `paths`, or with no paths the built-in corpus."""
    if paths is None:
        say("No --data was given, so this trains on Python's own documentation.")
        return python_docs()
    files, others = find_files(paths)
    if others:
        names = ", ".join(file.name for file in others[:3]) + ", ..." * (len(others) > 3)
        say(
            f"Passing over {len(others):,} that do not end in .txt, .md or .rst: {names}. Name one to use it."
        )
    documents = [strip_gutenberg(read_text(file, encoding)) for file in files]
    if not any(documents):
        raise UserError(f"There is no text in {', '.join(paths) or 'an empty list of paths'}.")
    say(f"Read {sum(map(len, documents)):,} characters from {len(files):,} file{'s' * (len(files) > 1)}.")
    return [document for document in documents if document]


def encode_documents(documents: Iterable[str], tokenizer: Tokenizer) -> Array:
    """The documents end to end, with a line break between each and the next."""
    line_break = [tokenizer.vocab[tokenizer.NEWLINE]] if tokenizer.NEWLINE in tokenizer.vocab else []
    dtype = np.min_scalar_type(len(tokenizer))
    pieces = [np.array(line_break + tokenizer.encode(document), dtype) for document in documents]
    return np.concatenate(pieces)[len(line_break) :]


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

    def fingerprint(self) -> str:
        return hashlib.sha256(self.ids.data).hexdigest()
