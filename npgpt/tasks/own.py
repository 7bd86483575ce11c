"""The user's own data: from a table to a problem and its rows."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from npgpt.errors import UserError
from npgpt.settings.data import Columns, Tables
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import settings_of
from npgpt.tables.columns import guess_choices
from npgpt.tables.reader import open_table
from npgpt.tables.table import Table
from npgpt.tasks.labels import (
    are_scores,
    choice_spelling,
    describe_labels,
    find_choice_names,
    find_classes,
    find_missing,
    spelling,
)
from npgpt.tasks.layout import Layout, find_layout, names_in, open_for
from npgpt.tasks.problem import Dataset, Problem, Row
from npgpt.terminal.console import say
from npgpt.transforms import Kind

DEV_SHARE, MOST_DEV = 0.1, 5000


def are_paths(data: Any) -> bool:
    """A row has a text and a label, so a list of single strings can only be of paths."""
    return isinstance(data, list) and bool(data) and all(isinstance(item, str | os.PathLike) for item in data)


def read_own(train: Any, dev: Any, settings: Finetuning, legacy: bool = False) -> Dataset:
    """A run that began before format 3 is `legacy`, and must get the rows that it got then."""
    train, *more = train if are_paths(train) else [train]
    table = open_table(train, settings, names_in(settings))
    if not settings.choices and (obvious := guess_choices(table)):
        settings = replace(settings, choices=[table.title(column) for column in obvious])
    layout = find_layout(table, settings, (1, 2, 0) if settings.choices else (1, 2))
    numbered, source = numbered_rows(table, layout), table.name
    if not (legacy or settings.classes) and (gap := find_missing([row for _, row in numbered])) is not None:
        number, row = numbered[gap]
        raise table.error(
            number, f"the label {row.label!r} is missing, where the others are numbers. "
            "Fill it in or remove the row; if it is a class, give --classes.",
        )  # fmt: skip
    name = Path(train).name if isinstance(train, str) else "list"
    parts = [(table, numbered)]
    for other in more:
        table = open_table(other, settings, names_in(settings))
        parts.append((table, numbered_rows(table, find_layout(table, settings, (len(layout.text),)))))
    problem = pose_problem(name, layout, [row for _, part in parts for _, row in part], settings, source)
    rows = [row for table, part in parts for row in spelled(table, part, problem)]
    if len({row.label for row in rows}) < 2:
        raise table.error(
            numbered[0][0],
            f"this row and every other has the label {rows[0].label!r}. Two classes are the fewest.",
        )
    if dev is None:
        rows, dev_rows = hold_out(rows, bool(problem.labels), settings.seed, source, legacy)
        say(f"No --dev was given, so {len(dev_rows):,} rows are held out, with the labels in proportion.")
    else:
        dev_rows = read_labelled(dev, problem, Columns(**settings_of(Tables, settings)))
    return Dataset(problem.name, problem, rows, {"": dev_rows})


def numbered_rows(table: Table, layout: Layout) -> list[tuple[int, Row]]:
    if not (numbered := [(record.number, row) for record, row in layout.read(table)]):
        raise UserError(f"{table.name} has no rows of data.")
    return numbered


def pose_problem(name: str, layout: Layout, rows: list[Row], settings: Finetuning, source: str) -> Problem:
    problem, pair = Problem(name, (), columns=asdict(layout)), len(layout.text) == 2
    if settings.similarity and (layout.choices or not pair):
        raise UserError("--similarity needs two columns of text, and no --choices.")
    if layout.choices:
        if len(layout.choices) < 2 or settings.regression:
            raise UserError("--choices needs two columns or more, and cannot go with --regression.")
        return replace(problem, kind="choice", labels=find_choice_names(rows, layout.choices, source))
    kind: Kind = "similarity" if settings.similarity else "entailment" if pair else "classification"
    if settings.regression and settings.classes:
        raise UserError("Give either --regression or --classes.")
    if settings.regression or (are_scores(rows) and not settings.classes):
        if not settings.regression:
            say("The labels are taken as scores. If they name classes, give --classes.")
        return replace(problem, kind=kind, metrics=("pearson", "spearman"))
    return replace(
        problem, kind=kind, labels=find_classes(rows, source), metrics=("accuracy", "f1", "matthews")
    )


def spelled(table: Table, numbered: Sequence[tuple[int, Row]], problem: Problem) -> list[Row]:
    """The rows with their labels as the problem spells them."""
    spell, rows = spelling(problem.labels), []
    if problem.kind == "choice":
        spell = choice_spelling(problem.labels, [row for _, row in numbered], table.name)
    for number, row in numbered:
        if (label := spell(row)) is None:
            raise table.error(
                number, f"the label {row.label!r:.60} is not {describe_labels(problem.labels)}."
            )
        rows.append(row._replace(label=label))
    return rows


def hold_out(
    rows: list[Row], by_class: bool, seed: int, source: str, legacy: bool
) -> tuple[list[Row], list[Row]]:
    """A stratified share for the dev set. A class of one row stays in training; scores go by their rank."""
    rng, strata = np.random.default_rng(seed), defaultdict(list)
    order = rng.permutation(len(rows)).tolist()
    for index in order if by_class else sorted(order, key=lambda index: float(rows[index].label)):
        strata[rows[index].label if by_class else ""].append(index)
    share, held = min(DEV_SHARE, MOST_DEV / len(rows)), set[int]()
    counts = {
        label: min(len(members) - 1, max(1 if by_class else 2, round(share * len(members))))
        for label, members in strata.items()
    }
    excess = 0 if legacy else max(0, sum(counts.values()) - MOST_DEV)  # from rounding up many small classes
    for label in sorted(counts, key=lambda label: share * len(strata[label]) - counts[label])[:excess]:
        counts[label] -= 1
    for members, count in zip(strata.values(), counts.values(), strict=True):
        held.update(members[(2 * n + 1) * len(members) // (2 * count)] for n in range(count))
    if not held:
        raise UserError(f"{source} has too few rows to hold any out. Give more, or a --dev file.")
    kept = [row for index, row in enumerate(rows) if index not in held]
    return kept, [rows[index] for index in sorted(held)]


def read_labelled(source: Any, problem: Problem, given: Columns) -> list[Row]:
    table, layout = open_for(source, problem, given, labelled=True)
    return spelled(table, numbered_rows(table, layout), problem)
