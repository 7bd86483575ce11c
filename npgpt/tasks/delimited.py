"""Tables in text files, as publishers lay them out and as people save them again."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from npgpt.errors import UserError
from npgpt.text.files import read_text

SEPARATORS = "\t,;|"
TITLE_LINES = 20  # how far down the header may be
QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*"(?![^\t\n])')


def read_columns(path: Path, names: Sequence[str], encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its cells under the named columns. Only empty rows are passed over."""
    lines = read_text(path, encoding).split("\n")
    start, separator, header = find_header(path, lines, names)
    columns = [header.index(name) for name in names]
    for number, cells in split_rows(path, lines, start + 1, separator, len(header)):
        if any(cells := [cell.strip() for cell in cells]):
            if len(cells) <= max(columns) or any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {number}: the header has {len(header)} cells, and this row {len(cells)}."
                )
            yield number, [cells[column] for column in columns]


def find_header(path: Path, lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that, split at some separator, holds all the names."""
    for number, line in enumerate(islice(lines, TITLE_LINES)):
        for separator in SEPARATORS:
            header = [cell.strip().strip('"').strip().lower() for cell in line.split(separator)]
            if set(names) <= set(header):
                return number, separator, header
    raise UserError(f"{path} has no header with the columns {' and '.join(names)}.")


def quotes_are_text(lines: list[str], columns: int) -> bool:
    """Between tabs, GLUE's quotes are plain text, and a spreadsheet's are quoting.

    It is quoting if every quote is part of a well-formed quoted cell; but a cell is taken to run on over
    a tab or a line end only if the rows are ragged otherwise.
    """
    rows = [line.split("\t") for line in lines if line.strip()]
    if all(len(row) == columns for row in rows):
        return any('"' in cell and not QUOTED_CELL.fullmatch(cell) for row in rows for cell in row)
    return '"' in QUOTED_CELL.sub("", "\n".join(lines))


def split_rows(
    path: Path, lines: list[str], start: int, separator: str, columns: int
) -> Iterator[tuple[int, list[str]]]:
    if separator == "\t" and quotes_are_text(lines[start:], columns):
        yield from enumerate((line.split("\t") for line in lines[start:]), start + 1)
        return
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=separator, strict=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: {error}. Check the quotes on that line.") from None
