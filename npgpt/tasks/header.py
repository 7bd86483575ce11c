"""A sheet's header, any title above it, and the rows of data below it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from npgpt.errors import UserError
from npgpt.tasks.cells import ID_NAME, could_be_a_name, is_usual_name, normal, number_in
from npgpt.tasks.delimited import Record
from npgpt.tasks.sheet import Sheet
from npgpt.terminal.console import say

TITLE_ROWS = 20  # how far down the header may be


@dataclass(frozen=True)
class Table:
    """A sheet from its first row of data on."""

    sheet: Sheet
    header: Sequence[str]  # empty if it has none
    start: int  # the number of the last row before the data

    def rows(self, skip_ragged: bool = False) -> Iterator[Record]:
        width, header, ragged, repeats = self.sheet.width, list(self.header), 0, 0
        for number, cells in self.sheet.records():
            if number <= self.start:
                continue
            if cells[:width] == header and width > 1:  # as where two files were joined
                repeats += 1
            elif len(cells) >= width and not any(cells[width:]):
                yield number, cells
            elif skip_ragged:
                ragged += 1
            else:
                advice = " Check its separators and quotes." if self.sheet.is_delimited else ""
                raise self.sheet.error(
                    number, f"most rows have {width} cells, and this {len(cells)}.{advice}"
                )
        for count, reason in ((ragged, "rows with the wrong number of cells"), (repeats, "the header again")):
            if count:
                say(f"Skipped {count:,} in {self.sheet.name}: {reason}.")

    def title(self, column: int) -> str:
        """What `find` would take for this column."""
        name = self.header[column] if column < len(self.header) else ""
        return name if name and self.header.count(name) == 1 else str(column + 1)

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
        width = self.sheet.width
        rows = [cells for number, cells in self.sheet.sample() if number > self.start and len(cells) >= width]
        if not rows:
            next(self.rows(), None)  # names a ragged row, if that is why
            raise UserError(f"{self.sheet.name} has no rows of data.")
        return [[cells[column] for cells in rows] for column in range(width)]


def find_table(sheet: Sheet, expected: Sequence[str] = (), has_header: bool | None = None) -> Table:
    """`expected` are names that the header may hold. `has_header` is the user's word, if given."""
    if sheet.keys:
        return Table(sheet, sheet.keys, 0)
    sample, wanted = sheet.sample(), {normal(name) for name in expected if not name.isdecimal()}
    rows = [(number, cells) for number, cells in sample if sum(map(bool, cells)) >= min(2, sheet.width)]
    header = None if has_header is False else named_header(rows, wanted, sheet.width)
    if header is None and rows and has_header:
        header = rows[0]
    if (
        header is None
        and has_header is None
        and sheet.is_delimited
        and (header := odd_header(rows, sheet.width))
    ):
        say(
            f"In {sheet.name}, {preview(header[1])} is taken as the header. "
            "If it is an example, give --header no."
        )

    if header:
        titles = [record for record in sample if record[0] < header[0]]
    else:  # with no header to vouch for it, only a lone cell above the first full row is a title
        first = rows[0][0] if rows and sheet.is_delimited and sheet.width > 1 else 0
        titles = [record for record in sample if record[0] < first]
    for number, cells in titles:
        say(f"In {sheet.name}, line {number} is passed over as a title: {preview(cells)}")
    if not header:
        return Table(sheet, [], max((number for number, _ in titles), default=0))
    start, names = header
    if len(names) < sheet.width:  # R writes its row numbers under no name
        if not all(cells[0].isdecimal() for number, cells in rows if number > start):
            raise sheet.error(start, f"the header has {len(names)} cells, but most rows have {sheet.width}.")
        names = ["", *names]
    return Table(sheet, names[: sheet.width], start)


def named_header(rows: list[Record], wanted: set[str], width: int) -> Record | None:
    """The first row with two names of columns. One name is enough for the top row, if it is no example."""

    def names_in(cells: list[str]) -> list[int]:
        return [column for column, cell in enumerate(cells) if normal(cell) in wanted or is_usual_name(cell)]

    for number, cells in rows[:TITLE_ROWS]:
        if len(cells) >= width - 1 and len(names_in(cells)) >= 2:
            return number, cells
    for record in takewhile(lambda record: not fits(record[1], rows), rows[: TITLE_ROWS if width > 1 else 1]):
        cells = record[1]
        is_top_or_has_an_id = record == rows[0] or any(
            cell and ID_NAME.fullmatch(normal(cell)) for cell in cells
        )
        if (
            len(cells) >= width
            and names_in(cells)
            and all(map(could_be_a_name, cells))
            and is_top_or_has_an_id
        ):
            return record
    return None


def odd_header(rows: list[Record], width: int) -> Record | None:
    """With no name that we know: a first row that could be names, and that is unlike the rows below."""
    full = [record for record in rows if len(record[1]) >= width]
    if width > 1 and full and all(map(could_be_a_name, full[0][1])) and fits(full[0][1], full) is False:
        return full[0]
    return None


def fits(cells: list[str], rows: list[Record]) -> bool | None:
    """Whether a row belongs in some column of numbers or of classes. None if there is no such column."""
    others = [other for _, other in rows if other != cells and len(other) >= len(cells)]
    verdicts = []
    for cell, *values in zip(cells, *others, strict=False):
        if values and all(number_in(value) is not None for value in values):
            verdicts.append(number_in(cell) is not None)
        elif any(values) and len(set(values)) <= len(values) / 2:
            verdicts.append(cell.casefold() in map(str.casefold, values))
    return any(verdicts) if verdicts else None


def preview(cells: list[str]) -> str:
    return f"{' | '.join(filter(None, cells))!r:.80}"
