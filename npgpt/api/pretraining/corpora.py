"""From the text that a pre-training run is given to its tokenizer and its tokens."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npgpt.api.model import load_tokenizer
from npgpt.batch import Array
from npgpt.compute.resources import available_cores
from npgpt.corpora.corpus import Corpus
from npgpt.corpora.estimates import estimate_bytes
from npgpt.corpora.growing import GrownCorpus
from npgpt.corpora.hub import select
from npgpt.corpora.source import NoText, Source
from npgpt.corpora.validation import WholeCorpus, spread
from npgpt.corpora.wrapping import looks_wrapped
from npgpt.errors import UserError
from npgpt.runs.token_cache import TokenCache, Tokens
from npgpt.settings.corpus import Portion, Reading, is_on_hub
from npgpt.settings.options import settings_of
from npgpt.settings.presets import DEFAULT_PRESET, VOCABULARIES
from npgpt.settings.pretraining import Pretraining
from npgpt.settings.training import IN_MEMORY
from npgpt.terminal.console import quietly, say
from npgpt.text.bits import bits_per_byte
from npgpt.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Text:
    """The tokens that a run trains on, and those that it holds out."""

    name: str
    portions: list[Portion]
    source: Source  # the reading of the last portion, from which a further one would go on
    tokenizer: Tokenizer
    tokens: Tokens  # of the first portion
    more: list[Tokens]  # what the later ones add
    valid: Tokens | None  # of --valid
    context: int
    eval_tokens: int | None

    @property
    def fingerprint(self) -> str:
        return "".join(each.sha256 for each in (self.tokens, *self.more, self.valid) if each)

    @cached_property
    def corpus(self) -> Corpus:
        corpus: Corpus
        if self.valid:
            corpus = WholeCorpus(self.tokens.ids, self.valid.ids, self.context, self.eval_tokens)
        else:
            corpus = Corpus(self.tokens.ids, self.context)
        return GrownCorpus(corpus, [each.ids for each in self.more]) if self.more else corpus

    @cached_property
    def held_out(self) -> Array:
        """The spans that the loss is measured on, (spans, context + 1)."""
        spans = self.corpus.held_out
        most = (self.eval_tokens or spans.size) // (spans.shape[1] - 1)
        return spread(spans, most)

    def bits_per_byte(self, loss: float) -> float:
        whole = self.valid or self.tokens
        return bits_per_byte(loss, self.held_out[:, 1:], whole.ids, whole.bytes, self.tokenizer)


def read_text(
    settings: Pretraining, portions: list[Portion], texts: Any, tokenizer: Tokenizer | None, context: int
) -> Text:
    """`tokenizer` is that of the model that the run goes on from, if there is one."""
    first, *later = portions
    source = open_portion(first, settings, texts)
    cache = open_cache(source, settings)
    if tokenizer is None:
        tokenizer = choose_tokenizer(settings, cache)
    tokens = tokenize(cache, tokenizer)
    if not settings.unwrap and looks_wrapped(source.opening):
        say("The corpus looks hard-wrapped, with line breaks in mid-sentence. --unwrap joins such lines.")

    valid = tokenize_files(settings.valid, settings, tokenizer) if settings.valid else None
    name = ", ".join([*(settings.data or ["Python's docs"]), *(settings.valid or [])])
    text = Text(name, [first], source, tokenizer, tokens, [], valid, context, settings.eval_tokens)
    for portion in later:
        text = read_more(text, portion, settings, texts)
    return text


def read_more(text: Text, portion: Portion, settings: Pretraining, texts: Any) -> Text:
    """The text with what a larger portion adds to it."""
    source = open_portion(portion, settings, texts, after=text.source)
    more = list(text.more)
    with suppress(NoText):  # the corpus's size was an estimate, and nothing is left
        more.append(tokenize(open_cache(source, settings), text.tokenizer))
    return replace(text, portions=[*text.portions, portion], source=source, more=more)


def choose_tokenizer(settings: Pretraining, cache: TokenCache) -> Tokenizer:
    if settings.tokenizer:
        return load_tokenizer(settings.tokenizer)
    size = VOCABULARIES[settings.preset or DEFAULT_PRESET]
    if settings.vocab_size:
        size = {"vocab_size": settings.vocab_size}
    return cache.learned_tokenizer(settings.byte_level, size)


def tokenize_files(paths: list[str], settings: Pretraining, tokenizer: Tokenizer) -> Tokens:
    """Other files, read just as the corpus is, but whole."""
    source = open_source(paths, replace(settings, max_characters=None), texts=None)
    return tokenize(open_cache(source, settings), tokenizer)


def tokenize(cache: TokenCache, tokenizer: Tokenizer) -> Tokens:
    return cache.tokens(tokenizer, end_of_text=not cache.source.options.join_documents)


def text_bytes(settings: Pretraining, texts: Any) -> int:
    """About how much text the whole corpus holds. Nothing is fetched, and little is read."""
    on_hub = [entry for entry in settings.data or [] if is_on_hub(entry)]
    total = sum(shard.text_bytes for entry in on_hub for shard in select(entry).shards)
    local = settings.data  # None stands for Python's docs
    if on_hub:
        local = [entry for entry in settings.data or [] if entry not in on_hub]
        if not local:
            return total
    with quietly(True):
        return total + estimate_bytes(open_source(local, settings, texts))


def open_portion(portion: Portion, settings: Pretraining, texts: Any, after: Source | None = None) -> Source:
    settings = replace(settings, max_characters=portion["max_characters"])
    return open_source(portion["shards"] or settings.data, settings, texts, after)


def open_source(
    paths: list[str] | None, settings: Pretraining, texts: Any, after: Source | None = None
) -> Source:
    if texts is not None:
        paths = None
    elif paths == [IN_MEMORY]:
        raise UserError("This run was given its texts in Python. Resume it there, with the same texts.")
    options = Reading(**settings_of(Reading, settings))
    return Source(
        paths, settings.encoding, settings.text, settings.plain, options=options, texts=texts, after=after
    )


def open_cache(source: Source, settings: Pretraining) -> TokenCache:
    return TokenCache(source, settings.threads or available_cores())
