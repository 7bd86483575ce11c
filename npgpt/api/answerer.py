"""A network that has learned to answer: from conversations to its answers, and to its loss on theirs."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from npgpt.api.datasets import as_examples
from npgpt.api.generation import Continuations
from npgpt.errors import UserError
from npgpt.extensions.answering import total_loss, total_weight
from npgpt.extensions.conversations import Conversation, ConversationTransformation, Example, Turn
from npgpt.inference.scoring import Window, batched
from npgpt.model import Transformer
from npgpt.settings.data import Columns
from npgpt.settings.generation import Sampling
from npgpt.settings.options import parse
from npgpt.tables.messages import are_messages, turns_of
from npgpt.tasks.answer_tables import open_prompts, read_prompts
from npgpt.tasks.problem import Answering
from npgpt.terminal.console import report_cut, warn
from npgpt.text.tokenizer import END_OF_TEXT, Tokenizer, require_text

ROWS_AT_ONCE = 128
DRAWING = ("top_k", "top_p", "samples", "seed")  # giving one of these asks for a random answer

Batches = Sequence[Sequence[Example]]


@dataclass(frozen=True)
class Answerer:
    network: Transformer
    tokenizer: Tokenizer
    answering: Answering

    def transformation(self) -> ConversationTransformation:
        end_of_text = self.tokenizer.vocab.get(END_OF_TEXT)
        return ConversationTransformation(self.tokenizer, self.network.config.context, end_of_text)

    def sampling(self, given: Mapping[str, Any]) -> Sampling:
        """By default the likeliest tokens, with room for twice the longest answer that it learned from."""
        defaults: dict[str, Any] = {"max_tokens": max(Sampling.max_tokens, 2 * self.answering.longest)}
        if given.keys().isdisjoint(DRAWING):
            defaults["temperature"] = 0.0
        return Sampling(**defaults | dict(given))

    def continuations(self, conversations: Iterable[Conversation], settings: Sampling) -> Continuations:
        transform = self.transformation()
        continuations = self.prompted(transform, conversations, settings)
        report_cuts(transform)
        return continuations

    def prompted(
        self, transform: ConversationTransformation, conversations: Iterable[Conversation], settings: Sampling
    ) -> Continuations:
        """As `continuations`, but the caller reports what `transform` has cut."""
        room = min(settings.max_tokens, self.answering.longest)  # to leave in the context for the answer
        prompts = [transform.prompt(conversation, room) for conversation in conversations]
        return Continuations(self.network, self.tokenizer, prompts, settings, transform.end)

    def predictions(self, conversations: Iterable[Conversation]) -> Iterator[dict[str, Any]]:
        """The likeliest answers, a few rows at a time. A row with no text gets none."""
        transform, settings = self.transformation(), self.sampling({})
        remaining, unfinished = iter(conversations), 0
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            continuations = self.prompted(transform, filter(has_text, chunk), settings)
            texts = iter(continuations.texts())
            unfinished += sum(len(ids) == settings.max_tokens for ids in continuations.ids)
            for conversation in chunk:
                yield {"answer": next(texts) if has_text(conversation) else None}
        report_cuts(transform)
        if unfinished:
            warn(f"answers cut for not having ended after {settings.max_tokens:,} tokens: {unfinished:,}.")

    def conversations(self, prompts: Any, columns: Mapping[str, Any]) -> list[Conversation]:
        """From a text, a list of messages, a list of either, or a table in memory or at a `Path`."""
        given = parse(Columns, columns)
        if not isinstance(prompts, os.PathLike):
            prompts = [prompts] if are_messages(prompts) else as_examples(prompts)
            is_table = bool(prompts) and (bool(given) or isinstance(prompts[0], Mapping))
            if not is_table:
                return list(map(conversation_of, prompts))
            given.setdefault("header", "no")  # every item gets an answer
        table, found = open_prompts(prompts, self.answering, Columns(**given))
        return [turns for _, turns in read_prompts(table, found)]

    def examples(self, *parts: Sequence[Conversation]) -> list[list[Example]]:
        """The training examples of each part, such as a training set and a dev set."""
        transform = self.transformation()
        examples = []
        for part in parts:
            examples.append([example for turns in part for example in transform.examples(turns)])
        report_cuts(transform)
        return examples

    def loss(
        self, examples: Sequence[Example], watch: Callable[[Batches], Iterable[Sequence[Example]]]
    ) -> float:
        """The mean over the answers' tokens, in nats. `watch` passes the batches on, to show progress."""
        backend, ranks = self.network.backend, self.network.backend.ranks
        windows = (Window(number, 0, 0, len(example.ids)) for number, example in enumerate(examples))
        groups = batched(windows, ranks.size * backend.inference_tokens)
        batches = [[examples[window.sequence] for window in group] for group in groups]
        total = 0.0
        for batch in watch(batches):
            if own := [batch[index] for index in ranks.share(len(batch))]:
                total += total_loss(self.network, own)
        return sum(ranks.gather(total)) / total_weight(examples)


def conversation_of(prompt: Any) -> Conversation:
    if not are_messages(prompt):
        return [Turn("user", require_text(prompt).strip())]
    try:
        turns = turns_of(prompt)
    except UserError as error:
        raise UserError(f"In the list of messages, {error}") from None
    if turns[-1].role == "assistant":
        raise UserError("The last message is the assistant's, so there is nothing to answer.")
    return turns


def has_text(conversation: Conversation) -> bool:
    return any(turn.text for turn in conversation)


def report_cuts(transform: ConversationTransformation) -> None:
    report_cut("prompts that lose their start", transform.cut_prompts, transform.context)
    report_cut("answers that lose their end", transform.cut_answers, transform.context)
