"""How much of a large corpus a run fetches and reads."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npgpt.api.pretraining.corpora import text_bytes
from npgpt.corpora.hub import BYTES_PER_TOKEN, pin
from npgpt.settings.corpus import Portion, is_on_hub
from npgpt.settings.pretraining import Pretraining

SPARE_TEXT = 2  # a run reads at least this many times the text that it needs, so that it can be made longer


@dataclass
class Supply:
    """All the text that a run could read."""

    settings: Pretraining
    texts: Any  # if they were given in Python

    @cached_property
    def bytes(self) -> int:
        return text_bytes(self.settings, self.texts)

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
        data = self.settings.data or []
        shards = pin(data, tokens) if any(map(is_on_hub, data)) else None
        characters = limit or self.characters_for(tokens * BYTES_PER_TOKEN, shards)
        return Portion(shards=shards, max_characters=characters)

    def characters_for(self, needed: float, shards: list[str] | None) -> int | None:
        """How many to read, or None for all. Without --minutes, a local corpus is read whole."""
        if needed == math.inf or not (shards or self.settings.minutes):
            return None
        most = 2 ** math.ceil(math.log2(SPARE_TEXT * needed))  # a round number, since each has its own cache
        return most if self.bytes_in(shards) > most else None


def is_within(portion: Portion, other: Portion) -> bool:
    characters, others_characters = portion["max_characters"], other["max_characters"]
    has_no_other_shard = set(portion["shards"] or []) <= set(other["shards"] or [])
    return has_no_other_shard and (characters or math.inf) <= (others_characters or math.inf)
