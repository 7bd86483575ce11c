"""How much of a large corpus a run fetches and reads."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npgpt.api.pretraining.corpora import Portion, text_bytes
from npgpt.corpora.hub import BYTES_PER_TOKEN, pin
from npgpt.runs.folder import Manifest
from npgpt.settings.corpus import is_on_hub
from npgpt.settings.pretraining import Pretraining

SPARE_TEXT = 2  # a run reads at least this many times the text that it needs, so that it can be made longer


def portions_of(manifest: Manifest) -> list[Portion]:
    """What a run that has begun reads."""
    earlier = [Portion(**portion) for portion in manifest.earlier_portions]
    return [*earlier, Portion(manifest.shards, manifest.settings["max_characters"])]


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

    def portions_for(self, tokens: float, limit: int | None, earlier: list[Portion]) -> list[Portion]:
        """Enough text for this many tokens, which may be infinite, within the user's `limit` of characters.

        The `earlier` portions are kept, and a larger one follows if they have too little.
        """
        if limit:
            tokens = min(tokens, limit / BYTES_PER_TOKEN)
        data = self.settings.data or []
        shards = pin(data, tokens) if any(map(is_on_hub, data)) else None
        needed = limit or tokens * BYTES_PER_TOKEN
        if earlier and earlier[-1].covers(shards, needed) and limit in (None, earlier[-1].max_characters):
            return earlier
        return [*earlier, Portion(shards, limit or self.characters_for(needed, shards))]

    def characters_for(self, needed: float, shards: list[str] | None) -> int | None:
        """How many to read, or None for all. Without --minutes, a local corpus is read whole."""
        if needed == math.inf or not (shards or self.settings.minutes):
            return None
        most = 2 ** math.ceil(math.log2(SPARE_TEXT * needed))  # a round number, since each has its own cache
        return most if self.bytes_in(shards) > most else None
