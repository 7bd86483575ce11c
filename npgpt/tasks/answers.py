"""The user's own prompts and answers: from tables to conversations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.extensions.conversations import Conversation, Turn
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.tables.columns import warn_of_unused
from npgpt.tables.items import DEV_SPLITS, TRAIN_SPLITS
from npgpt.tables.reader import open_table, rereadable
from npgpt.tables.table import Record, Table
from npgpt.tasks.answer_columns import (
    USUAL_NAMES,
    AnswerColumns,
    conversation_column,
    find_columns,
    guess_answer,
    holds_messages,
    present,
    usual_answer,
)
from npgpt.tasks.holdout import Start, choose_dev_rows, divide
from npgpt.tasks.own import are_paths, table_options
from npgpt.tasks.problem import Answering, Problem, Row, sample_rows
from npgpt.tasks.unused import require_whole_prompt
from npgpt.terminal.commands import flag
from npgpt.terminal.console import say, warn

MOST_DEV = 500  # every token of an answer is scored, so a few rows tell the loss
LABEL_SETTINGS = ("task", "label", "choices", "similarity", "regression", "classes")
HEAD_SETTINGS = ("metric", "class_weights", "lm_weight", "special_tokens", "new_head")
PROMPTS = Problem("prompts", ())  # copies of a prompt are found as a classifier's are


@dataclass(frozen=True)
class Conversations:
    answering: Answering
    train: list[Conversation]
    dev: list[Conversation]


def answer_column(train: Any, settings: Finetuning, old: Answering | None) -> str | None:
    """Where the answers are, if the run is to learn answers and not labels."""
    if settings.answer or not train or label_settings(settings):
        return settings.answer
    text = settings.text or []
    first = train[0] if are_paths(train) else train
    table = open_table(first, settings, [*text, *names_for(old)], splits=TRAIN_SPLITS)
    if old and not text and has_columns(table, [*old.text, old.answer], old):
        return old.answer
    return guess_answer(table, text)


def names_for(answering: Answering | None) -> list[str]:
    """The names that a header may hold: those that the model was trained on, and the usual ones."""
    return [*answering.text, answering.answer, *USUAL_NAMES] if answering else list(USUAL_NAMES)


def label_settings(settings: Finetuning) -> list[str]:
    """The settings that were given and make sense only for labels."""
    names = (*LABEL_SETTINGS, *HEAD_SETTINGS)
    return [name for name in names if getattr(settings, name) != getattr(Finetuning, name)]


def read_conversations(
    train: Any,
    dev: Any,
    answer: str,
    settings: Finetuning,
    find_start: Callable[[], Start] = Start,
    old: Answering | None = None,
) -> Conversations:
    """`train` is a table or a list of paths. `old` is of a model that is being updated."""
    if given := label_settings(settings):
        raise UserError(f"{flag(given[0])} is for labels, and cannot go with --answer.")
    if not train:
        raise UserError("Give --train, a table of prompts and answers.")
    first, *others = train if are_paths(train) else [train]
    text = settings.text or []
    table = open_table(first, settings, [*text, answer, *names_for(old)], splits=TRAIN_SPLITS)
    if not settings.answer:
        refuse_own_answers(table, answer)
    if not text and old and old.answer == answer and has_columns(table, old.text, old):
        text = old.text
    columns = find_columns(table, text, answer)
    if not settings.text:
        require_whole_prompt(table, columns, settings)
    name = Path(first).name if isinstance(first, str) else "list"
    answering = Answering(name, columns.text, answer, width=table.width)
    options = table_options(settings)

    rows = answered(table, columns)
    for other in others:
        rows += read_answered(other, answering, options, splits=TRAIN_SPLITS)
    if dev is None:
        rows, dev_rows = split_off_dev(rows, settings, table.name, find_start())
    else:
        dev_rows = read_answered(dev, answering, options, splits=DEV_SPLITS)
        if overlap := len(find_start().trained_on(prompts_in(dev_rows), PROMPTS, prompts_in(rows))):
            warn(f"{overlap:,} of the {len(dev_rows):,} dev prompts are in the training set too.")
    return Conversations(
        answering,
        sample_rows(rows, settings.max_train, settings.seed),
        sample_rows(dev_rows, settings.max_dev, settings.seed),
    )


def answered(table: Table, columns: AnswerColumns) -> list[Conversation]:
    """The conversations to learn from, or to be scored on."""
    say(f"{table.name}: {columns}.")
    rows: list[Conversation] = []
    unprompted, unanswered = [], []
    for record, turns in columns.read(table):
        answers = [turn.text for turn in turns if turn.role == "assistant"]
        if not answers or not all(answers):
            raise table.error(record.number, "there is no answer. Fill it in, or remove the row.")
        if not any(turn.text for turn in turns if turn.role != "assistant"):
            unprompted.append(record.number)
        if turns[-1].role != "assistant":
            unanswered.append(record.number)
        rows.append(turns)
    if not rows:
        raise UserError(f"{table.name} has no rows of data.")
    if len(unprompted) == len(rows):
        raise table.error(unprompted[0], f"this row and every other has an empty prompt ({columns}).")
    if unprompted:
        warn(f"rows with an empty prompt are kept: {table.count_of(unprompted)}.")
    if unanswered:
        warn(f"conversations whose last turn has no answer, and is not used: {table.count_of(unanswered)}.")
    return rows


def prompts_in(rows: Sequence[Conversation]) -> list[Row]:
    """Each conversation's first prompt, by which it counts as a copy of one that it continues."""
    prompts = []
    for turns in rows:
        opening = list(takewhile(lambda turn: turn.role != "assistant", turns)) or turns
        asked = [turn for turn in opening if turn.role == "user" and turn.text] or opening
        prompts.append(Row(tuple(turn.text for turn in asked)))
    return prompts


def split_off_dev(
    rows: list[Conversation], settings: Finetuning, source: str, start: Start
) -> tuple[list[Conversation], list[Conversation]]:
    held, groups = choose_dev_rows(prompts_in(rows), PROMPTS, start, settings, by_class=True, most=MOST_DEV)
    if not held:
        raise UserError(
            f"{source} has too few different prompts to hold any out. Give more, or a --dev file."
        )
    say(f"No --dev was given, so {len(held):,} rows are held out.")
    if len(groups) < len(rows):
        say(f"        {len(rows) - len(groups):,} rows repeat another's prompt, and stay on its side.")
    return divide(rows, held)


def read_answered(
    source: Any, answering: Answering, given: Columns, answer: str | None = None, splits: Sequence[str] = ()
) -> list[Conversation]:
    """Another table for a model that answers. The training table's columns are sought first."""
    with rereadable(source) as path:
        expected = [*(given.text or ()), *filter(None, [answer]), *names_for(answering)]
        table = open_table(path, given, expected, splits=splits)
        if not answer:
            has_stored = has_columns(table, [answering.answer], answering)
            answer = answering.answer if has_stored else usual_answer(table)
            refuse_own_answers(table, answer)
        if answer is None:
            raise UserError(
                f"{table.name} has no column of answers, like {answering.answer!r}. {table.listing()}"
            )
        text = given.text or []
        if not text and has_columns(table, answering.text, answering):
            text = answering.text
        columns = find_columns(table, text, answer)
        if not text and columns.text:
            warn_of_unused(table, replace(columns, answer=None).used(table), columns.used(table))
        return answered(table, columns)


def has_columns(table: Table, names: Sequence[str], answering: Answering) -> bool:
    """Numbers carry over only to a table like the training one, with or without its answers."""
    if table.header:
        return len(present(table, names)) == len(names)
    is_alike = table.width == answering.width or answering.answer == str(table.width + 1)
    return is_alike and all(name.isdecimal() and int(name) <= table.width for name in names)


def refuse_own_answers(table: Table, answer: str | None) -> None:
    """In predict's output, `answer` is the model's own, unless someone has corrected it."""
    if answer == "answer" and table.has("input answer"):
        raise UserError(
            f"In {table.name}, 'answer' looks like a model's, and 'input answer' may hold the true ones. "
            "Name the true one with --answer, even if it is 'answer'."
        )


def open_prompts(source: Any, answering: Answering, given: Columns) -> tuple[Table, AnswerColumns]:
    """A table of prompts to answer, which may be mere lines of text, and its columns."""
    table = open_table(source, given, [*(given.text or ()), *names_for(answering)], bare=True)
    if given.text:
        return table, find_columns(table, given.text, None)
    if answering.text and has_columns(table, answering.text, answering):
        return table, find_columns(table, answering.text, None)
    if not answering.text and holds_messages(table, answering.answer):
        return table, find_columns(table, [answering.answer], None)
    if name := conversation_column(table):
        return table, find_columns(table, [name], None)
    columns = find_columns(table, [], None)
    say(f"{table.name}: {columns}.")
    answers = AnswerColumns([], usual_answer(table))
    warn_of_unused(table, columns.used(table), answers.used(table))
    return table, columns


def read_prompts(table: Table, columns: AnswerColumns) -> Iterator[tuple[Record, list[Turn]]]:
    """A prompt for each row, even an empty one. A conversation that ends with an answer loses it."""
    for record, turns in columns.read(table, keep_empty=True):
        if turns and turns[-1].role == "assistant":
            turns.pop()
        yield record, turns
