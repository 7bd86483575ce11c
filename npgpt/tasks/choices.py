"""Multiple choice in a user's table: which columns hold the choices, and how a label names the right one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import mean
from string import ascii_lowercase, ascii_uppercase

from npgpt.errors import UserError
from npgpt.tables.cells import are_numbers
from npgpt.tables.columns import is_id
from npgpt.tables.names import CHOICE_NAME, normal
from npgpt.tables.table import Table
from npgpt.tasks.labels import Spelling, label_key, spelling
from npgpt.tasks.problem import Row

LETTERED = re.compile(r"(?i)(\(|(?:option|choice|answer)[ _])?([a-z])([).])?")  # `B`, `(b)` or `Option B`


def guess_choices(table: Table, taken: Sequence[int] = ()) -> list[int]:
    """Columns with names such as `option1`, or else `A`, `B`, `C` if another column holds those letters."""
    free = table.other_columns(taken)
    named = table.named(CHOICE_NAME, free)
    if len(named) > 1:
        return named
    by_name = {normal(table.title(column)): column for column in free}
    letters = list(takewhile(by_name.__contains__, ascii_lowercase))
    if len(letters) < 2:
        return []
    lettered = [by_name[letter] for letter in letters]
    for column in table.other_columns(lettered):
        if mostly(letter_in(value) in letters for value in table.sampled_columns[column]):
            return lettered
    return []


def possible_choices(table: Table, texts: Sequence[int], label: int) -> list[int]:
    """Unused columns that the labels could be picking among: a series such as `a1`, `a2`, or else all."""
    if series := series_of_choices(table, texts, label):
        return series
    free = varied_columns(table, [*texts, label])
    # Labels of 0 and 1 beside any two columns are no sign of a choice.
    by_number = len(free) > 2 and len(free) == len(set(table.sampled_columns[label]))
    return free if labels_pick_among(table, free, label, by_number) else []


def series_of_choices(table: Table, texts: Sequence[int], label: int) -> list[int]:
    series = defaultdict(list)
    for column in varied_columns(table, [*texts, label]):
        stem = re.sub(r"(\d+|[a-z])$", "", normal(table.title(column)))
        if table.header and not stem.endswith("id") and not are_numbers(table.sampled_columns[column]):
            series[stem].append(column)
    for columns in series.values():
        if labels_pick_among(table, columns, label, by_number=True):
            return columns
    return []


def varied_columns(table: Table, used: Sequence[int]) -> list[int]:
    values, unused = table.sampled_columns, table.other_columns(used)
    return [column for column in unused if len(set(values[column])) > 1 and not is_id(table, column)]


def labels_pick_among(table: Table, columns: list[int], label: int, by_number: bool) -> bool:
    """Whether each label is one column's letter, name or number, or repeats its text."""
    labels = table.sampled_columns[label]
    cells = [table.sampled_columns[column] for column in columns]
    if not 2 <= len(columns) <= 2 * len(set(labels)) or labels in cells:
        return False
    names = set(ascii_lowercase[: len(columns)])
    if table.header:
        names.update(table.header[column].lower() for column in columns)
    if by_number:
        names.update(map(str, range(len(columns) + 1)))
    return mostly(
        (letter_in(answer) or answer.lower()) in names or answer in choices
        for answer, *choices in zip(labels, *cells, strict=True)
    )


def letter_in(label: str) -> str:
    form = LETTERED.fullmatch(label)
    return form[2].lower() if form else ""


def mostly(verdicts: Iterable[bool]) -> bool:
    """A few mistyped labels must not change what a table is taken for. They become errors later."""
    return mean(verdicts) >= 0.8


def find_choice_names(rows: Sequence[Row], titles: Sequence[str], source: str) -> list[str]:
    """What the labels call the choices: their columns' names, numbers from 0 or from 1, or letters."""
    count = len(titles)
    from_zero = [str(number) for number in range(count)]
    from_one = [str(number + 1) for number in range(count)]
    commonest = Counter(row.label for row in rows).most_common(1)[0][0]
    form = LETTERED.fullmatch(commonest)
    before, letter, after = form.groups("") if form else ("", "A", "")
    alphabet = ascii_lowercase if letter.islower() else ascii_uppercase
    letters = [before + each + after for each in alphabet[:count]]

    uses = Counter(label_key(row.label) for row in rows)

    def rows_named_by(names: list[str]) -> int:
        return sum(uses[label_key(name)] for name in names) if len(names) == count else 0

    if rows_named_by(from_zero) == rows_named_by(from_one) == len(rows):
        raise UserError(
            f"In {source}, no label is 0 or {count}, so it is unclear where the choices are counted from."
        )
    best = max([list(titles), from_zero, from_one, letters], key=rows_named_by)
    if rows_named_by(best) < len(rows) and all(row.label in row.texts[2:] for row in rows):
        return list(titles)  # the labels repeat the choices' texts
    return best


def choice_spelling(labels: Sequence[str], rows: Sequence[Row], source: str) -> Spelling:
    """A whole file gives the right answers either by their names or by their texts."""
    by_name = spelling(labels)

    def by_text(row: Row) -> str | None:
        choices = row.texts[2:]
        return labels[choices.index(row.label)] if row.label in choices else None

    names, texts = list(map(by_name, rows)), list(map(by_text, rows))
    if all(names) and all(texts) and names != texts:
        raise UserError(
            f"In {source}, the labels could name the choices or repeat their texts, with different results. "
            "Give them in another form: as numbers, or as letters."
        )
    return by_text if texts.count(None) < names.count(None) else by_name
