"""The user's own prompts and answers: from tables to conversations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
    usual_answer,
)
from npgpt.tasks.carry_over import has_columns, is_read_as_before, outline_of
from npgpt.tasks.holdout import Start, choose_dev_rows, divide
from npgpt.tasks.own_tables import are_paths, table_options
from npgpt.tasks.problem import Answering, Problem, Row, sample_rows
from npgpt.tasks.unused import require_whole_prompt, warn_of_unused_prompts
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
    if old and keeps_columns(table, old, settings):
        return old.answer
    return guess_answer(table, text)


def keeps_columns(table: Table, old: Answering, settings: Finetuning) -> bool:
    names = [*old.text, old.answer]
    return not settings.text and is_read_as_before(table, names, old.outline, settings.allow_unused)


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
    if old and old.answer == answer and keeps_columns(table, old, settings):
        columns = find_columns(table, old.text, answer)
        warn_of_unused_prompts(table, columns)
    else:
        columns = find_columns(table, text, answer)
        if not text:
            require_whole_prompt(table, columns, settings)
    name = Path(first).name if isinstance(first, str) else "list"
    answering = Answering(name, columns.text, answer, outline=outline_of(table))
    read_later = partial(read_answered, given=table_options(settings), answer_is_named=bool(settings.answer))

    rows = answered(table, columns)
    for other in others:
        rows += read_later(other, answering, splits=TRAIN_SPLITS)
    if dev is None:
        rows, dev_rows = split_off_dev(rows, settings, table.name, find_start())
    else:
        dev_rows = read_later(dev, answering, splits=DEV_SPLITS)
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
    source: Any,
    answering: Answering,
    given: Columns,
    answer: str | None = None,
    splits: Sequence[str] = (),
    answer_is_named: bool = False,
) -> list[Conversation]:
    """Another table for a model that answers. The training table's columns are sought first.

    `answer_is_named` says that the user named the training table's answers, and so vouches for that name.
    """
    with rereadable(source) as path:
        expected = [*(given.text or ()), *filter(None, [answer]), *names_for(answering)]
        table = open_table(path, given, expected, splits=splits)
        if not answer:
            has_stored = holds(table, [answering.answer], answering)
            answer = answering.answer if has_stored else usual_answer(table)
            if not (has_stored and answer_is_named):
                refuse_own_answers(table, answer)
        if answer is None:
            raise UserError(
                f"{table.name} has no column of answers, like {answering.answer!r}. {table.listing()}"
            )
        text = given.text or []
        if not text and holds(table, answering.text, answering):
            text = answering.text
        columns = find_columns(table, text, answer)
        if not text and columns.text:
            warn_of_unused(table, replace(columns, answer=None).used(table), columns.used(table))
        return answered(table, columns)


def holds(table: Table, names: Sequence[str], answering: Answering) -> bool:
    """Whether it has these columns of the training table. One with no header may lack the answers."""
    lacks_only_answers = answering.answer not in names and answering.answer == str(table.width + 1)
    return (lacks_only_answers and not table.header) or has_columns(table, names, answering.outline)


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
    if answering.text and holds(table, answering.text, answering):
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
