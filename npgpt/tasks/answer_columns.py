"""Settling which columns of a user's table hold the prompts and the answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npgpt.errors import UserError
from npgpt.extensions.conversations import Turn
from npgpt.tables.cells import are_numbers, is_prose
from npgpt.tables.columns import guess_texts
from npgpt.tables.messages import MessageColumn, turns_of
from npgpt.tables.names import LABEL_NAME, SURE_LABEL_NAME, normal, stem_of
from npgpt.tables.table import Record, Table, quoted
from npgpt.tasks.choices import guess_choices, possible_choices

CONVERSATIONS = ("messages", "conversations", "conversation")
PROMPT_NAMES = ("context", "instruction", "prompt", "question", "query", "input")  # joined in this order
ANSWERS = ("completion", "output", "response", "reply", "answer")
# Well-known pairs of columns, whose answers are never taken for classes.
FORMATS = (("prompt", "completion"), ("instruction", "output"), ("instruction", "response"))
SYSTEM = ("system", "system_prompt")
USUAL_NAMES = (*CONVERSATIONS, *PROMPT_NAMES, *ANSWERS)

Parts = dict[str, Sequence[str | None]]  # the columns of each part of a conversation


@dataclass(frozen=True)
class AnswerColumns:
    """By name, or by number from 1. Any of them may hold lists of messages instead of texts."""

    text: list[str]
    answer: str | None
    system: str | None = None

    @property
    def names(self) -> list[str]:
        return list(filter(None, [self.system, *self.text, self.answer]))

    def read(self, table: Table, keep_empty: bool = False) -> Iterator[tuple[Record, list[Turn]]]:
        """Each row's turns. The texts of a prompt are joined, with an empty line between."""
        parts: Parts = {"system": [self.system], "user": self.text, "assistant": [self.answer]}
        sources: list[tuple[str, MessageColumn | list[int]]] = []
        for role, given in parts.items():
            if names := list(filter(None, given)):
                if len(names) == 1 and holds_messages(table, names[0]):
                    sources.append((role, MessageColumn(table, names[0])))
                else:
                    sources.append((role, table.find(*names)))
        for record in table.rows(keep_empty):
            turns = []
            for role, source in sources:
                if isinstance(source, MessageColumn):
                    try:
                        turns += turns_of(source.messages(record))
                    except UserError as error:
                        raise table.error(record.number, str(error)) from None
                else:
                    text = "\n\n".join(filter(None, map(str.strip, table.texts(record, source))))
                    if text or role != "system":
                        turns.append(Turn(role, text))
            yield record, turns

    def used(self, table: Table) -> list[int]:
        """Its columns, with all those that are nested under them."""
        roots = set(map(normal, self.names))
        nested = [n for n, title in enumerate(table.header) if normal(title).partition(".")[0] in roots]
        plain = table.find(*(name for name in self.names if not holds_messages(table, name)))
        return list(dict.fromkeys(nested + plain))

    def __str__(self) -> str:
        answers = "answers" if self.text else "conversations"
        parts: Parts = {"system turns": [self.system], "prompts": self.text, answers: [self.answer]}
        return "; ".join(
            f"{role} in {quoted(filter(None, names))}" for role, names in parts.items() if any(names)
        )


def holds_messages(table: Table, name: str) -> bool:
    return MessageColumn(table, name).exists()


def present(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if table.has(name) or holds_messages(table, name)]


def conversation_column(table: Table) -> str | None:
    return next((name for name in CONVERSATIONS if holds_messages(table, name)), None)


def usual_answer(table: Table) -> str | None:
    return conversation_column(table) or next(iter(present(table, ANSWERS)), None)


def is_known_format(table: Table) -> bool:
    return bool(conversation_column(table)) or any(len(present(table, pair)) == 2 for pair in FORMATS)


def guess_answer(table: Table, text: Sequence[str]) -> str | None:
    """The answers' column, if this is a table of prompts and answers and not one of labels."""
    answer = usual_answer(table)
    names = {normal(stem_of(name) or name) for name in table.header}
    if not answer or normal(answer) in map(normal, text) or any(map(SURE_LABEL_NAME.fullmatch, names)):
        return None
    if is_known_format(table) or holds_messages(table, answer):
        return answer
    if any(map(LABEL_NAME.fullmatch, names - {answer})):
        return None
    prompts = table.find(*(text or present(table, PROMPT_NAMES)))
    answers = table.find(answer)
    if not prompts or len(answers) > 1 or answers[0] in prompts:
        return None
    if guess_choices(table) or possible_choices(table, prompts, answers[0]):
        return None
    return None if are_classes(table.sampled_columns[answers[0]]) else answer


def are_classes(values: list[str]) -> bool:
    """Numbers are classes. So are words that come twice on average, and sentences that come twenty times."""
    repeats = len(values) / len(set(values))
    return are_numbers(filter(None, values)) or repeats >= (20 if is_prose(values) else 2)


def find_columns(table: Table, text: Sequence[str], answer: str | None) -> AnswerColumns:
    """The prompts' columns that were given, or else the obvious ones. A table to answer has no `answer`."""
    taken = [answer] if answer else []
    is_conversation = answer is not None and holds_messages(table, answer)
    if answer and is_conversation:
        text = text or [
            name for name in PROMPT_NAMES if name != normal(answer) and holds_messages(table, name)
        ]
    elif not text:
        columns = table.find(*taken)
        text = [name for name in present(table, PROMPT_NAMES) if not columns or table.find(name) != columns]
        text = text or table.titles(guess_texts(table, columns, (1,)))
    if answer and not is_conversation and len(table.find(answer)) > 1:
        raise UserError(f"In {table.name}, {answer!r} is a list, but a row has one answer.")
    named = [normal(name) for name in (*text, *taken)]
    if len(set(named)) < len(named):
        raise UserError(f"One column of {table.name} cannot be used twice. {table.listing()}")
    system = next((name for name in SYSTEM if table.has(name) and normal(name) not in named), None)
    return AnswerColumns(list(text), answer, system)
