"""Settling which columns of a user's table hold the texts, the choices and the label."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from npgpt.errors import UserError
from npgpt.settings.data import Columns
from npgpt.settings.options import with_defaults
from npgpt.tables.columns import guess_label, guess_texts, label_columns, warn_of_unused
from npgpt.tables.header import preview
from npgpt.tables.names import LABEL_NAME, stem_of
from npgpt.tables.reader import open_table
from npgpt.tables.table import ONE_LABEL, Record, Table, quoted
from npgpt.tasks.carry_over import has_columns, next_choice
from npgpt.tasks.choices import guess_choices
from npgpt.tasks.labels import are_scores, label_key
from npgpt.tasks.problem import TEXT_COUNTS, Problem, Row, choice_texts
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import say, warn

PROBABILITY = re.compile(r"p\((.+)\)|probabilities\.(.+)")  # a column of predict's, in CSV and in JSON

Given = TypeVar("Given", bound=Columns)


@dataclass(frozen=True)
class Layout:
    """Which columns hold what, by name or by number from 1."""

    text: list[str]
    choices: list[str]
    label: str | None

    def read(self, table: Table) -> Iterator[tuple[Record, Row]]:
        """With no label to read, empty rows are kept, so that the answers line up with the table."""
        columns = table.find(*self.text, *self.choices, *filter(None, [self.label]))
        empty: list[int] = []  # the numbers of the rows that lack a text
        has_full_row = False
        for record in table.rows(keep_empty=not self.label):
            texts = [text.strip() for text in table.texts(record, columns)]
            label = texts.pop() if self.label else ""
            if self.label and not label:
                raise table.error(record.number, "the label is empty.")
            if all(texts):
                has_full_row = True
            else:
                empty.append(record.number)
            yield record, Row(self.arrange(texts), label)
        if empty and self.label and not has_full_row:
            raise table.error(empty[0], f"this row and every other has an empty text ({self}).")
        if empty:
            warn(f"rows with an empty text are kept: {table.count_of(empty)}.")

    def arrange(self, texts: list[str]) -> tuple[str, ...]:
        """From the cells of the texts and the choices to a row's texts."""
        prompts = len(self.text)
        return choice_texts(texts[:prompts], texts[prompts:]) if self.choices else tuple(texts)

    def __str__(self) -> str:
        parts = {"text": self.text, "choices": self.choices, "label": [self.label] if self.label else []}
        return "; ".join(f"{role} in {describe_columns(names)}" for role, names in parts.items() if names)


def describe_columns(names: list[str]) -> str:
    return ", ".join(f"column {name}" if name.isdecimal() else repr(name) for name in names)


def names_in(given: Columns | Layout) -> list[str]:
    return [*(given.text or ()), *(given.choices or ()), *filter(None, [given.label])]


def find_layout(
    table: Table, given: Columns, counts: Sequence[int], labelled: bool = True, avoid: Sequence[int] = ()
) -> Layout:
    """The columns that were given, and the obvious ones for the rest.

    `counts` are the numbers of texts that an example may have. No column to `avoid` is taken for one.
    """
    name = table.name
    choices = table.find(*(given.choices or ()))
    texts = table.find(*(given.text or ()))
    if labelled and table.width < 2:
        problem = f"{name} has one column, but a text and a label need two."
        if table.unit == "line":
            problem += ' Give the --separator between them: " " splits each line at its first space.'
        raise UserError(problem)
    label = table.find(given.label) if given.label else []
    if labelled and not label:
        label = [guess_label(table, choices + texts)]
        if table.kind == "records" and (stem := stem_of(table.title(label[0]))):
            label = table.find(stem)
    if len(label) > 1:
        stem = stem_of(table.title(label[0]))
        raise UserError(f"In {name}, {stem!r} is a list, but an example can have only one label. {ONE_LABEL}")
    texts = texts or guess_texts(table, [*choices, *label, *avoid], counts)
    if len(texts) not in counts:
        allowed = " or ".join(map(str, sorted(counts)))
        raise UserError(f"--text takes {allowed} columns here, not {len(texts)}.")
    used = texts + choices + label
    if len(set(used)) < len(used):
        raise UserError(f"One column of {name} cannot be used twice. {table.listing()}")

    label_title = table.title(label[0]) if labelled else None
    layout = Layout(list(map(table.title, texts)), list(map(table.title, choices)), label_title)
    if labelled or not given.text:
        say(f"{name}: {layout}.")
    if not table.header and table.kind == "grid" and given.header is None:
        first = preview([values[0] for values in table.sampled_columns])
        say(f"        {first} is the first example. If it is a header, give --header yes.")
    return layout


def refuse_predictions(table: Table, layout: Layout) -> None:
    """In predict's output, `label` is the model's own answer, unless someone has corrected it."""
    if layout.label != "label":
        return
    rivals = ["input label"] if table.has("input label") else table.titles(true_labels(table, layout))
    if rivals:
        raise UserError(
            f"In {table.name}, 'label' looks like a model's answer, and {quoted(rivals)} may hold the true "
            "labels. Name the true one with --label, even if it is 'label'."
        )


def true_labels(table: Table, layout: Layout) -> list[int]:
    """If the table could be predict's output, its unused columns that hold the same kind of labels."""
    cells = table.sampled_columns
    matches = [PROBABILITY.fullmatch(name) for name in table.header]
    classes = {label_key(match[1] or match[2]) for match in matches if match}
    others = table.other_columns(table.find(*names_in(layout)))
    if not classes:  # a score has no probabilities
        has_scores = table.header[0] == "label" and are_scores([Row((), cell) for cell in cells[0]])
        return table.named(LABEL_NAME, others) if has_scores else []

    def holds_classes(column: int) -> bool:
        keys = [label_key(cell.strip()) for cell in cells[column] if cell]
        return sum(key in classes for key in keys) > len(keys) / 2

    return [
        column for column in others if holds_classes(column) and not PROBABILITY.match(table.title(column))
    ]


def with_listed_texts(table: Table, names: Sequence[str] | None, may_be_a_pair: bool) -> Table:
    """Where the texts are one list in each record, each item is an example, unless the lists are pairs."""
    if table.kind != "records" or not names or len(names) > 1 or not table.has(names[0]):
        return table
    items = table.find(*names)
    are_pairs = may_be_a_pair and len(items) == 2 and all(table.sampled_columns[items[1]])
    if len(items) == 1 or are_pairs:
        return table
    warn(f"in {table.name}, each item of the list {names[0]!r} is taken as an example.")
    return table.spread(names[0])


def open_for(
    source: Any,
    problem: Problem,
    given: Columns,
    labelled: bool,
    splits: Sequence[str] = (),
    vouched: Collection[str] = (),
) -> tuple[Table, Layout]:
    """Another table for a problem that is already posed. The training table's columns are sought first.

    The user named the training table's columns for the `vouched` roles, so those hold without a check.
    """
    stored = stored_layout(problem)
    one_text = problem.kind == "classification"
    expected = [*names_in(given), *stored.text, *stored.choices]
    table = open_table(source, given, expected, bare=one_text and not labelled, splits=splits)
    if one_text:
        table = with_listed_texts(table, given.text or stored.text, may_be_a_pair=False)

    named = with_stored_columns(table, given, problem, labelled, vouched)
    columns = replace(named, choices=find_choices(table, problem, named.choices, labelled))
    choices_are_named = given.choices or ("choices" in vouched and named.choices)
    if not choices_are_named and (extra := next_choice(table, columns.choices or (), problem.outline)):
        raise UserError(
            f"This model chooses among {len(problem.labels)} answers, but {table.name} has {extra!r} too. "
            "If that is no choice, name the others with --choices."
        )

    avoid = [] if labelled or columns.text else label_columns(table, stored.label)
    layout = find_layout(table, columns, TEXT_COUNTS[problem.kind], labelled, avoid)
    if not given.label and not ("label" in vouched and layout.label == stored.label):
        refuse_predictions(table, layout)
    if not columns.text:
        warn_of_unused(table, table.find(*layout.text), [*table.find(*names_in(layout)), *avoid])
    return table, layout


def with_stored_columns(
    table: Table, given: Given, problem: Problem, labelled: bool, vouched: Collection[str] = ()
) -> Given:
    """For each role that is not given, the columns that the model trained on, if the table has them."""
    stored = stored_layout(problem)

    def found(role: str, names: list[str]) -> list[str] | None:
        may_have_them = table.header or labelled or given.label  # without its labels, it has another shape
        outline = None if role in vouched else problem.outline
        return names if names and may_have_them and has_columns(table, names, outline) else None

    label = stored.label if labelled and stored.label and found("label", [stored.label]) else None
    return with_defaults(
        given, text=found("text", stored.text), choices=found("choices", stored.choices), label=label
    )


def stored_layout(problem: Problem) -> Layout:
    """The columns of the table that a model was trained on."""
    if problem.columns:
        return Layout(**problem.columns)
    return Layout([] if problem.kind == "choice" else list(TASKS[problem.name].texts), [], None)


def find_choices(table: Table, problem: Problem, names: list[str] | None, labelled: bool) -> list[str]:
    """As many columns of choices as the problem has answers: those that are named, or the obvious ones."""
    count = len(problem.labels) if problem.kind == "choice" else 0
    names = names or []
    if count and not names and table.header:
        names = [table.title(column) for column in guess_choices(table)]
    elif count and not names:  # they come last, before any label
        stop = table.width - 1 if labelled else table.width
        names = [table.title(column) for column in range(max(0, stop - count), stop)]
    if len(table.find(*names)) != count:
        wanted = f"{count} columns of --choices" if count else "no --choices"
        raise UserError(f"This model takes {wanted}. {table.listing()}")
    return names
