"""What a single cell holds: a text, a number, nothing, or the name of a column."""

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

TEXT_NAME = re.compile(
    r"(text|sentence|question|review|comment|content|body|message|tweet|premise|hypothesis|document|passage"
    r"|article|context|feedback|description)s?(text)?[12ab]?"
)
SECOND_TEXT = re.compile(r"hypothesis|.*[2b]")
CHOICE_NAME = re.compile(r"(.+\.)?(choice|option|ending)s?(\.text)?\.?(\d+|[a-z])")
LETTERED = re.compile(r"(?i)(\(|(?:option|choice|answer)[ _])?([a-z])([).])?")  # `B`, `(b)` or `Option B`
ANSWER_NAME = re.compile(r"(answer|response|reply|completion|choice|option|ending)s?")
SURE_LABEL_NAMES = ("label", "labels", "goldlabel")
LABEL_NAMES = (
    "class",
    "target",
    "category",
    "sentiment",
    "isduplicate",
    "y",
    "answer",
    "answerkey",
    "score",
    "rating",
)
ID_NAME = re.compile(r"|id|idx|index|no|unnamed:\d+")
PROSE_WORDS = 2.5  # a column whose cells have so many words on average is text, not labels

NUMBER = re.compile(r"[+-]?(\d+([.,]\d+|\.)?|\.\d+)([eE][+-]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def as_text(value: Any) -> str | None:
    """A gap (None, NaN, pandas' NA) is empty. Bytes, and an object with only a repr, have no text."""
    if isinstance(value, str):
        return str(value)
    try:
        if value is None or value != value:
            return ""
    except TypeError:  # NA is neither true nor false
        return ""
    has_text = isinstance(value, Number) or value.__class__.__str__ is not object.__str__
    return str(value) if has_text and not isinstance(value, bytes) else None


def normal(name: str) -> str:
    """Column names match whatever their case, spaces and underscores."""
    return re.sub(r"[\s_-]+", "", name.strip().strip('"').casefold())


def is_name(cell: str, expected: Iterable[str]) -> bool:
    """Whether it is a usual name for a column, or one that the caller expects."""
    name = normal(cell)
    is_usual = (
        name in SURE_LABEL_NAMES + LABEL_NAMES or TEXT_NAME.fullmatch(name) or CHOICE_NAME.fullmatch(name)
    )
    return bool(is_usual) or is_expected(cell, expected)


def is_expected(cell: str, expected: Iterable[str]) -> bool:
    return any(normal(cell) == normal(each) for each in expected if not each.isdecimal())


def count_names(cells: list[str], expected: Sequence[str]) -> int:
    """How many of a row's cells are known names. Beside one, an id's counts too, or pandas' unnamed index."""
    names = sum(is_name(cell, expected) for cell in cells)
    has_id = any(cell and ID_NAME.fullmatch(normal(cell)) for cell in cells) or bool(
        cells[-1] and not cells[0]
    )
    return names + 1 if names and has_id and all(map(could_be_a_name, cells)) else names


def stem_of(name: str) -> str:
    """`choices` for `choices.2`, the name of a list's item. Empty for any other."""
    stem, _, index = name.rpartition(".")
    return stem if index.isdecimal() else ""


def is_prose(cells: Sequence[str]) -> bool:
    return sum(len(cell.split(None, 10_000)) for cell in cells) >= PROSE_WORDS * len(cells)


def could_be_a_name(cell: str) -> bool:
    """A few words, or a question, as heads a survey's column."""
    return cell.endswith("?") or (len(cell.split()) <= 4 and not cell.endswith((".", "!")))


def number_in(cell: str) -> float | None:
    """A cell's value, if it is a number. A comma is a decimal mark, unless it could be one of thousands."""
    if not NUMBER.fullmatch(cell) or MAYBE_THOUSANDS.fullmatch(cell):
        return None
    return value if math.isfinite(value := float(cell.replace(",", "."))) else None
