"""From the text that a pre-training run is given to its tokenizer and its tokens."""

from typing import Any

from npgpt.api.model import load_tokenizer
from npgpt.compute.resources import available_cores
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.token_cache import TokenCache, Tokens
from npgpt.settings.presets import VOCABULARIES
from npgpt.settings.training import Pretraining
from npgpt.text.source import Source
from npgpt.text.tokenizer import Tokenizer


def tokenize(
    settings: Pretraining, source: ModelFolder | None, texts: Any, first_format: int
) -> tuple[Tokenizer, Tokens]:
    text = Source(settings.data, settings.encoding, settings.text, settings.plain)
    cache = TokenCache(text, settings.threads or available_cores())
    if source or settings.tokenizer:
        tokenizer = source.tokenizer if source else load_tokenizer(str(settings.tokenizer))
    else:
        size = {"vocab_size": settings.vocab_size} if settings.vocab_size else VOCABULARIES[settings.preset]
        tokenizer = cache.learned_tokenizer(settings.byte_level, size)
    return tokenizer, cache.tokens(tokenizer)
