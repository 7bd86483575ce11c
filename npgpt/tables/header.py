"""Telling a table's header, and any title above it, from its data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from npgpt.tables.cells import ID_NAME, TEXT_NAME, could_be_a_name, is_name, normal, number_in
from npgpt.tables.formats import SPREADSHEETS
from npgpt.tables.table import Record, Table
from npgpt.terminal.console import say
from npgpt.text.files import suffix_of

TITLE_ROWS = 20  # how far down the header may be


def find_header(table: Table, expected: Sequence[str], given: str | None) -> Table:
    """The table from its first row of data on. `given` is the user's yes or no."""
    rows = [row for row in table.sample if sum(map(bool, row.cells)) >= min(2, table.width)]
    header = None if given == "no" else named_header(table, expected) or titled_column(table, expected)
    if not header and rows and given != "no":
        header = rows[0] if given else odd_first_row(table, rows, expected)

    top = header or (rows[0] if rows and table.kind == "grid" else None)
    titles = [row for row in table.sample if top and row.number < top.number]
    if not header and any(all(number_in(cell) is not None for cell in row.cells if cell) for row in titles):
        titles = []  # an id with an empty text
    for title in titles:
        say(f"In {table.name}, {table.unit} {title.number} is passed over as a title: {preview(title.cells)}")
    if not header:
        return replace(table, start=titles[-1].number) if titles else table
    names = header.cells
    if len(names) < table.width:  # R writes its row numbers under no name
        if not all(row.cells[0].isdecimal() for row in rows if row.number > header.number):
            raise table.error(
                header.number, f"the header has {len(names)} cells, but most rows have {table.width}."
            )
        names = ["", *names]
    return replace(table, header=names[: table.width], start=header.number)


def named_header(table: Table, expected: Sequence[str]) -> Record | None:
    """The first row with two known names, or with one and an id's if it is unlike the other rows."""
    for row in table.sample[:TITLE_ROWS]:
        cells, names = row.cells, sum(is_name(cell, expected) for cell in row.cells)
        has_index = cells and cells[-1] and not cells[0]  # pandas gives it no name
        has_id = has_index or any(cell and ID_NAME.fullmatch(normal(cell)) for cell in cells)
        is_odd = names and has_id and all(map(could_be_a_name, cells)) and not fits(cells, table.sample)
        if len(cells) >= table.width - 1 and (names > 1 or is_odd):
            return row
    return None


def titled_column(table: Table, expected: Sequence[str]) -> Record | None:
    """In one column a title is as full as the header, so it is known only by a text's name under it."""
    if table.width > 1 or suffix_of(Path(table.name)) not in (".csv", ".tsv", *SPREADSHEETS):
        return None
    top = list(takewhile(lambda row: not row.cells[0].endswith((".", "!", "?")), table.sample[:-1][:3]))
    names = [row for row in top if normal(row.cells[0]) in map(normal, expected)]
    names += [row for row in top if TEXT_NAME.fullmatch(normal(row.cells[0]))]
    is_word_list = all(row.cells[0].isalpha() and row.cells[0].islower() for row in top)
    if not names or names[0] is top[0] or is_word_list:
        return None
    name = preview(names[0].cells)
    say(f"In {table.name}, {name} is taken as the header. If it is an example, give --header no.")
    return names[0]


def odd_first_row(table: Table, rows: list[Record], expected: Sequence[str]) -> Record | None:
    """The first full row, if it could be names and is unlike the rows below."""
    full = [row for row in rows if len(row.cells) >= table.width]
    if not full or not all(map(could_be_a_name, cells := full[0].cells)):
        return None
    if any(is_name(cell, expected) for cell in cells):
        return None if fits(cells, full) else full[0]
    if table.kind != "grid" or table.width == 1 or fits(cells, full) is not False:
        return None
    say(f"In {table.name}, {preview(cells)} is taken as the header. If it is an example, give --header no.")
    return full[0]


def fits(cells: list[str], rows: list[Record]) -> bool | None:
    """Whether a row belongs in some column of numbers or of classes. None if there is no such column."""
    others = [row.cells for row in rows if row.cells != cells and len(row.cells) >= len(cells)]
    verdicts = []
    for cell, *values in zip(cells, *others, strict=False):
        if values and all(number_in(value) is not None for value in values):
            verdicts.append(number_in(cell) is not None)
        elif any(values) and len(set(values)) <= len(values) / 2:
            verdicts.append(cell.casefold() in map(str.casefold, values))
    return any(verdicts) if verdicts else None


def preview(cells: list[str]) -> str:
    return f"{' | '.join(filter(None, cells))!r:.80}"
