"""Generating text."""

from dataclasses import dataclass

from npgpt.settings.machine import Machine
from npgpt.settings.options import (
    GPT1,
    MODEL,
    NOT_NEGATIVE,
    NUMBER,
    NUMBER_OR_NONE,
    POSITIVE,
    TEXT,
    Values,
    option,
    whole,
)

SHARE = Values("P", "above 0 and at most 1", float, lambda x: 0 < x <= 1)
STOP = Values("TEXT", "a text that is not empty", lambda x: x, lambda x: isinstance(x, str) and x != "")


@dataclass(frozen=True)
class Sampling:
    """Sampling."""

    max_tokens: int = option(NUMBER, "most new tokens", 100)
    min_tokens: int = option(NUMBER, "the model may not end its text before so many", 0)
    temperature: float = option(NOT_NEGATIVE, "divides the logits; 0 takes the likeliest token", 1.0)
    top_k: int | None = option(NUMBER, "draw from the K likeliest tokens (default: all)")
    top_p: float | None = option(SHARE, "draw from the fewest that add up to P")
    stop: list[str] | None = option(
        STOP, r"end before any of these; in a command, \n is a line break", many=True
    )
    repetition_penalty: float = option(POSITIVE, "above 1, tokens that have occurred are less likely", 1.0)
    samples: int | None = option(whole(1, 2**16), "so many continuations of each prompt, decoded as a batch")
    seed: int | str = option(NUMBER_OR_NONE, "the same seed repeats a text; none draws afresh", 0)


@dataclass(frozen=True)
class Generation(Machine, Sampling):
    model: str = option(MODEL, "a folder or Hugging Face name", GPT1)
    prompt: str = option(TEXT, "the text to continue, or to answer (default: none)", "")
