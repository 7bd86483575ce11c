"""Opening a user's table, and settling which of its columns hold what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Columns
from npgpt.tasks.cells import is_usual_name, normal
from npgpt.tasks.columns import guess_choices, guess_label, guess_texts, prose_columns
from npgpt.tasks.header import Table, find_table, preview
from npgpt.tasks.problem import Problem, Row, choice_texts
from npgpt.tasks.sheet import list_sheet, open_sheet
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import say

Source = str | Sequence[Any]  # a path, or a list of tuples or dictionaries


@dataclass(frozen=True)
class Layout:
    """Which columns hold what, by name or by number from 1."""

    text: list[str]
    choices: list[str]
    label: str | None

    def read(self, table: Table) -> Iterator[tuple[int, Row]]:
        texts, choices = table.find(*self.text), table.find(*self.choices)
        label = table.find(self.label)[0] if self.label else None
        empty = first_empty = count = 0
        for count, (number, cells) in enumerate(table.rows(), 1):  # noqa: B007
            if label is not None and not cells[label]:
                raise table.sheet.error(number, "the label is empty.")
            prompts, answers = ([cells[column] for column in part] for part in (texts, choices))
            if not all(prompts + answers):
                empty, first_empty = empty + 1, first_empty or number
            found = choice_texts(prompts, answers) if choices else tuple(prompts)
            yield number, Row(found, "" if label is None else cells[label])
        if empty and empty == count and label is not None:
            raise table.sheet.error(first_empty, f"this row and every other has an empty text ({self}).")
        if empty:
            place = f"{table.sheet.name}, from {table.sheet.unit} {first_empty}"
            say(f"Warning: rows with an empty text are kept: {empty:,} in {place}.")

    def __str__(self) -> str:
        parts = {"text": self.text, "choices": self.choices, "label": [self.label] if self.label else []}
        return "; ".join(
            f"{role} in " + ", ".join(f"column {name}" if name.isdecimal() else repr(name) for name in names)
            for role, names in parts.items()
            if names
        )


def open_table(source: Source, given: Columns, expected: Sequence[str] = (), bare: bool = False) -> Table:
    """`bare` allows a file of nothing but texts."""
    names = [*(given.text or ()), *(given.choices or ()), *([given.label] if given.label else ()), *expected]
    if not isinstance(source, str):
        return find_table(list_sheet("The list", source), names)

    def is_name(cell: str) -> bool:
        return is_usual_name(cell) or normal(cell) in {normal(name) for name in names if not name.isdecimal()}

    sheet = open_sheet(Path(source), given.encoding, is_name if bare else None)
    return find_table(sheet, names, None if given.header is None else given.header == "yes")


def find_layout(table: Table, given: Columns, counts: Sequence[int], labelled: bool = True) -> Layout:
    """The columns that were given, and the obvious ones for the rest. `counts` is how many texts may be."""
    name, choices, texts = table.sheet.name, table.find(*given.choices or ()), table.find(*given.text or ())
    label = table.find(given.label) if given.label else []
    if len(label) > 1:
        raise UserError(f"In {name}, {given.label!r} is a list, but an example can have only one label.")
    if labelled and not label:
        if table.sheet.width < 2:
            raise UserError(f"{name} has one column, but a text and a label need two.")
        label = [guess_label(table, choices + texts)]
    texts = texts or guess_texts(table, choices + label, counts)
    if len(texts) not in counts:
        raise UserError(
            f"--text takes {' or '.join(map(str, sorted(counts)))} columns here, not {len(texts)}."
        )
    if len(set(used := texts + choices + label)) < len(used):
        raise UserError(f"One column of {name} cannot be used twice. {table.listing()}")

    titles = [[table.title(column) for column in part] for part in (texts, choices, label)]
    layout = Layout(titles[0], titles[1], titles[2][0] if label else None)
    say(f"{name}: {layout}.")
    if not given.text and (unused := prose_columns(table, used)):
        say(
            f"        Not used: {', '.join(repr(table.title(column)) for column in unused)}. "
            "--text names the texts."
        )
    if not table.header and table.sheet.is_delimited and given.header is None:
        first = preview([values[0] for values in table.sampled_columns()])
        say(f"        {first} is the first example. If it is a header, give --header yes.")
    return layout


def open_for(source: Source, problem: Problem, given: Columns, labelled: bool) -> tuple[Table, Layout]:
    """Another file for a problem that is already posed. Its columns are sought under the same names first."""
    is_choice, one_text = problem.kind == "choice", problem.kind == "classification"
    if problem.columns:
        stored = Layout(**problem.columns)
    else:
        stored = Layout([] if is_choice else list(TASKS[problem.name].texts), [], None)
    table = open_table(source, given, [*stored.text, *stored.choices], bare=one_text and not labelled)

    def has(names: list[str]) -> bool:
        if not table.header:  # numbers carry over only to a file of the same shape
            return bool(names) and labelled and all(name.isdecimal() for name in names)
        return bool(names) and {normal(name) for name in names} <= {normal(name) for name in table.header}

    label = given.label or (stored.label if labelled and stored.label and has([stored.label]) else None)
    choices = given.choices or (stored.choices if has(stored.choices) else None)
    if is_choice and not choices:
        choices = [table.title(column) for column in guess_choices(table)]
    if is_choice and not choices and not table.header:  # they come last, before any label
        stop = table.sheet.width - 1 if labelled else table.sheet.width
        choices = [str(number + 1) for number in range(max(0, stop - len(problem.labels)), stop)]
    given = replace(
        given, text=given.text or (stored.text if has(stored.text) else None), choices=choices, label=label
    )
    if len(table.find(*choices or ())) != (len(problem.labels) if is_choice else 0):
        wanted = f"{len(problem.labels)} columns of --choices" if is_choice else "no --choices"
        raise UserError(f"This model takes {wanted}. {table.listing()}")
    return table, find_layout(table, given, (1, 2, 0) if is_choice else (1,) if one_text else (2,), labelled)
