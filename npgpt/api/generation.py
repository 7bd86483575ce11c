"""From a prompt to a stream of text: what `Model.generate` and `npgpt generate` share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from npgpt.api.machine import out_of_memory
from npgpt.model import Transformer
from npgpt.sampling import Sampler, continue_ids
from npgpt.settings.generation import Sampling
from npgpt.text.tokenizer import END_OF_TEXT, Tokenizer, require_text


class Continuation:
    """Iterating yields the new text as it comes. `ids` has the tokens drawn so far."""

    def __init__(self, network: Transformer, tokenizer: Tokenizer, prompt: str, settings: Sampling) -> None:
        self.network, self.tokenizer, self.settings = network, tokenizer, settings
        self.end = tokenizer.vocab.get(END_OF_TEXT)
        opening = tokenizer.vocab.get(tokenizer.NEWLINE, 0) if self.end is None else self.end
        self.prompt = tokenizer.encode_piece(require_text(prompt)) or [opening]  # a closing line break counts
        self.ids: list[int] = []

    def __iter__(self) -> Iterator[str]:
        with out_of_memory("Give a shorter prompt, or free some memory."):
            yield from until(self.settings.stop or [], self.tokenizer.stream(self.draw()))

    def draw(self) -> Iterator[int]:
        settings, unknown = self.settings, self.tokenizer.unknown_id
        banned = [*range(len(self.tokenizer), self.network.config.vocab_size)]  # special and padding rows
        banned += [] if unknown is None else [unknown]
        sampler = Sampler(settings.temperature, settings.top_k, settings.top_p)
        ids = continue_ids(self.network, self.prompt, sampler, banned, settings.seed)
        for number in islice(ids, settings.max_tokens):
            if number == self.end:
                return
            self.ids.append(number)
            yield number


def until(stops: Sequence[str], pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first stop string. What might be the start of one is held back."""
    held, reach = "", max(map(len, stops), default=1) - 1
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            yield held[: min(found)]
            return
        if (safe := len(held) - reach) > 0:
            yield held[:safe]
            held = held[safe:]
    yield held
