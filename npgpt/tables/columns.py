"""The obvious columns of a table, for when the user has not named them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import mean
from string import ascii_lowercase

from npgpt.errors import UserError
from npgpt.tables.cells import (
    ANSWER_NAME,
    CHOICE_NAME,
    ID_NAME,
    LABEL_NAMES,
    LETTERED,
    SECOND_TEXT,
    SURE_LABEL_NAMES,
    TEXT_NAME,
    is_prose,
    normal,
    number_in,
    stem_of,
)
from npgpt.tables.table import Table
from npgpt.terminal.console import warn

UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{3}")  # a word of Thai, Japanese or Chinese
CLOCK_TIME = re.compile(r"\b\d\d?:\d\d\b")


def guess_choices(table: Table, taken: Sequence[int] = ()) -> list[int]:
    """Columns with names such as `option1`, or else `A`, `B`, `C` if those letters are another's values."""
    names = {column: normal(name) for column, name in enumerate(table.header) if column not in taken}
    found = [column for column, name in names.items() if CHOICE_NAME.fullmatch(name)]
    if len(found) > 1:
        return found
    by_name = {name: column for column, name in names.items()}
    letters = list(takewhile(by_name.__contains__, ascii_lowercase))
    columns = [by_name[letter] for letter in letters]
    others = [values for column, values in enumerate(table.sampled_columns) if column not in columns]
    if len(letters) > 1 and any(mostly(letter_in(value) in letters for value in values) for values in others):
        return columns
    return []


def letter_in(label: str) -> str:
    return form[2].lower() if (form := LETTERED.fullmatch(label)) else ""


def possible_choices(table: Table, texts: Sequence[int], label: int) -> list[int]:
    """Unused columns that the labels could be picking among: a series such as `a1`, `a2`, or else all."""
    values = table.sampled_columns
    free = [column for column in range(table.width) if column != label and column not in texts]
    free = [column for column in free if len(set(values[column])) > 1 and not is_id(table, column)]
    series = defaultdict(list)
    for column in free if table.header else ():
        stem = re.sub(r"(\d+|[a-z])$", "", normal(table.title(column)))
        if not stem.endswith("id") and any(number_in(cell) is None for cell in values[column]):
            series[stem].append(column)
    for columns in series.values():
        if labels_pick_among(table, columns, label, by_number=True):
            return columns
    by_number = len(free) == len(set(values[label])) > 2  # 0 and 1 beside any two columns are no sign
    return free if labels_pick_among(table, free, label, by_number) else []


def labels_pick_among(table: Table, columns: list[int], label: int, by_number: bool) -> bool:
    """Whether each label is one column's letter, name or number, or repeats its text."""
    labels, cells = table.sampled_columns[label], [table.sampled_columns[column] for column in columns]
    if not 2 <= len(columns) <= 2 * len(set(labels)) or labels in cells:
        return False
    names = {
        *ascii_lowercase[: len(columns)],
        *(table.header[column].lower() for column in columns if table.header),
    }
    if by_number:
        names.update(map(str, range(len(columns) + 1)))
    return mostly(
        (letter_in(answer) or answer.lower()) in names or answer in choices
        for answer, *choices in zip(labels, *cells, strict=True)
    )


def mostly(verdicts: Iterable[bool]) -> bool:
    """A few mistyped labels must not change what a table is. They are errors, with their lines."""
    return mean(verdicts) >= 0.8


def guess_label(table: Table, taken: Sequence[int]) -> int:
    """A column with a usual name, or the end of a tuple, or else the only one that could hold labels."""
    free = [column for column in range(table.width) if column not in taken]
    values, names = table.sampled_columns, {normal(table.title(column)): column for column in free}
    filled = [column for column in free if any(values[column])] or free
    in_order_of_trust = (
        [names[name] for name in SURE_LABEL_NAMES if name in names],
        [column for name, column in names.items() if stem_of(name) in SURE_LABEL_NAMES][:1],
        [names[name] for name in LABEL_NAMES if name in names and names[name] in filled],
        filled[-1:] if len(filled) == 1 else [],
        free[-1:] if table.kind == "tuples" else [],
        [column for column in free if not is_id(table, column) and are_labels(values[column])],
    )
    candidates = next(filter(None, in_order_of_trust), [])
    if len(candidates) != 1:
        raise UserError(
            f"Name the label's column in {table.name} with --label, or the answers' with --answer. "
            + table.listing()
        )
    return candidates[0]


def guess_texts(table: Table, taken: Sequence[int], counts: Sequence[int]) -> list[int]:
    """The columns with usual names, or else those of prose, if there are as many as one of `counts`."""
    values = table.sampled_columns
    untaken = [column for column in range(table.width) if column not in taken]
    free = [column for column in untaken if any(values[column]) and not is_id(table, column)]
    named = [column for column in free if TEXT_NAME.fullmatch(normal(table.title(column)))]
    named.sort(key=lambda column: bool(SECOND_TEXT.fullmatch(normal(table.title(column)))))
    prose = [column for column in untaken if is_prose(values[column])]
    for candidates in (*filter(None, (named, prose)), free):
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


def unused_columns(table: Table, used: Sequence[int]) -> list[int]:
    """The other columns, but for ids, numbers and constants."""
    return [
        column
        for column, values in enumerate(table.sampled_columns)
        if column not in used
        and not is_id(table, column)
        and any(value and number_in(value) is None for value in values)
        and (len(set(values)) > 1 or len(values) == 1)
    ]


def unused_texts(table: Table, used: Sequence[int]) -> list[int]:
    """Those of them that are likely part of an example: prose that is no date, and answers or choices."""
    found = []
    for column in unused_columns(table, used):
        values = table.sampled_columns[column]
        words = [re.sub(r"\S*\d\S*", "", UNSPACED.sub(" word ", value[:1000])) for value in values]
        are_times = all(CLOCK_TIME.search(value) for value in values if value)
        if (is_prose(words) and not are_times) or ANSWER_NAME.fullmatch(normal(table.title(column))):
            found.append(column)
    return found


def restates(table: Table, column: int, label: int) -> bool:
    """Whether the label determines a column, as it does its class's name. A model must not read that."""
    labels = table.sampled_columns[label]
    pairs = set(zip(labels, table.sampled_columns[column], strict=True))
    return len(pairs) == len(set(labels)) <= len(labels) / 2


def warn_of_unused(table: Table, texts: Sequence[int], others: Sequence[int] = ()) -> None:
    if unused := unused_columns(table, [*texts, *others]):
        read, left = (", ".join(map(repr, table.titles(list(part)))) for part in (texts, unused))
        warn(
            f"in {table.name}, the text is taken from {read}, and {left:.200} is not used. "
            "--text names others."
        )


def is_id(table: Table, column: int) -> bool:
    values = table.sampled_columns[column]
    if column < len(table.header) and ID_NAME.fullmatch(normal(table.header[column])):
        return True
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def are_labels(values: list[str]) -> bool:
    are_numbers = all(number_in(value) is not None for value in values)
    return are_numbers or (any(values) and len(set(values)) < len(values) and not is_prose(values))
