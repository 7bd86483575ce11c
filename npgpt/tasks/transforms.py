"""The input transformation of §3.3, and the three tokens that it adds to the vocabulary."""

import numpy as np

from npgpt.batch import Array
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.text.tokenizer import Tokenizer

SPECIAL_TOKENS = 3  # start, delimiter and extract, numbered on from the tokenizer's last id


class Transformation:
    def __init__(self, tokenizer: Tokenizer, context: int) -> None:
        self.tokenizer, self.room = tokenizer, context - 2
        self.start, self.delimiter, self.extract = range(len(tokenizer), len(tokenizer) + SPECIAL_TOKENS)
        self.cut = 0  # texts that did not fit in the context
        if self.room < 1:
            raise UserError(f"A context of {context} leaves no room for a text between two special tokens.")

    def __call__(self, text: str) -> Array:
        """<s> text <e>"""
        ids = self.tokenizer.encode(text)
        self.cut += len(ids) > self.room
        return np.array([self.start, *ids[: self.room], self.extract], np.int32)

    def report(self) -> None:
        if self.cut:
            say(f"        Texts cut to their first {self.room:,} tokens, to fit the context: {self.cut:,}")


def with_special_rows(tokens: Array, noise: Array) -> Array:
    """Append the special tokens' rows, near the mean row.

    GPT-2's logits are all far below zero, so rows drawn around zero would take over its softmax.
    """
    return np.concatenate([tokens, tokens.mean(axis=0, dtype=np.float32) + noise])
