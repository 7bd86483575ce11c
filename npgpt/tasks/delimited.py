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
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def read_columns(path: Path, names: Sequence[str], encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its cells under the named columns. Only empty rows are passed over."""
    lines = read_text(path, encoding).split("\n")
    start, separator, header = find_header(path, lines, names)
    columns = [header.index(name) for name in names]
    for number, cells in split_rows(path, lines, start + 1, separator):
        if any(cells := [cell.strip() for cell in cells]):
            if len(cells) <= max(columns) or any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {number}: {len(cells)} cells, but the header has {len(header)}."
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


def split_rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """In GLUE's files a quote is plain text, so between tabs it quotes only if every one is well formed."""
    rows = [line.split(separator) for line in lines[start:]]
    if separator == "\t" and not all(
        QUOTED_CELL.fullmatch(cell) for row in rows for cell in row if '"' in cell
    ):
        yield from enumerate(rows, start + 1)
        return
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=separator, strict=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: {error}. Check the quotes on that line.") from None
