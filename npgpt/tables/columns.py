"""The obvious columns of a table, for when the user has not named them."""

from collections.abc import Sequence
from statistics import mean

from npgpt.errors import UserError
from npgpt.tables.cells import (
    CHOICE_NAME,
    ID_NAME,
    LABEL_NAMES,
    SECOND_TEXT,
    SURE_LABEL_NAMES,
    TEXT_NAME,
    normal,
    number_in,
)
from npgpt.tables.table import Table

PROSE_WORDS = 2.5  # a column whose cells have so many words on average is text, not labels


def guess_choices(table: Table) -> list[int]:
    found = [column for column, name in enumerate(table.header) if CHOICE_NAME.fullmatch(normal(name))]
    return found if len(found) > 1 else []


def guess_label(table: Table, taken: Sequence[int]) -> int:
    """A column with a usual name, or the end of a tuple, or else the only one that could hold labels."""
    free = [column for column in range(table.width) if column not in taken]
    values, names = table.sampled_columns, {normal(table.title(column)): column for column in free}
    in_order_of_trust = (
        [names[name] for name in SURE_LABEL_NAMES if name in names],
        [names[name] for name in LABEL_NAMES if name in names],
        free[-1:] if len(free) == 1 or table.kind == "tuples" else [],
        [
            column
            for column in free
            if not is_id(table, column, values[column]) and are_labels(values[column])
        ],
    )
    candidates = next(filter(None, in_order_of_trust), [])
    if len(candidates) != 1:
        raise UserError(f"Name the label's column in {table.name} with --label. {table.listing()}")
    return candidates[0]


def guess_texts(table: Table, taken: Sequence[int], counts: Sequence[int]) -> list[int]:
    """The columns with usual names, or else those of prose, if there are as many as one of `counts`."""
    values = table.sampled_columns
    free = [
        column
        for column in range(table.width)
        if column not in taken and any(values[column]) and not is_id(table, column, values[column])
    ]
    named = [column for column in free if TEXT_NAME.fullmatch(normal(table.title(column)))]
    named.sort(key=lambda column: bool(SECOND_TEXT.fullmatch(normal(table.title(column)))))
    for candidates in (*filter(None, (named, prose_columns(table, taken))), free):
        if len(candidates) in counts:
            return candidates
    reason = "" if free else "No column but ids and labels is filled in. "
    raise UserError(f"{reason}Name the text's columns in {table.name} with --text. {table.listing()}")


def label_columns(table: Table, expected: str | None) -> list[int]:
    """In a table to predict, those that hold labels, and so are not its texts."""
    sure, names = (*SURE_LABEL_NAMES, normal(expected or "label")), map(normal, table.header)
    return [
        column
        for column, name in enumerate(names)
        if name in sure or (name in LABEL_NAMES and not is_prose(table.sampled_columns[column]))
    ]


def prose_columns(table: Table, taken: Sequence[int]) -> list[int]:
    columns = enumerate(table.sampled_columns)
    return [column for column, values in columns if column not in taken and is_prose(values)]


def is_prose(values: list[str]) -> bool:
    return mean(len(value.split()) for value in values) >= PROSE_WORDS


def is_id(table: Table, column: int, values: list[str]) -> bool:
    if column < len(table.header) and ID_NAME.fullmatch(normal(table.header[column])):
        return True
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def are_labels(values: list[str]) -> bool:
    are_numbers = all(number_in(value) is not None for value in values)
    return are_numbers or (any(values) and len(set(values)) < len(values) and not is_prose(values))
