"""Opening the tables that a classifier is trained on, and settling from the first what an example is."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Columns, Tables
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import settings_of
from npgpt.tables.columns import are_labels
from npgpt.tables.items import TRAIN_SPLITS
from npgpt.tables.reader import open_table
from npgpt.tables.table import Table, quoted
from npgpt.tasks.carry_over import Outline, columns_among, left_out, new_labels, next_choice, outline_of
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
    spare = left_out(old.outline, names_in(stored_layout(old))) if old else []
    problem = Problem(name, layout.choices, kind, columns=asdict(layout), outline=outline_of(table, spare))
    check_unused(table, layout, settings, spare, is_first=True)
    parts = [placed_rows(table, layout)]
    for other in others:
        table, layout = open_later(other, problem, settings, TRAIN_SPLITS)
        check_unused(table, layout, settings, spare, is_first=False)
        parts.append(placed_rows(table, layout))
    return problem, parts


def open_first(source: Any, settings: Finetuning, old: Problem | None) -> tuple[Table, Layout]:
    """The first training table settles what an example is."""
    expected = names_in(settings) + (names_in(stored_layout(old)) if old else [])
    table = open_table(source, settings, expected, splits=TRAIN_SPLITS)
    columns = with_model_columns(table, settings, old) if old else settings
    was_without_choices = old and old.kind != "choice" and columns.text == stored_layout(old).text
    if not columns.choices and not (was_without_choices and settings.allow_unused):
        guessed = guess_choices(table, table.find(*names_in(columns)))
        columns = replace(columns, choices=list(map(table.title, guessed)))
    if not columns.choices:
        table = with_listed_texts(table, columns.text, may_be_a_pair=True)
    layout = find_layout(table, columns, TEXT_COUNTS["choice"] if columns.choices else (1, 2))
    if not settings.label and not settings.allow_unused:
        refuse_predictions(table, layout)
    return table, layout


def with_model_columns(table: Table, settings: Finetuning, old: Problem) -> Finetuning:
    """An update takes the model's own columns for each role that is not given, and any further choices."""
    columns = with_stored_columns(table, settings, old, labelled=True)
    if columns.label and not settings.label:
        cells = table.sampled_columns[table.find(columns.label)[0]]
        if not table.header and not are_labels(cells):  # only this shows that the columns have moved
            return settings
        if not settings.allow_unused and (rivals := new_labels(table, old.outline)):
            raise UserError(
                f"The model learned the labels in {columns.label!r}, but {table.name} has "
                f"{quoted(table.titles(rivals))} too. Name the true one with --label."
            )
    choices = list(columns.choices or ())
    while not settings.choices and (extra := next_choice(table, choices, old.outline)):
        choices.append(extra)
    return replace(columns, choices=choices)


def check_unused(table: Table, layout: Layout, settings: Finetuning, spare: Outline, is_first: bool) -> None:
    if not settings.text:
        require_whole_example(table, layout, settings, columns_among(table, spare), may_add=is_first)
    elif is_first:
        warn_of_choices(table, layout)


def open_later(
    source: Any, problem: Problem, settings: Finetuning, splits: Sequence[str]
) -> tuple[Table, Layout]:
    """A further training table, or the dev set."""
    vouched = [
        role for role in ("text", "choices", "label") if getattr(settings, role) or settings.allow_unused
    ]
    return open_for(source, problem, table_options(settings), True, splits, vouched)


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
