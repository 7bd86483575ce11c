"""From prompts to text: what `Model.generate` and `npgpt generate` share."""

from collections.abc import Iterable, Iterator

import numpy as np

from npgpt.model import Transformer
from npgpt.sampling import Decoder, Sampler, check_kv_cache
from npgpt.settings.generation import Sampling
from npgpt.text.stops import Stops
from npgpt.text.tokenizer import END_OF_TEXT, Tokenizer, boundary_id, require_text


class Continuations:
    """Each sample of each prompt, in that order. `ids` has the tokens that have been drawn for each."""

    def __init__(
        self, network: Transformer, tokenizer: Tokenizer, prompts: Iterable[str], settings: Sampling
    ) -> None:
        self.network, self.tokenizer, self.settings = network, tokenizer, settings
        self.end = tokenizer.vocab.get(END_OF_TEXT)
        opening = boundary_id(tokenizer)
        encoded = [tokenizer.encode_piece(require_text(prompt)) or [opening] for prompt in prompts]
        samples = range(settings.samples or 1)
        self.prompts = [ids for ids in encoded for _ in samples]
        self.ids: list[list[int]] = [[] for _ in self.prompts]
        # A stream of draws depends on the seed and the sample's number, and not on the other prompts.
        seed = settings.seed
        self.seeds = [
            None if isinstance(seed, str) else [seed, n] if n else [seed] for _ in encoded for n in samples
        ]
        stops = settings.stop or []
        rewritten = [form for stop in stops if (form := tokenizer.as_written(stop)).strip() and form != stop]
        self.stops = Stops(stops, rewritten)
        if type(network) is not Transformer:
            check_kv_cache(network)
        banned = [*range(len(tokenizer), network.config.vocab_size)]  # special and padding rows
        banned += [] if tokenizer.unknown_id is None else [tokenizer.unknown_id]
        self.sampler = Sampler(
            settings.temperature, settings.top_k, settings.top_p, settings.repetition_penalty, banned
        )

    def texts(self) -> list[str]:
        everyone, size = range(len(self.prompts)), self.network.backend.decoding_rows
        for start in everyone[::size]:
            for _ in self.draw(everyone[start : start + size]):
                pass
        return ["".join(self.stops.cut(self.tokenizer.stream(ids))) for ids in self.ids]

    def stream(self) -> Iterator[str]:
        """The first one's text, as it comes."""
        return self.stops.cut(self.tokenizer.stream(self.draw(range(1))))

    def draw(self, group: range) -> Iterator[int]:
        """Decode some of them as one batch, and yield each new token. One that has ended leaves the batch."""
        decoder = Decoder(self.network, [self.prompts[n] for n in group], self.settings.max_tokens)
        rngs, going = [np.random.default_rng(self.seeds[n]) for n in group], list(range(len(group)))
        for _ in range(self.settings.max_tokens):
            for slot, logits in zip(going.copy(), decoder.logits(going), strict=True):
                token, drawn = self.sampler.draw(logits, decoder.ids[slot], rngs[slot]), self.ids[group[slot]]
                if token != self.end:
                    decoder.ids[slot].append(token)
                    drawn.append(token)
                    yield token
                if token == self.end or self.has_stopped(drawn):
                    going.remove(slot)
            if not going:
                return

    def has_stopped(self, drawn: list[int]) -> bool:
        """A tail's first character is only context: it may be the end of a word."""
        tail = drawn[-self.stops.reach - 2 :]
        return bool(self.stops.pattern.search(self.tokenizer.decode(tail), len(tail) < len(drawn)))
