"""The one way in: from a path or a Python value to a table."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables import delimited, formats
from npgpt.tables.cells import count_names, is_expected, is_name
from npgpt.tables.delimited import NO_SEPARATOR, OWN_SEPARATORS, SEPARATORS, Dialect, Split
from npgpt.tables.header import TITLE_ROWS, find_header
from npgpt.tables.records import as_items, item_table, json_items, starts_as_json
from npgpt.tables.spreadsheets import spreadsheet_table
from npgpt.tables.table import Table
from npgpt.text.files import TextFile, refuse_other_formats, suffix_of

JSON = (".json", ".jsonl", ".ndjson")
EVEN = 0.8  # the share of its rows that must split alike, for a file without a header to be a table


def open_table(
    source: Any, options: Tables, expected: Sequence[str] = (), bare: bool = False, splits: Sequence[str] = ()
) -> Table:
    """`expected` are names that the header may hold. `bare` allows a file of nothing but texts.

    Of JSON that holds several splits, the one that is read is `options.sheet`, or else one of `splits`.
    """
    splits = [options.sheet] if options.sheet else splits
    if isinstance(source, str | os.PathLike):
        table = open_file(Path(source), options, expected, bare, splits)
    else:
        items = as_items(source, splits)
        table = item_table("The data", lambda: enumerate(items, 1), "row")
    return table if table.header else find_header(table, expected, options.header)


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """A table is read more than once, so what comes through `-` or a pipe is first copied to a file."""
    if not (isinstance(source, str) and (source == "-" or Path(source).is_fifo())):
        yield source
        return
    with TemporaryDirectory(prefix="npgpt-") as folder:
        path = Path(folder, "stdin" if source == "-" else Path(source).name)
        with (
            nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as pipe,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        yield path


def open_file(
    path: Path, options: Tables, expected: Sequence[str], bare: bool, splits: Sequence[str]
) -> Table:
    suffix = suffix_of(path)
    if path.is_dir():
        return formats.folder_table(path, options)
    if suffix in formats.SPREADSHEETS:
        return spreadsheet_table(path, options.sheet, splits)
    if suffix == ".parquet":
        return item_table(str(path), lambda: formats.parquet_items(path), "row")
    refuse_other_formats(path)
    file = TextFile(path, options.encoding, options.encoding_errors)
    if not (first_line := next(filter(str.strip, file.lines()), "")):
        raise UserError(f"{path} is empty.")
    if not options.separator and (suffix in JSON or starts_as_json(file)):
        return item_table(str(path), *json_items(file, splits))
    if not options.separator and formats.FASTTEXT.match(first_line) and "\t" not in first_line:
        return formats.fasttext_table(file)
    return delimited_table(file, options, expected, bare)


def delimited_table(file: TextFile, options: Tables, expected: Sequence[str], bare: bool) -> Table:
    dialect = given_dialect(file, options)
    rows = delimited.sample(file, dialect)
    width, _ = delimited.shape(rows)
    if width == 1 or (bare and not options.separator and is_bare(file, rows, dialect, expected)):
        dialect, width = Dialect(NO_SEPARATOR, dialect.quote), 1
        if not options.quote:
            dialect = delimited.one_column(file, has_header=is_name(rows[0].text, expected))
    elif not options.quote and dialect.quote:
        dialect = delimited.check_quotes(file, dialect, rows, width)

    def read() -> Iterator[tuple[int, list[str]]]:
        return ((row.number, row.cells) for row in delimited.split(file, dialect, width))

    table, used = Table(str(file.path), read, width), 1
    for record in table.records():  # separators at the ends of all lines make no columns
        used = max([used, *(number for number, cell in enumerate(record.cells, 1) if cell)])
        if used >= width:
            return table
    return replace(table, width=used)


def given_dialect(file: TextFile, options: Tables) -> Dialect:
    """What the options say, and a guess for the rest."""
    separators = options.separator or SEPARATORS
    if options.quote:
        quote = "" if options.quote == "none" else options.quote
        separator = options.separator or delimited.guess_dialect(file, separators, quote).separator
        if quote == separator:
            raise UserError(f"--quote cannot be the separator, {separator!r}.")
        return Dialect(separator, quote)
    if options.separator == " ":  # a label and then a text, unless the cells are quoted
        return Dialect(" ", '"' if next(file.lines()).startswith('"') else "")
    return delimited.guess_dialect(file, separators)


def is_bare(file: TextFile, rows: list[Split], dialect: Dialect, expected: Sequence[str]) -> bool:
    """Whether the file has one column, and what looks like separators is the punctuation of its texts."""
    suffix, first = suffix_of(file.path), rows[0].cells
    if len(first) == 1 and is_expected(first[0], [*expected, "text"]):
        return True
    if any(count_names(row.cells, expected) > 1 for row in rows[:TITLE_ROWS]):
        return False
    if any(is_name(cell, expected) for cell in first):
        return len(first) == 1
    has_quoted_cells = delimited.is_valid(rows) and any('"' in row.text for row in rows)
    if suffix not in OWN_SEPARATORS and dialect.separator != "\t" and not has_quoted_cells:
        return True
    as_named = delimited.sample(file, Dialect(OWN_SEPARATORS.get(suffix, "\t")))
    if len(first) == 1 and delimited.is_valid(as_named):
        return len(as_named[0].cells) == 1
    return delimited.shape(rows)[1] < EVEN or delimited.is_punctuation(dialect.separator, rows)
