"""Opening tables of prompts and answers, with the columns that a model was trained on if they have them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from npgpt.errors import UserError
from npgpt.extensions.conversations import Turn
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.tables.columns import warn_of_unused
from npgpt.tables.items import TRAIN_SPLITS
from npgpt.tables.names import normal
from npgpt.tables.reader import open_table
from npgpt.tables.table import Record, Table
from npgpt.tasks.answer_columns import (
    USUAL_NAMES,
    AnswerColumns,
    are_classes,
    conversation_column,
    find_columns,
    guess_answer,
    holds_messages,
    usual_answer,
)
from npgpt.tasks.carry_over import columns_among, has_columns, new_labels
from npgpt.tasks.choices import guess_choices
from npgpt.tasks.labels import label_key
from npgpt.tasks.layout import stored_layout
from npgpt.tasks.own_tables import are_paths
from npgpt.tasks.problem import Answering, Problem
from npgpt.terminal.console import say

LABEL_SETTINGS = ("task", "label", "choices", "similarity", "regression", "classes")
HEAD_SETTINGS = ("metric", "class_weights", "lm_weight", "special_tokens", "new_head")


def answer_column(train: Any, settings: Finetuning, posed: Problem | Answering | None) -> str | None:
    """Where the answers are, if the run is to learn answers and not labels. `posed` is the model's task."""
    if settings.answer or not train or label_settings(settings):
        return settings.answer
    text = settings.text or []
    old = posed if isinstance(posed, Answering) else None
    first = train[0] if are_paths(train) else train
    table = open_table(first, settings, [*text, *names_for(old)], splits=TRAIN_SPLITS)
    if isinstance(posed, Problem) and has_labels_of(table, posed):
        return None
    if old and has_answers_of(table, old, settings):
        return old.answer
    return guess_answer(table, text)


def has_labels_of(table: Table, problem: Problem) -> bool:
    """Whether it is more data for a classifier. In a few rows, its classes could pass for answers."""
    stored = stored_layout(problem)
    if not stored.label or not has_columns(table, [*stored.text, stored.label], problem.outline):
        return False
    cells = table.sampled_columns[table.find(stored.label)[0]]
    classes = set(map(label_key, problem.labels))
    return are_classes(cells) or sum(label_key(cell) in classes for cell in cells) >= len(cells) / 2


def has_answers_of(table: Table, old: Answering, settings: Finetuning) -> bool:
    """Whether it has a model's column of answers, and no sign of being a table of labels."""
    if old.answer in (settings.text or ()) or not has_columns(table, [old.answer], old.outline):
        return False
    has_other_prompts = not has_columns(table, old.text, old.outline)
    answers = table.find(old.answer) if table.has(old.answer) else []  # none for lists of messages
    if has_other_prompts and answers and are_classes(table.sampled_columns[answers[0]]):
        return False
    new_choices = guess_choices(table, columns_among(table, old.outline))
    return settings.allow_unused or not (new_choices or new_labels(table, old.outline))


def names_for(answering: Answering | None) -> list[str]:
    """The names that a header may hold: those that the model was trained on, and the usual ones."""
    return [*answering.text, answering.answer, *USUAL_NAMES] if answering else list(USUAL_NAMES)


def label_settings(settings: Finetuning) -> list[str]:
    """The settings that were given and make sense only for labels."""
    names = (*LABEL_SETTINGS, *HEAD_SETTINGS)
    return [name for name in names if getattr(settings, name) != getattr(Finetuning, name)]


def open_answered(
    source: Any,
    answering: Answering,
    given: Columns,
    answer: str | None = None,
    splits: Sequence[str] = (),
    vouched: Collection[str] = (),
) -> tuple[Table, AnswerColumns]:
    """Another table for a model that answers. The training table's columns are sought first.

    The user named the training table's columns for the `vouched` roles, so those hold as they are.
    """
    expected = [*(given.text or ()), *filter(None, [answer]), *names_for(answering)]
    table = open_table(source, given, expected, splits=splits)
    if not answer:
        outline = None if "answer" in vouched else answering.outline
        has_stored = has_columns(table, [answering.answer], outline)
        answer = answering.answer if has_stored else usual_answer(table)
        if not (has_stored and "answer" in vouched):
            refuse_own_answers(table, answer)
    if answer is None:
        raise UserError(
            f"{table.name} has no column of answers, like {answering.answer!r}. {table.listing()}"
        )
    if "text" in vouched and has_columns(table, answering.text, None):
        text = answering.text
    else:
        text = given.text or stored_prompts(table, answering)
    columns = find_columns(table, text, answer)
    if not text and columns.text:
        warn_of_unused(table, replace(columns, answer=None).used(table), columns.used(table))
    return table, columns


def stored_prompts(table: Table, answering: Answering) -> list[str]:
    """The model's columns of prompts, if the table has them. One with no header may lack the answers."""
    lacks_only_answers = answering.answer == str(table.width + 1)
    outline = None if lacks_only_answers else answering.outline
    if not answering.text or not has_columns(table, answering.text, outline):
        return []
    is_alpaca = list(map(normal, answering.text)) == ["instruction"]
    if is_alpaca and table.has("input") and "input" not in answering.outline:  # files omit it if it is empty
        return [*answering.text, "input"]
    return answering.text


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
    if text := stored_prompts(table, answering):
        columns = find_columns(table, text, None)
        if text != answering.text:
            say(f"{table.name}: {columns}.")
        return table, columns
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
