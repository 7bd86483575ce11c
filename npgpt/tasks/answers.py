"""The user's own prompts and answers: from tables to conversations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.extensions.conversations import Conversation
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.tables.items import DEV_SPLITS, TRAIN_SPLITS
from npgpt.tables.names import normal
from npgpt.tables.reader import open_table, rereadable
from npgpt.tables.table import Table
from npgpt.tasks.answer_columns import (
    AnswerColumns,
    find_columns,
    holds_messages,
)
from npgpt.tasks.answer_tables import (
    label_settings,
    names_for,
    open_answered,
    refuse_own_answers,
    stored_prompts,
)
from npgpt.tasks.carry_over import columns_among, left_out, outline_of
from npgpt.tasks.holdout import Start, choose_dev_rows, divide
from npgpt.tasks.own_tables import are_paths, table_options
from npgpt.tasks.problem import Answering, Problem, Row, sample_rows
from npgpt.tasks.unused import require_whole_prompt
from npgpt.terminal.commands import flag
from npgpt.terminal.console import say, warn

MOST_DEV = 500  # every token of an answer is scored, so a few rows tell the loss
PROMPTS = Problem("prompts", ())  # copies of a prompt are found as a classifier's are


@dataclass(frozen=True)
class Conversations:
    answering: Answering
    train: list[Conversation]
    dev: list[Conversation]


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
    if old and not text and (answer == old.answer or not holds_messages(table, answer)):
        text = [name for name in stored_prompts(table, old) if normal(name) != normal(answer)]
    columns = find_columns(table, text, answer)
    name = Path(first).name if isinstance(first, str) else "list"
    answering = Answering(name, columns.text, answer, outline=outline_of(table))
    spare = left_out(old.outline, [*old.text, old.answer]) if old else []
    vouched = [role for role in ("text", "answer") if getattr(settings, role)]
    open_next = partial(open_answered, answering=answering, given=table_options(settings), vouched=vouched)

    def rows_in(table: Table, columns: AnswerColumns, is_first: bool) -> list[Conversation]:
        if not settings.text:
            require_whole_prompt(table, columns, settings, columns_among(table, spare), may_add=is_first)
        return answered(table, columns)

    rows = rows_in(table, columns, is_first=True)
    for other in others:
        rows += rows_in(*open_next(other, splits=TRAIN_SPLITS), is_first=False)
    if dev is None:
        rows, dev_rows = split_off_dev(rows, settings, table.name, find_start())
    else:
        with rereadable(dev) as source:
            dev_rows = answered(*open_next(source, splits=DEV_SPLITS))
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
    """Conversations to score a model on."""
    with rereadable(source) as path:
        return answered(*open_answered(path, answering, given, answer, splits))
