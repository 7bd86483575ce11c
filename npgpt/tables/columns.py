"""The obvious columns of a table, for when the user has not named them."""

import re
from collections.abc import Sequence

from npgpt.errors import UserError
from npgpt.tables.cells import are_numbers, is_prose
from npgpt.tables.names import (
    ANSWER_NAME,
    ID_NAME,
    LABEL_NAME,
    SECOND_TEXT,
    SURE_LABEL_NAME,
    TEXT_NAME,
    normal,
    stem_of,
)
from npgpt.tables.table import Table, quoted
from npgpt.terminal.console import warn

UNSPACED_WORD = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{3}")  # of Thai, Japanese or Chinese
WORD_WITH_DIGITS = re.compile(r"\S*\d\S*")
CLOCK_TIME = re.compile(r"\b\d\d?:\d\d\b")


def guess_label(table: Table, taken: Sequence[int]) -> int:
    """The column with a label's name, or else a tuple's last, or else the only one that could hold labels."""
    values = table.sampled_columns
    free = table.other_columns(taken)
    filled = [column for column in free if any(values[column])] or free
    lists = [column for column in free if SURE_LABEL_NAME.fullmatch(stem_of(normal(table.title(column))))]

    candidates = table.named(SURE_LABEL_NAME, free) or lists[:1] or table.named(LABEL_NAME, filled)
    if not candidates and len(filled) == 1:
        return filled[0]
    if not candidates and free and table.kind == "tuples":
        return free[-1]
    if not candidates:
        candidates = [column for column in free if not is_id(table, column) and are_labels(values[column])]
    if len(candidates) != 1:
        raise UserError(
            f"Name the label's column in {table.name} with --label, or the answers' with --answer. "
            + table.listing()
        )
    return candidates[0]


def are_labels(values: list[str]) -> bool:
    """Labels are numbers, or short texts that repeat."""
    repeat = any(values) and len(set(values)) < len(values)
    return are_numbers(values) or (repeat and not is_prose(values))


def guess_texts(table: Table, taken: Sequence[int], counts: Sequence[int]) -> list[int]:
    """The columns with a text's name, or else those of prose, or else all: as many as one of `counts`."""
    values = table.sampled_columns
    untaken = table.other_columns(taken)
    free = [column for column in untaken if any(values[column]) and not is_id(table, column)]
    named = table.named(TEXT_NAME, free)
    second = table.named(SECOND_TEXT, free)
    named.sort(key=lambda column: column in second)  # a premise comes before its hypothesis
    prose = [column for column in untaken if is_prose(values[column])]
    for candidates in (named, prose):
        if candidates and len(candidates) in counts:
            return candidates
    if len(free) in counts:
        return free
    reason = "" if free else "No column but ids and labels is filled in. "
    raise UserError(f"{reason}Name the text's columns in {table.name} with --text. {table.listing()}")


def label_columns(table: Table, expected: str | None) -> list[int]:
    """The columns of labels in a table to predict, which must not be taken for its texts."""
    found = []
    for column, name in enumerate(map(normal, table.header)):
        is_sure = SURE_LABEL_NAME.fullmatch(name) or (expected and name == normal(expected))
        if is_sure or (LABEL_NAME.fullmatch(name) and not is_prose(table.sampled_columns[column])):
            found.append(column)
    return found


def is_id(table: Table, column: int) -> bool:
    """A column of ids has such a name, or whole numbers that all differ."""
    values = table.sampled_columns[column]
    if column < len(table.header) and ID_NAME.fullmatch(normal(table.header[column])):
        return True
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def unused_columns(table: Table, used: Sequence[int]) -> list[int]:
    """The other columns, except for ids, numbers and constants."""
    found = []
    for column in table.other_columns(used):
        values = table.filled_columns[column]
        is_constant = len(values) > 1 and len(set(values)) == 1
        if not (is_constant or is_id(table, column) or are_numbers(filter(None, values))):
            found.append(column)
    return found


def unused_texts(table: Table, used: Sequence[int]) -> list[int]:
    """The unused columns that could be part of an example: prose, answers and choices."""
    return [
        column
        for column in unused_columns(table, used)
        if holds_prose(table.filled_columns[column]) or table.named(ANSWER_NAME, [column])
    ]


def holds_prose(values: Sequence[str]) -> bool:
    """Dates and times do not count as words."""
    words = [WORD_WITH_DIGITS.sub("", UNSPACED_WORD.sub(" word ", value[:1000])) for value in values]
    return is_prose(words) and not all(CLOCK_TIME.search(value) for value in values if value)


def warn_of_unused(table: Table, texts: Sequence[int], others: Sequence[int] = ()) -> None:
    if unused := unused_columns(table, [*texts, *others]):
        warn(
            f"in {table.name}, the text is taken from {quoted(table.titles(texts))}, "
            f"and {quoted(table.titles(unused))} is not used. --text and --label name others."
        )
