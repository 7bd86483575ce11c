"""Telling a table's header, and any title above it, from its data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npgpt.tables.cells import could_be_a_name, count_names, is_expected, is_name, number_in
from npgpt.tables.formats import SPREADSHEETS
from npgpt.tables.table import Record, Table
from npgpt.terminal.console import warn
from npgpt.text.files import suffix_of

TITLE_ROWS = 20  # how far down the header may be


def find_header(table: Table, expected: Sequence[str], given: str | None) -> Table:
    """The table from its first row of data on. `given` is the user's yes or no."""
    rows = [row for row in table.sample if sum(map(bool, row.cells)) >= min(2, table.width)]
    header = None if given == "no" else named_header(table, expected)
    if not header and rows and given != "no":
        header = rows[0] if given else odd_first_row(table, rows, expected)

    top = header or (rows[0] if rows and table.kind == "grid" else None)
    titles = [row for row in table.sample if top and row.number < top.number]
    if not header and any(all(number_in(cell) is not None for cell in row.cells if cell) for row in titles):
        titles = []  # an id with an empty text
    for title in titles:
        warn(f"{table.name}, {table.unit} {title.number} is skipped as a title: {preview(title.cells)}")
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
    """The first row that has a name which the caller expects, or else two usual names."""
    if table.width == 1:
        return column_header(table, expected)
    rows = [row for row in table.sample[:TITLE_ROWS] if len(row.cells) >= max(2, table.width - 1)]
    for row in rows:
        has_names = count_names(row.cells, expected) > 1
        is_named = any(is_expected(cell, expected) for cell in row.cells)
        if row is rows[0] and (has_names or (is_named and sum(map(bool, row.cells)) > 1)):
            return row
        # Further down, it would make the rows above it a title, so it must be unlike any example.
        is_candidate = has_names or (is_named and all(row.cells))
        if is_candidate and not fits(row.cells, table.sample) and not recurs(row.cells, table.sample):
            return row
    return None


def column_header(table: Table, expected: Sequence[str]) -> Record | None:
    """In one column any text could pass for a title, so only a CSV file or a sheet may have up to two."""
    may_have_titles = suffix_of(Path(table.name)) in (".csv", ".tsv", *SPREADSHEETS)
    rows = table.sample[:-1][:3] if may_have_titles else []
    named = (row for row in [*table.sample[:1], *rows] if is_expected(row.cells[0], [*expected, "text"]))
    return next(named, None)


def odd_first_row(table: Table, rows: list[Record], expected: Sequence[str]) -> Record | None:
    """The first full row, if it could be names and is unlike the rows below."""
    full = [row for row in rows if len(row.cells) >= table.width]
    if not full or not all(map(could_be_a_name, cells := full[0].cells)):
        return None
    has_a_name = any(is_name(cell, expected) for cell in cells)
    if has_a_name and fits(cells, full):
        return None
    if has_a_name and table.width > 1:
        return full[0]
    if not has_a_name:
        if table.kind != "grid" or table.width == 1:
            return None
        numbers = cells if cells[0] else cells[1:]  # pandas numbers the columns that have no names
        if numbers != list(map(str, range(len(numbers)))) and fits(cells, full) is not False:
            return None
    warn(f"in {table.name}, {preview(cells)} is taken as the header. If it is an example, give --header no.")
    return full[0]


def fits(cells: list[str], rows: list[Record]) -> bool | None:
    """Whether a row belongs in some column of numbers or of classes. None if there is no such column."""
    others = [row.cells for row in rows if row.cells != cells and len(row.cells) >= len(cells)]
    verdicts = []
    for cell, *values in zip(cells, *others, strict=False):
        if values and all(number_in(value) is not None for value in values):
            verdicts.append(number_in(cell) is not None)
        elif cell and any(values) and len(set(values)) <= len(values) / 2:
            verdicts.append(cell.casefold() in map(str.casefold, values))
    return any(verdicts) if verdicts else None


def recurs(cells: list[str], rows: list[Record]) -> bool:
    """Whether another row has one of these cells in the same column."""
    pairs = (pair for row in rows if row.cells != cells for pair in zip(cells, row.cells, strict=False))
    return any(ours and ours == theirs for ours, theirs in pairs)


def preview(cells: list[str]) -> str:
    return f"{' | '.join(filter(None, cells))!r:.80}"
