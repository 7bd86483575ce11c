"""How much of a large corpus a run fetches and reads."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npgpt.api.pretraining.continuing import EarlierRun
from npgpt.api.pretraining.corpora import open_source, text_bytes
from npgpt.corpora.hub import BYTES_PER_TOKEN, at_commit, pin
from npgpt.settings.corpus import Portion, is_on_hub
from npgpt.settings.pretraining import Pretraining
from npgpt.terminal.console import quietly

SPARE_TEXT = 2  # a run reads at least this many times the text that it needs, so that it can be made longer


@dataclass
class Supply:
    """All the text that a run could read."""

    settings: Pretraining
    texts: Any  # if they were given in Python

    @cached_property
    def bytes(self) -> int:
        return text_bytes(self.settings, self.texts)

    @cached_property
    def pinned(self) -> list[str] | None:
        """The data, if any is on the Hub. A run keeps to one commit, since another may file the text anew."""
        data = self.settings.data or []
        if not any(map(is_on_hub, data)):
            return None
        return self.settings.pinned or [at_commit(entry) for entry in data]

    def may_be_that_of(self, earlier: EarlierRun) -> bool:
        """Whether that run may have read this corpus, or a copy of it. Only its tokens would prove it."""
        if self.pinned or earlier.pinned:
            return self.pinned == earlier.pinned
        if self.settings.data == earlier.data:
            return True
        with quietly(True):
            return open_source(self.settings.data, self.settings, self.texts).size == earlier.corpus_size

    def bytes_in(self, shards: list[str] | None) -> int:
        return text_bytes(replace(self.settings, data=shards), self.texts) if shards else self.bytes

    def allows(self, portion: Portion) -> bool:
        """Whether it is within the user's --max-characters."""
        limit = self.settings.max_characters
        return limit is None or limit >= (portion["max_characters"] or self.bytes_in(portion["shards"]))

    def portion_for(self, tokens: float) -> Portion:
        """Enough text for this many tokens, which may be infinite, within the user's --max-characters."""
        limit = self.settings.max_characters
        if limit:
            tokens = min(tokens, limit / BYTES_PER_TOKEN)
        shards = pin(self.pinned, tokens) if self.pinned else None
        characters = limit or self.characters_for(tokens * BYTES_PER_TOKEN, shards)
        return Portion(shards=shards, max_characters=characters)

    def characters_for(self, needed: float, shards: list[str] | None) -> int | None:
        """How many to read, or None for all. Without --minutes, a local corpus is read whole."""
        if needed == math.inf or not (shards or self.settings.minutes):
            return None
        most = 2 ** math.ceil(math.log2(SPARE_TEXT * needed))  # a round number, since each has its own cache
        return most if self.bytes_in(shards) > most else None


def adds_text(portion: Portion, last: Portion) -> bool:
    """Whether it has a further shard, or more characters."""
    has_new_shard = not set(portion["shards"] or []) <= set(last["shards"] or [])
    return has_new_shard or (portion["max_characters"] or math.inf) > (last["max_characters"] or math.inf)
