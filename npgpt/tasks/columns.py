"""Where a sheet's header is, and which of its columns hold the texts and the label."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

from npgpt.console import say
from npgpt.errors import UserError
from npgpt.tasks.delimited import Record
from npgpt.tasks.sheet import Sheet, normal

TITLE_ROWS = 20  # how far down the header may be
TEXT_NAME = re.compile(
    r"(text|sentence|question|review|comment|content|body|message|tweet|premise|hypothesis|document|passage"
    r"|article|context)s?(text)?[12ab]?"
)
SECOND_TEXT = re.compile(r"hypothesis|.*[2b]")
SURE_LABEL_NAMES = ("label", "labels", "goldlabel")
LABEL_NAMES = ("class", "target", "category", "sentiment", "isduplicate", "y", "answer", "score", "rating")
ID_NAME = re.compile(r"|id|idx|index|no|unnamed:\d+")


def number_in(cell: str) -> float | None:
    """A cell's value, if it is a number. A comma is a decimal mark, unless it could be one of thousands."""
    if not re.fullmatch(r"[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d+)?", cell):
        return None
    return value if math.isfinite(value := float(cell.replace(",", "."))) else None


def is_known_name(cell: str) -> bool:
    return (
        bool(TEXT_NAME.fullmatch(name := normal(cell.strip().strip('"'))))
        or name in SURE_LABEL_NAMES + LABEL_NAMES
    )


@dataclass(frozen=True)
class Table:
    """A sheet from its first row of data on."""

    sheet: Sheet
    header: Sequence[str]  # empty if it has none
    start: int  # the number of the last row before the data

    def rows(self, skip_ragged: bool = False) -> Iterator[Record]:
        width, skipped = self.sheet.width, 0
        for number, cells in self.sheet.records():
            if number <= self.start:
                continue
            if len(cells) >= width and not any(cells[width:]):
                yield number, cells
            elif skip_ragged:
                skipped += 1
            else:
                raise self.sheet.error(
                    number,
                    f"most rows have {width} cells, and this {len(cells)}. Check its separators and quotes.",
                )
        if skipped:
            say(f"Skipped {skipped:,} in {self.sheet.name}: rows with the wrong number of cells.")

    def title(self, column: int) -> str:
        """What `find` would take for this column."""
        return (self.header[column] if column < len(self.header) else "") or str(column + 1)

    def find(self, *names: str) -> list[int]:
        """Columns by name, or by number from 1. The name of a JSON list stands for all its items."""
        header, found = [normal(name) for name in self.header], []
        for name in names:
            same = [column for column, each in enumerate(header) if each == normal(name)]
            items = [column for column, each in enumerate(header) if each.rpartition(".")[0] == normal(name)]
            numbered = [int(name) - 1] if name.isdecimal() and 1 <= int(name) <= self.sheet.width else []
            if len(same) > 1:
                raise UserError(
                    f"{self.sheet.name} has {len(same)} columns named {name!r}. Give the number of one."
                )
            if not (columns := same or items or numbered):
                raise self.sheet.error(self.start or 1, f"there is no column {name!r}. {self.listing()}")
            found += columns
        return found

    def listing(self) -> str:
        if not self.header:
            return f"It has no header, so its columns are numbered 1 to {self.sheet.width}."
        return (
            "Its columns are " + ", ".join(f"{n} {name!r:.40}" for n, name in enumerate(self.header, 1)) + "."
        )

    def sampled_columns(self) -> list[list[str]]:
        rows = [
            cells
            for number, cells in self.sheet.sample()
            if number > self.start and len(cells) >= self.sheet.width
        ]
        if not rows:
            next(self.rows(), None)  # names a ragged row, if that is why
            raise UserError(f"{self.sheet.name} has no rows of data.")
        return [[cells[column] for cells in rows] for column in range(self.sheet.width)]


def find_table(sheet: Sheet, expected: Sequence[str] = (), has_header: bool | None = None) -> Table:
    """Find the header, below any title. It holds an `expected` or a usual name, or looks unlike the data."""
    if sheet.keys is not None:
        return Table(sheet, sheet.keys, 0)
    sample, wanted = sheet.sample(), {normal(name) for name in expected if not name.isdecimal()}
    full = [
        (number, cells)
        for number, cells in sample
        if len(cells) >= sheet.width and sum(map(bool, cells)) >= min(2, sheet.width)
    ]
    if not full:
        raise UserError(f"{sheet.name} has no rows of data.")

    def names_columns(place: int) -> bool:
        cells, others = full[place][1], [row for number, row in full if number != full[place][0]]
        named = [
            column
            for column, cell in enumerate(cells[: sheet.width])
            if normal(cell) in wanted or is_known_name(cell)
        ]
        # A class may be called "question", and a text may read "comment": a header is short, and unique.
        is_unique = any(all(row[column] != cells[column] for row in others) for column in named)
        return is_unique and (len(named) > 1 or is_unlike(cells, others) or (place == 0 and are_names(cells)))

    places = range(min(TITLE_ROWS, len(full)) if has_header is not False else 0)
    place = next((place for place in places if names_columns(place)), None)
    if place is None and (
        has_header or (has_header is None and is_unlike(full[0][1], [row for _, row in full[1:]]))
    ):
        place = 0
    if place is not None:
        start, header = full[place]
        titles = [number for number, _ in sample if number < start]
    else:  # with no header to vouch for it, only a lone cell is taken for a title
        titles = [number for number, cells in sample if number < full[0][0] and sum(map(bool, cells)) == 1]
        start, header = max(titles, default=0), []
    if titles:
        say(f"In {sheet.name}, the text above line {titles[-1] + 1} is taken as a title.")
    return Table(sheet, header[: sheet.width], start)


def are_names(cells: list[str]) -> bool:
    return all(len(cell.split()) <= 4 and not cell.endswith((".", "!")) for cell in cells)


def is_unlike(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a row is of short names, and out of place in every column of numbers or classes."""
    verdicts = []
    for cell, *values in zip(cells, *rows, strict=False):
        if values and all(number_in(value) is not None for value in values):
            verdicts.append(number_in(cell) is None)
        elif values and len(set(values)) <= len(values) / 2:
            verdicts.append(cell.casefold() not in map(str.casefold, values))
    return are_names(cells) and bool(verdicts) and all(verdicts)


def guess_label(table: Table, taken: Sequence[int]) -> int:
    """A column with a usual name, or else the only one that holds neither texts nor row numbers."""
    free = [column for column in range(table.sheet.width) if column not in taken]
    names = {normal(table.title(column)): column for column in free}
    candidates = [names[name] for name in SURE_LABEL_NAMES if name in names]
    candidates = candidates or [names[name] for name in LABEL_NAMES if name in names]
    values = table.sampled_columns()
    candidates = candidates or (free if len(free) == 1 else [])
    candidates = candidates or [
        column
        for column in free
        if not is_id(table, column, values[column]) and is_label_like(values[column])
    ]
    if len(candidates) != 1:
        raise UserError(f"Name the label's column in {table.sheet.name} with --label. {table.listing()}")
    return candidates[0]


def guess_texts(table: Table, taken: Sequence[int], counts: Sequence[int] = (1, 2)) -> list[int]:
    """The columns with usual names, or else those of prose, if there are as many as one of `counts`."""
    values = table.sampled_columns()
    free = [
        column
        for column in range(table.sheet.width)
        if column not in taken and not is_id(table, column, values[column])
    ]
    named = [column for column in free if TEXT_NAME.fullmatch(normal(table.title(column)))]
    named.sort(key=lambda column: bool(SECOND_TEXT.fullmatch(normal(table.title(column)))))
    prose = [column for column in free if mean(len(cell.split()) for cell in values[column]) >= 2.5]
    for candidates in (named or None, prose or None, free):
        if candidates is not None and len(candidates) in counts:
            return candidates
    raise UserError(f"Name the text's columns in {table.sheet.name} with --text. {table.listing()}")


def is_id(table: Table, column: int, values: list[str]) -> bool:
    if column < len(table.header) and ID_NAME.fullmatch(normal(table.header[column])):
        return True
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def is_label_like(values: list[str]) -> bool:
    if all(number_in(value) is not None for value in values):
        return True
    return len(set(values)) < len(values) and mean(len(value.split()) for value in values) < 2.5
