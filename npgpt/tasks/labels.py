"""What the labels in a user's file mean: classes, scores, or which of some choices is right."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from string import ascii_lowercase, ascii_uppercase

from npgpt.errors import UserError
from npgpt.tables.cells import LETTERED, number_in
from npgpt.tasks.problem import Row
from npgpt.terminal.console import warn

MOST_CLASSES = 10_000
MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none")  # how programs write a gap
FORMULA_GUARD = re.compile(r"^'(?=[=+\-@])")  # which our own CSV files put before a label such as `-ve`

Spelling = Callable[[Row], str | None]  # a row's label as the problem spells it, or None if it has no such


def label_key(label: str) -> tuple[Decimal, str]:
    """Labels with one key are one class: `Spam` and `spam`, or `1` and `1.0`. Whole numbers sort by value."""
    label = FORMULA_GUARD.sub("", unicodedata.normalize("NFKC", label))
    if (number := number_in(label)) is not None and number.is_integer():
        return Decimal(label.replace(",", ".")), ""
    return Decimal("inf"), " ".join(label.casefold().split())


def are_scores(rows: Sequence[Row]) -> bool:
    """Numbers with fractions are scores. Whole numbers are classes, unless the user says otherwise."""
    numbers = [number_in(row.label) for row in rows]
    found = [number for number in numbers if number is not None]
    return len(found) > len(rows) / 2 and not all(number.is_integer() for number in found)


def find_missing(rows: Sequence[Row]) -> int | None:
    """The index of the first label such as `NA`, if all the others are numbers."""
    labels = {row.label for row in rows}
    gaps = {label for label in labels if label.casefold() in MISSING}
    if gaps == labels or any(number_in(label) is None for label in labels - gaps):
        return None
    return next((index for index, row in enumerate(rows) if row.label in gaps), None)


def find_combination(rows: Sequence[Row]) -> int | None:
    """The index of the first label such as `billing;login` or `2,27`, beside labels that are its parts."""
    labels = {row.label for row in rows}
    parts = {
        label: [part.strip("[]()'\" ") for part in re.split("[;,|]", label.casefold())] for label in labels
    }
    alone = {each[0] for each in parts.values() if len(each) == 1}
    firsts = {each[0] for each in parts.values()}
    pairs = [each for label, each in parts.items() if len(each) == 2 and number_in(label) is not None]
    # Lists of ids ascend. Scores with a decimal comma do so only if they go by halves.
    are_decimals = all(b == "5" for _, b in pairs) or any(float(a) >= float(b) for a, b in pairs)

    def is_combined(label: str, each: list[str]) -> bool:
        if number_in(label) is not None:
            return not are_decimals and alone.issuperset(each)
        if re.search(r"\w, \w", label):  # as in "Yes, always" and "Washington, DC"
            return alone.issuperset(each)
        return each[0] in alone or firsts.issuperset(each)

    combined = {label for label, each in parts.items() if len(set(each)) > 1 and is_combined(label, each)}
    return next((index for index, row in enumerate(rows) if row.label in combined), None)


def find_classes(rows: Sequence[Row], source: str, known: Sequence[str] = ()) -> list[str]:
    """The `known` classes, and each other under its commonest spelling, in order."""
    classes = {label_key(label): label for label in known}
    merged = []
    for label, _ in Counter(row.label for row in rows).most_common():
        if (usual := classes.setdefault(label_key(label), label)) != label:
            merged.append(f"{label!r:.40} as {usual!r:.40}")
    if len(classes) > min(MOST_CLASSES, len(known) + max(20, len(rows) / 2)):
        raise UserError(
            f"{source} has {len(classes):,} different labels in {len(rows):,} rows. "
            "If they are scores, give --regression; if answers to learn, --answer; otherwise check --label."
        )
    if merged:
        warn(f"labels spelled another way are one class: {', '.join(merged):.400}.")
    sizes = Counter(classes[label_key(row.label)] for row in rows)
    if lone := [label for label, size in sizes.items() if size == 1 and label not in known]:
        warn(f"these labels have one row each, so check their spelling: {listed(lone)}.")
    if gaps := [label for label in sizes if label.casefold() in MISSING]:
        warn(f"{listed(gaps)} is taken as a class. If it marks a missing label, remove those rows.")
    return [classes[key] for key in sorted(classes)]


def find_choice_names(rows: Sequence[Row], titles: Sequence[str], source: str) -> list[str]:
    """What the file calls each answer: a number, a letter, or else the name of its column."""
    count, used = len(titles), Counter(label_key(row.label) for row in rows)
    from_zero, from_one = ([str(first + number) for number in range(count)] for first in (0, 1))
    form = LETTERED.fullmatch(Counter(row.label for row in rows).most_common(1)[0][0])
    before, letter, after = form.groups("") if form else ("", "A", "")
    letters = ascii_lowercase if letter.islower() else ascii_uppercase
    schemes = [list(titles), from_zero, from_one, [before + each + after for each in letters[:count]]]
    covered = [
        sum(used[label_key(name)] for name in scheme) if len(scheme) == count else 0 for scheme in schemes
    ]
    if covered[1] == covered[2] == len(rows):
        raise UserError(
            f"In {source}, no label is 0 or {count}, so it is unclear where the choices are counted from."
        )
    if max(covered) < len(rows) and all(row.label in row.texts[2:] for row in rows):
        return list(titles)
    return schemes[covered.index(max(covered))]


def spelling(labels: Sequence[str]) -> Spelling:
    """With no `labels`, a label is a score."""
    known = {label_key(label): label for label in labels}

    def spell(row: Row) -> str | None:
        if labels:
            return known.get(label_key(row.label))
        return None if (score := number_in(row.label)) is None else repr(score)

    return spell


def choice_spelling(labels: Sequence[str], rows: Sequence[Row], source: str) -> Spelling:
    """A whole file gives the right answers either by their names or by their texts."""
    by_name = spelling(labels)

    def by_text(row: Row) -> str | None:
        return labels[row.texts[2:].index(row.label)] if row.label in row.texts[2:] else None

    names, texts = [by_name(row) for row in rows], [by_text(row) for row in rows]
    if all(names) and all(texts) and names != texts:
        raise UserError(
            f"In {source}, the labels could name the choices or repeat their texts, with different results. "
            "Give them in another form: as numbers, or as letters."
        )
    return by_text if texts.count(None) < names.count(None) else by_name


def listed(labels: Sequence[str]) -> str:
    return ", ".join(f"{label!r:.40}" for label in labels[:8]) + ", ..." * (len(labels) > 8)


def describe_labels(labels: Sequence[str]) -> str:
    return f"one of {listed(labels)}" if labels else "a number"
