"""Refusing a guess that leaves out part of each example, with whole commands to run instead."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.training import IN_MEMORY
from npgpt.tables.columns import unused_columns, unused_texts, warn_of_unused
from npgpt.tables.names import normal
from npgpt.tables.table import Table, quoted
from npgpt.tasks.answer_columns import PROMPT_NAMES, AnswerColumns, is_known_format
from npgpt.tasks.choices import possible_choices, series_of_choices
from npgpt.tasks.layout import Layout, names_in
from npgpt.terminal.commands import command_line
from npgpt.terminal.console import warn

Ways = dict[str, dict[str, Any]]  # for each purpose, the settings that name its columns
WITHOUT_IT: Ways = {"To do without it": {"allow_unused": True}}  # --text names only the first table's columns


@dataclass(eq=False)
class UnclearColumns(UserError):
    problem: str
    ways: Ways
    settings: Finetuning

    def __str__(self) -> str:
        names_columns = self.ways.keys() != WITHOUT_IT.keys()
        lines = [f"{self.problem} Name the columns." if names_columns else self.problem]
        for purpose, columns in self.ways.items():
            lines += [f"{purpose}:", f"  {command_with(self.settings, columns)}"]
        return "\n".join(lines)

    def with_flags(self, **flags: object) -> UserError:
        """With those flags of the user's command that are not settings. A call in Python needs none."""
        if self.settings.train in (None, [IN_MEMORY]):
            return UserError(str(self))
        ways = {purpose: columns | flags for purpose, columns in self.ways.items()}
        return UserError(str(replace(self, ways=ways)))


def require_whole_example(
    table: Table, layout: Layout, settings: Finetuning, spare: Sequence[int], may_add: bool
) -> None:
    """For a table of labels. `spare` columns may be left out, since the starting model did without them.

    Only the first of several tables settles the kind of task, and so `may_add` columns.
    """
    texts, used = table.find(*layout.text), table.find(*names_in(layout))
    label = used[-1]
    choices = [] if layout.choices else possible_choices(table, texts, label)
    if set(choices) <= set(spare):
        choices = []
    unused = unused_texts(table, [*used, *choices, *spare])
    unused = [column for column in unused if not restates(table, column, label)]
    if settings.allow_unused or not (choices or unused):
        warn_of_unused(table, texts, used)
        return

    ways: Ways = {}
    if len(texts + unused) <= 2:
        every_text = sorted(texts + unused)
        ways["To use all of it"] = {"text": table.titles(every_text), "choices": table.titles(choices)}
    elif choices:
        ways["To choose among the answers"] = {"text": table.titles(texts), "choices": table.titles(choices)}
    if texts:
        ways[f"To train on {' and '.join(map(repr, layout.text))} without it"] = {"text": table.titles(texts)}
    left_out = quoted(table.titles(choices) + table.titles(unused))
    problem = f"In {table.name}, {left_out} could be part of the example too."
    raise UnclearColumns(problem, ways if may_add else WITHOUT_IT, settings)


def warn_of_choices(table: Table, layout: Layout) -> None:
    """For a text that the user has named, which is not refused."""
    *texts, label = table.find(*names_in(layout))
    if not layout.choices and (choices := series_of_choices(table, texts, label)):
        names = quoted(table.titles(choices))
        warn(f"in {table.name}, the labels may pick among {names}. If they do, name those with --choices.")


def require_whole_prompt(
    table: Table, columns: AnswerColumns, settings: Finetuning, spare: Sequence[int], may_add: bool
) -> None:
    """The same for a table of answers. A known format, such as Alpaca's, is no guess."""
    unused = table.titles(unused_texts(table, [*columns.used(table), *spare]))
    is_known = is_known_format(table) and set(map(normal, unused)).isdisjoint(PROMPT_NAMES)
    if unused and columns.text and not settings.allow_unused and not is_known:
        ways: Ways = {
            "To use it": {"text": unused + columns.text, "answer": columns.answer},
            "To do without it": {"text": columns.text, "answer": columns.answer},
        }
        problem = f"In {table.name}, {quoted(unused)} could be part of the prompt too."
        raise UnclearColumns(problem, ways if may_add else WITHOUT_IT, settings)
    if others := unused_columns(table, columns.used(table)):
        warn(f"in {table.name}, the text in {quoted(table.titles(others))} is not used.")


def restates(table: Table, column: int, label: int) -> bool:
    """Whether the label determines a column, such as its class's name. That would give the answer away."""
    labels, cells = table.sampled_columns[label], table.sampled_columns[column]
    pairs = set(zip(labels, cells, strict=True))
    return any(cells) and len(pairs) == len(set(labels)) <= len(labels) / 2


def command_with(settings: Finetuning, columns: Mapping[str, Any]) -> str:
    """The user's own command with these columns, or for rows in Python, the keywords to add."""
    named = {name: value for name, value in columns.items() if value}
    if settings.train in (None, [IN_MEMORY]):
        return ", ".join(f"{name}={value!r}" for name, value in named.items())
    defaults = asdict(Finetuning())
    given = {name: value for name, value in asdict(settings).items() if value != defaults[name]}
    return command_line("finetune", **given | named)
