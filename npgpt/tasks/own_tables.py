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

ROLES = ("text", "choices", "label")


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
    spare = left_out(old.outline, names_in(stored_layout(old))) if old else []
    check_unused(table, layout, settings, spare, is_first=True)
    parts = [placed_rows(table, layout)]
    for other in others:
        table, layout = open_later(other, problem, settings, TRAIN_SPLITS)
        refuse_new_labels(table, layout, settings, [*(problem.outline or ()), *spare])
        check_unused(table, layout, settings, spare, is_first=False)
        parts.append(placed_rows(table, layout))
    return problem, parts


def open_first(source: Any, settings: Finetuning, old: Problem | None) -> tuple[Table, Layout]:
    """The first training table settles what an example is."""
    expected = names_in(settings) + (names_in(stored_layout(old)) if old else [])
    table = open_table(source, settings, expected, splits=TRAIN_SPLITS)
    columns = with_model_columns(table, settings, old) if old else settings
    is_settled = old and settings.fixed_columns  # a resumed run of 0.1.0, which guessed fewer choices
    if not columns.choices and not is_settled:
        guessed = guess_choices(table, table.find(*names_in(columns)))
        columns = replace(columns, choices=list(map(table.title, guessed)))
    if not columns.choices:
        table = with_listed_texts(table, columns.text, may_be_a_pair=True)
    layout = find_layout(table, columns, TEXT_COUNTS["choice"] if columns.choices else (1, 2))

    if not settings.label and not settings.allow_unused:
        refuse_predictions(table, layout)
    if old and old.outline:
        refuse_new_labels(table, layout, settings, old.outline)
    return table, layout


def with_model_columns(table: Table, settings: Finetuning, old: Problem) -> Finetuning:
    """An update takes the model's own columns for each role that is not given, and any further choices."""
    if old.outline is None and not table.header:  # 0.1.0 stored none, so take it that every column was used
        count = len(names_in(stored_layout(old)))
        old = replace(old, outline=[str(number + 1) for number in range(count)])
    columns = with_stored_columns(table, settings, old, True, ROLES if settings.fixed_columns else ())
    if have_moved(table, columns, settings):
        return settings
    choices = list(columns.choices or ())
    while not settings.choices and (extra := next_choice(table, choices, old.outline)):
        choices.append(extra)
    return replace(columns, choices=choices)


def have_moved(table: Table, columns: Columns, given: Columns) -> bool:
    """Whether one of the model's columns was given another role, or its label's number finds no labels."""
    used = table.find(*names_in(columns))
    if len(set(used)) < len(used):
        return True
    is_by_number = columns.label and not given.label and not table.header
    return bool(is_by_number) and not are_labels(table.sampled_columns[used[-1]])


def refuse_new_labels(table: Table, layout: Layout, settings: Finetuning, outline: Outline) -> None:
    """A new column named `label` may hold corrections."""
    if settings.label or settings.allow_unused:
        return
    used = table.find(*names_in(layout))
    if rivals := [column for column in new_labels(table, outline) if column not in used]:
        raise UserError(
            f"The labels were in {layout.label!r}, but {table.name} has {quoted(table.titles(rivals))} too. "
            "Name the true one with --label, and give it that name in every table."
        )


def check_unused(table: Table, layout: Layout, settings: Finetuning, spare: Outline, is_first: bool) -> None:
    if not settings.text:
        require_whole_example(table, layout, settings, columns_among(table, spare), may_add=is_first)
    elif is_first:
        warn_of_choices(table, layout)


def open_later(
    source: Any, problem: Problem, settings: Finetuning, splits: Sequence[str]
) -> tuple[Table, Layout]:
    """A further training table, or the dev set."""
    vouched = {role for role in ROLES if getattr(settings, role) or settings.fixed_columns}
    if settings.allow_unused and stored_layout(problem).label == "label":  # though it looks like predict's
        vouched.add("label")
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
