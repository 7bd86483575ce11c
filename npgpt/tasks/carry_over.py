"""When the columns that a model was trained on carry over to another table."""

import re
from collections.abc import Iterable, Sequence

from npgpt.tables.names import SURE_LABEL_NAME, normal, stem_of
from npgpt.tables.table import Table
from npgpt.tasks.answer_columns import present

Outline = Sequence[str]  # all of a table's columns, whether they were used or not


def outline_of(table: Table) -> list[str]:
    """The columns' names, or their numbers. A list counts as one."""
    return list(dict.fromkeys(outline_name(table.title(column)) for column in range(table.width)))


def outline_name(title: str) -> str:
    return stem_of(normal(title)) or normal(title)


def left_out(outline: Outline | None, used: Iterable[str]) -> list[str]:
    """The columns of the training table that the model did not use."""
    used_names = set(map(outline_name, used))
    return [name for name in outline or () if name not in used_names]


def columns_among(table: Table, names: Outline) -> list[int]:
    return [column for column in range(table.width) if outline_name(table.title(column)) in names]


def has_columns(table: Table, names: Sequence[str], outline: Outline | None) -> bool:
    """Numbers carry over only to a table of the same shape, or with no `outline`, to any that has them."""
    if table.header:
        return present(table, names) == list(names)
    is_alike = outline is None or list(outline) == outline_of(table)
    return is_alike and all(name.isdecimal() and int(name) <= table.width for name in names)


def new_labels(table: Table, outline: Outline) -> list[int]:
    """Filled columns with a name such as `label`, which the training table lacked."""
    new = table.named(SURE_LABEL_NAME, table.other_columns(columns_among(table, outline)))
    return [column for column in new if any(table.filled_columns[column])]


def next_choice(table: Table, choices: Sequence[str], outline: Outline | None) -> str | None:
    """A new column that follows on from the last choice, as `E` from `D`, or `option5` from `option4`."""
    if not choices or not table.header:
        return None
    last = table.title(table.find(*choices)[-1])
    if number := re.search(r"\d+$", last):
        name = last[: number.start()] + str(int(number[0]) + 1)
    else:
        name = last[:-1] + chr(ord(last[-1]) + 1)
    if not table.has(name) or normal(name) in (outline or ()):
        return None
    return name if any(table.filled_columns[table.find(name)[0]]) else None
