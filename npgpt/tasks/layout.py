"""Settling which columns of a user's table hold the texts, the choices and the label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Columns
from npgpt.tables.cells import stem_of
from npgpt.tables.columns import guess_choices, guess_label, guess_texts, label_columns, warn_of_unused
from npgpt.tables.header import preview
from npgpt.tables.reader import open_table
from npgpt.tables.table import ONE_LABEL, Record, Table
from npgpt.tasks.problem import Problem, Row, choice_texts
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import say, warn


@dataclass(frozen=True)
class Layout:
    """Which columns hold what, by name or by number from 1."""

    text: list[str]
    choices: list[str]
    label: str | None

    def read(self, table: Table) -> Iterator[tuple[Record, Row]]:
        """With no label to read, empty rows are kept, so that the answers line up with the table."""
        columns = table.find(*self.text, *self.choices, *filter(None, [self.label]))
        empty = first_empty = count = 0
        for count, record in enumerate(table.rows(keep_empty=not self.label), 1):  # noqa: B007
            texts = [text.strip() for text in table.texts(record, columns)]
            label = texts.pop() if self.label else ""
            if self.label and not label:
                raise table.error(record.number, "the label is empty.")
            if not all(texts):
                empty, first_empty = empty + 1, first_empty or record.number
            yield record, Row(self.arrange(texts), label)
        if empty and empty == count and self.label:
            raise table.error(first_empty, f"this row and every other has an empty text ({self}).")
        if empty:
            place = f"{table.name}, from {table.unit} {first_empty}"
            warn(f"rows with an empty text are kept: {empty:,} in {place}.")

    def arrange(self, texts: list[str]) -> tuple[str, ...]:
        """From the cells of the texts and the choices to a row's texts."""
        prompts = len(self.text)
        return choice_texts(texts[:prompts], texts[prompts:]) if self.choices else tuple(texts)

    def __str__(self) -> str:
        parts = {"text": self.text, "choices": self.choices, "label": [self.label] if self.label else []}
        return "; ".join(
            f"{role} in " + ", ".join(f"column {name}" if name.isdecimal() else repr(name) for name in names)
            for role, names in parts.items()
            if names
        )


def names_in(given: Columns | Layout) -> list[str]:
    return [*(given.text or ()), *(given.choices or ()), *filter(None, [given.label])]


def find_layout(
    table: Table, given: Columns, counts: Sequence[int], labelled: bool = True, avoid: Sequence[int] = ()
) -> Layout:
    """The columns that were given, and the obvious ones for the rest. `counts` is how many texts may be."""
    name, choices, texts = table.name, table.find(*given.choices or ()), table.find(*given.text or ())
    if labelled and table.width < 2:
        advice = ' Name what lies between them with --separator: " " splits each line at its first space.'
        raise UserError(
            f"{name} has one column, but a text and a label need two.{advice * (table.unit == 'line')}"
        )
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
        raise UserError(
            f"--text takes {' or '.join(map(str, sorted(counts)))} columns here, not {len(texts)}."
        )
    if len(set(used := texts + choices + label)) < len(used):
        raise UserError(f"One column of {name} cannot be used twice. {table.listing()}")

    titles = [[table.title(column) for column in part] for part in (texts, choices, label)]
    layout = Layout(titles[0], titles[1], titles[2][0] if labelled else None)
    if labelled or not given.text:
        say(f"{name}: {layout}.")
    if not table.header and table.kind == "grid" and given.header is None:
        first = preview([values[0] for values in table.sampled_columns])
        say(f"        {first} is the first example. If it is a header, give --header yes.")
    return layout


def refuse_predictions(table: Table, layout: Layout) -> None:
    """In predict's output, `label` is the model's own answer, unless someone has corrected it."""
    if layout.label == "label" and table.has("input label"):
        raise UserError(
            f"{table.name} has both a model's 'label' and the earlier 'input label'. "
            "Name the true one with --label, or delete the other."
        )


def with_listed_texts(table: Table, names: Sequence[str] | None, may_be_a_pair: bool) -> Table:
    """Where the texts are one list in each record, each item is an example, unless the lists are pairs."""
    if table.kind != "records" or not names or len(names) > 1 or not table.has(names[0]):
        return table
    items = table.find(*names)
    if len(items) == 1 or (may_be_a_pair and len(items) == 2 and all(table.sampled_columns[items[1]])):
        return table
    warn(f"in {table.name}, each item of the list {names[0]!r} is taken as an example.")
    return table.spread(names[0])


def open_for(
    source: Any, problem: Problem, given: Columns, labelled: bool, splits: Sequence[str] = ()
) -> tuple[Table, Layout]:
    """Another table for a problem that is already posed. The same names of columns are sought first."""
    is_choice, one_text = problem.kind == "choice", problem.kind == "classification"
    if problem.columns:
        stored = Layout(**problem.columns)
    else:
        stored = Layout([] if is_choice else list(TASKS[problem.name].texts), [], None)
    expected = [*names_in(given), *stored.text, *stored.choices]
    table = open_table(source, given, expected, bare=one_text and not labelled, splits=splits)
    if one_text:
        table = with_listed_texts(table, given.text or stored.text, may_be_a_pair=False)

    def has(names: list[str]) -> bool:
        if not table.header:  # numbers carry over only to a table of the same shape, with its labels
            return bool(names) and bool(labelled or given.label) and all(name.isdecimal() for name in names)
        return bool(names) and all(map(table.has, names))

    label = given.label or (stored.label if labelled and stored.label and has([stored.label]) else None)
    texts = given.text or (stored.text if has(stored.text) else None)
    choices = given.choices or (stored.choices if has(stored.choices) else None)
    if is_choice and not choices:
        choices = [table.title(column) for column in guess_choices(table)]
    if is_choice and not choices and not table.header:  # they come last, before any label
        stop = table.width - 1 if labelled else table.width
        choices = [str(number + 1) for number in range(max(0, stop - len(problem.labels)), stop)]
    if len(table.find(*choices or ())) != (len(problem.labels) if is_choice else 0):
        wanted = f"{len(problem.labels)} columns of --choices" if is_choice else "no --choices"
        raise UserError(f"This model takes {wanted}. {table.listing()}")
    counts = {"choice": (1, 2, 0), "classification": (1,)}.get(problem.kind, (2,))
    avoid = [] if labelled or texts else label_columns(table, stored.label)
    layout = find_layout(
        table, replace(given, text=texts, choices=choices, label=label), counts, labelled, avoid
    )
    if not given.label:
        refuse_predictions(table, layout)
    if not texts:
        warn_of_unused(table, table.find(*layout.text), [*table.find(*names_in(layout)), *avoid])
    return table, layout
