"""What the labels in a user's file mean: classes, scores, or which of some choices is right."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from string import ascii_lowercase

from npgpt.console import say
from npgpt.errors import UserError
from npgpt.tasks.columns import number_in
from npgpt.tasks.problem import Row
from npgpt.tasks.sheet import normal

MOST_CLASSES = 10_000

Spelling = Callable[[Row], str | None]  # a row's label as the problem spells it, or None if it has no such


def label_key(label: str) -> tuple[float, str]:
    """Labels with one key are one class: `Spam` and `spam`, or `1` and `1.0`. Keys sort numbers by value."""
    label = unicodedata.normalize("NFKC", label)
    number = number_in(label)
    return (float("inf"), " ".join(label.casefold().split())) if number is None else (number, "")


def are_scores(rows: Sequence[Row]) -> bool:
    """Numbers with fractions are scores. Whole numbers are classes, unless the user says otherwise."""
    numbers = [number_in(row.label) for row in rows]
    found = [number for number in numbers if number is not None]
    return len(found) > len(rows) / 2 and not all(number.is_integer() for number in found)


def find_classes(rows: Sequence[Row], source: str) -> list[str]:
    """Each class under its commonest spelling, in order."""
    classes: dict[tuple[float, str], str] = {}
    for label, _ in Counter(row.label for row in rows).most_common():
        if (usual := classes.setdefault(label_key(label), label)) != label:
            say(f"The label {label!r} is taken as {usual!r}.")
    if len(classes) > min(MOST_CLASSES, max(20, len(rows) / 2)):
        raise UserError(
            f"{source} has {len(classes):,} different labels in {len(rows):,} rows. "
            "If they are scores, give --regression; otherwise check --label."
        )
    sizes = Counter(classes[label_key(row.label)] for row in rows)
    if lone := [label for label, size in sizes.items() if size == 1]:
        say(f"Warning: these labels have one row each, so check their spelling: {listed(lone)}.")
    return [classes[key] for key in sorted(classes)]


def find_choice_names(rows: Sequence[Row], titles: Sequence[str], source: str) -> list[str]:
    """What the file calls each answer: a number, a letter, or else the name of its column."""
    count, used = len(titles), {label_key(row.label) for row in rows}
    schemes = [[str(n + first) for n in range(count)] for first in (0, 1)]
    schemes += [list(letters[:count]) for letters in (ascii_lowercase.upper(),) if count <= len(letters)]
    fitting = [scheme for scheme in schemes if used <= set(map(label_key, scheme))]
    if len(fitting) > 1:
        raise UserError(
            f"In {source}, no label is 0 or {count}, so it is unclear where the choices are counted from."
        )
    if not fitting and not all(
        spelling(titles, True)(row) for row in rows
    ):  # so that the error names the odd one
        fitting = [
            max(
                [*schemes, list(titles)],
                key=lambda names: sum(bool(spelling(names, True)(row)) for row in rows),
            )
        ]
    spelled = {label_key(row.label): row.label for row in rows if number_in(row.label) is None}
    return [spelled.get(label_key(name), name) for name in fitting[0]] if fitting else list(titles)


def spelling(labels: Sequence[str], is_choice: bool = False) -> Spelling:
    """With no `labels`, a label is a score. A choice may also be given as the text of the right answer."""
    known = {label_key(label): label for label in labels}
    by_name = {normal(label): label for label in labels} if is_choice else {}

    def spell(row: Row) -> str | None:
        if not labels:
            return None if (score := number_in(row.label)) is None else repr(score)
        found = known.get(label_key(row.label)) or by_name.get(normal(row.label))
        if found is None and is_choice and row.label in row.texts[2:]:
            return labels[row.texts[2:].index(row.label)]
        return found

    return spell


def listed(labels: Sequence[str]) -> str:
    return ", ".join(f"{label!r:.40}" for label in labels[:8]) + ", ..." * (len(labels) > 8)


def describe_labels(labels: Sequence[str]) -> str:
    return f"one of {listed(labels)}" if labels else "a number"
