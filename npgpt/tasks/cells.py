"""What a single cell looks like: a number, or the name of a column."""

import math
import re

TEXT_NAME = re.compile(
    r"(text|sentence|question|review|comment|content|body|message|tweet|premise|hypothesis|document|passage"
    r"|article|context|feedback|description)s?(text)?[12ab]?"
)
SECOND_TEXT = re.compile(r"hypothesis|.*[2b]")
CHOICE_NAME = re.compile(r"(choice|option|ending)s?\.?(\d+|[a-z])")
SURE_LABEL_NAMES = ("label", "labels", "goldlabel")
LABEL_NAMES = ("class", "target", "category", "sentiment", "isduplicate", "y", "answer", "score", "rating")
ID_NAME = re.compile(r"|id|idx|index|no|unnamed:\d+")

NUMBER = re.compile(r"[+-]?(\d+([.,]\d+|\.)?|\.\d+)([eE][+-]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def normal(name: str) -> str:
    """Column names match whatever their case, spaces and underscores."""
    return re.sub(r"[\s_-]+", "", name.strip().strip('"').casefold())


def is_usual_name(cell: str) -> bool:
    name = normal(cell)
    return name in SURE_LABEL_NAMES + LABEL_NAMES or any(p.fullmatch(name) for p in (TEXT_NAME, CHOICE_NAME))


def could_be_a_name(cell: str) -> bool:
    """A few words, or a question, as heads a survey's column."""
    return cell.endswith("?") or (len(cell.split()) <= 4 and not cell.endswith((".", "!")))


def number_in(cell: str) -> float | None:
    """A cell's value, if it is a number. A comma is a decimal mark, unless it could be one of thousands."""
    if not NUMBER.fullmatch(cell) or MAYBE_THOUSANDS.fullmatch(cell):
        return None
    return value if math.isfinite(value := float(cell.replace(",", "."))) else None
