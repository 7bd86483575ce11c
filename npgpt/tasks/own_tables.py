"""Opening the tables that a classifier is trained on, and settling from the first what an example is."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Columns, Tables
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import settings_of, with_defaults
from npgpt.tables.columns import are_labels, warn_of_unused
from npgpt.tables.items import TRAIN_SPLITS
from npgpt.tables.names import normal
from npgpt.tables.reader import open_table
from npgpt.tables.table import Table
from npgpt.tasks.carry_over import is_read_as_before, outline_of
from npgpt.tasks.choices import guess_choices
from npgpt.tasks.layout import (
    Layout,
    find_layout,
    names_in,
    open_for,
    refuse_predictions,
    stored_layout,
    with_listed_texts,
    with_stored_columns,
)
from npgpt.tasks.own_labels import Placed
from npgpt.tasks.problem import TEXT_COUNTS, Problem
from npgpt.tasks.unused import require_whole_example, warn_of_choices
from npgpt.transforms import Kind


def are_paths(data: Any) -> bool:
    """A row has a text and a label, so a list of single strings can only be of paths."""
    return isinstance(data, list) and bool(data) and all(isinstance(item, str | os.PathLike) for item in data)


def table_options(settings: Finetuning) -> Columns:
    """How to read the tables after the first: with the same options, and no columns named."""
    return Columns(**settings_of(Tables, settings))


def read_training_tables(
    train: Any, settings: Finetuning, old: Problem | None
) -> tuple[Problem, list[list[Placed]]]:
    """The problem, still without its classes, and each table's rows."""
    first, *others = train if are_paths(train) else [train]
    table, layout = open_first(first, settings, old)
    name = Path(first).name if isinstance(first, str) else "list"
    kind = kind_of(layout, settings, old)
    problem = Problem(name, layout.choices, kind, columns=asdict(layout), outline=outline_of(table))
    parts = [placed_rows(table, layout)]
    for other in others:
        table, layout = open_later(other, problem, settings, TRAIN_SPLITS)
        if not settings.text:
            is_guess = not (old and keeps_layout(table, old, settings))
            check_unused(table, layout, settings, is_guess, may_add=False)
        parts.append(placed_rows(table, layout))
    return problem, parts


def open_first(source: Any, settings: Finetuning, old: Problem | None) -> tuple[Table, Layout]:
    """The first training table settles what an example is."""
    expected = names_in(settings) + (names_in(stored_layout(old)) if old else [])
    table = open_table(source, settings, expected, splits=TRAIN_SPLITS)
    if old and keeps_layout(table, old, settings):
        columns, is_guess = with_stored_columns(table, settings, old, labelled=True), False
    else:
        guessed = [] if settings.choices else guess_choices(table, table.find(*names_in(settings)))
        columns, is_guess = with_defaults(settings, choices=list(map(table.title, guessed))), True
    if not columns.choices:
        table = with_listed_texts(table, columns.text, may_be_a_pair=True)
    layout = find_layout(table, columns, TEXT_COUNTS["choice"] if columns.choices else (1, 2))

    if not settings.label and not settings.allow_unused:
        refuse_predictions(table, layout)
    if settings.text:
        warn_of_choices(table, layout)
    else:
        check_unused(table, layout, settings, is_guess, may_add=True)
    return table, layout


def check_unused(table: Table, layout: Layout, settings: Finetuning, is_guess: bool, may_add: bool) -> None:
    """A guess must use the whole example. The model's own columns may leave out what they did before."""
    if is_guess:
        require_whole_example(table, layout, settings, may_add)
    else:
        warn_of_unused(table, table.find(*layout.text), table.find(*names_in(layout)))


def keeps_layout(table: Table, old: Problem, settings: Finetuning) -> bool:
    """With no header, only the cells show whether the columns are still in the model's order."""
    stored = stored_layout(old)
    outline = old.outline or list(map(normal, names_in(stored)))
    if not is_read_as_before(table, stored.text, outline, settings.allow_unused, stored.choices):
        return False
    return bool(table.header) or are_labels(table.sampled_columns[table.find(str(stored.label))[0]])


def open_later(
    source: Any, problem: Problem, settings: Finetuning, splits: Sequence[str]
) -> tuple[Table, Layout]:
    """A further training table, or the dev set."""
    if settings.text and all(map(str.isdecimal, names_in(stored_layout(problem)))):
        problem = replace(problem, outline=None)  # numbers that the user gave hold in a table of any width
    label_is_named = bool(settings.label) or settings.allow_unused
    return open_for(source, problem, table_options(settings), True, splits, label_is_named)


def placed_rows(table: Table, layout: Layout) -> list[Placed]:
    placed = [Placed(row, table, record.number) for record, row in layout.read(table)]
    if not placed:
        raise UserError(f"{table.name} has no rows of data.")
    return placed


def kind_of(layout: Layout, settings: Finetuning, old: Problem | None) -> Kind:
    if settings.similarity and (layout.choices or len(layout.text) != 2):
        raise UserError("--similarity needs two columns of text, and no --choices.")
    if layout.choices and (len(layout.choices) < 2 or settings.regression):
        raise UserError("--choices needs two columns or more, and cannot go with --regression.")
    if layout.choices:
        return "choice"
    if len(layout.text) == 1:
        return "classification"
    return "similarity" if settings.similarity or (old and old.kind == "similarity") else "entailment"
