"""From the text that a pre-training run is given to its tokenizer and its tokens."""

from typing import Any

from npgpt.api.model import load_tokenizer
from npgpt.compute.resources import available_cores
from npgpt.errors import UserError
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.token_cache import TokenCache, Tokens
from npgpt.settings.data import Documents
from npgpt.settings.options import settings_of
from npgpt.settings.presets import VOCABULARIES
from npgpt.settings.pretraining import Pretraining
from npgpt.settings.training import IN_MEMORY
from npgpt.tables.records import as_items
from npgpt.terminal.console import say
from npgpt.text.source import Source
from npgpt.text.tokenizer import Tokenizer
from npgpt.text.wrapping import looks_wrapped


def tokenize(
    settings: Pretraining, source: ModelFolder | None, texts: Any, first_format: int
) -> tuple[Tokenizer, Tokens]:
    if texts is not None:
        cache = open_cache(
            None, settings, first_format, [texts] if isinstance(texts, str) else as_items(texts)
        )
    elif settings.data == [IN_MEMORY]:
        raise UserError("This run was given its texts in Python. Resume it there, with the same texts.")
    else:
        cache = open_cache(settings.data, settings, first_format)
    if source or settings.tokenizer:
        tokenizer = source.tokenizer if source else load_tokenizer(str(settings.tokenizer))
    else:
        size = {"vocab_size": settings.vocab_size} if settings.vocab_size else VOCABULARIES[settings.preset]
        tokenizer = cache.learned_tokenizer(settings.byte_level, size)
    tokens = cache.tokens(tokenizer, end_of_text=first_format >= 3)
    if not settings.unwrap and looks_wrapped(cache.source.opening):
        say("The corpus looks hard-wrapped, with line breaks in mid-sentence. --unwrap joins such lines.")
    return tokenizer, tokens


def tokenize_files(
    paths: list[str], settings: Pretraining, tokenizer: Tokenizer, first_format: int
) -> Tokens:
    """Other files, read just as the corpus is."""
    return open_cache(paths, settings, first_format).tokens(tokenizer, end_of_text=first_format >= 3)


def open_cache(
    paths: list[str] | None, settings: Pretraining, first_format: int, texts: list[Any] | None = None
) -> TokenCache:
    source = Source(
        paths, settings.encoding, settings.text, settings.plain,
        options=Documents(**settings_of(Documents, settings)), texts=texts, legacy=first_format < 3,
    )  # fmt: skip
    return TokenCache(source, settings.threads or available_cores())
