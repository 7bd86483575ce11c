"""When the columns that a model was trained on carry over to another table."""

import re
from collections.abc import Sequence

from npgpt.tables.columns import unused_texts
from npgpt.tables.messages import MessageColumn
from npgpt.tables.names import SURE_LABEL_NAME, TEXT_NAME, normal, stem_of
from npgpt.tables.table import Table
from npgpt.tasks.choices import guess_choices

Outline = Sequence[str]  # all of a table's columns, whether they were used or not


def outline_of(table: Table) -> list[str]:
    """The columns' names, or their numbers. A list counts as one."""
    return list(dict.fromkeys(outline_name(table, column) for column in range(table.width)))


def outline_name(table: Table, column: int) -> str:
    title = normal(table.title(column))
    return stem_of(title) or title


def is_read_as_before(
    table: Table, names: Sequence[str], outline: Outline, allow_unused: bool, choices: Sequence[str] = ()
) -> bool:
    """Whether an update takes the model's own columns: the table has them, and no new one that matters."""
    if not has_columns(table, [*names, *choices], outline):
        return False
    return allow_unused or not (has_new_parts(table, outline) or next_choice(table, choices, outline))


def has_columns(table: Table, names: Sequence[str], outline: Outline | None) -> bool:
    """Numbers carry over only to a table of the same shape, if the training table's is known."""
    if table.header:
        return all(table.has(name) or MessageColumn(table, name).exists() for name in names)
    is_alike = outline is None or list(outline) == outline_of(table)
    return is_alike and all(name.isdecimal() for name in names)


def has_new_parts(table: Table, outline: Outline) -> bool:
    """Whether a column that the training table lacked could be a text, a label or a choice."""
    new = [column for column in range(table.width) if outline_name(table, column) not in outline]
    if not new:
        return False
    named = table.named(TEXT_NAME, new) + table.named(SURE_LABEL_NAME, new)
    choices = [column for column in guess_choices(table) if column in new]
    return bool(named or choices or unused_texts(table, table.other_columns(new)))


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
