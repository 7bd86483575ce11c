"""The one way in: from a path or a Python value to a table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables import delimited, formats
from npgpt.tables.cells import is_name
from npgpt.tables.delimited import NO_SEPARATOR, SEPARATORS, Dialect
from npgpt.tables.header import TITLE_ROWS, find_header
from npgpt.tables.records import as_items, item_table, json_items
from npgpt.tables.table import Table, first_rows
from npgpt.text.files import TextFile, refuse_other_formats, suffix_of

JSON = (".json", ".jsonl", ".ndjson")
EVEN = 0.8  # the share of its lines that must split alike, for a file without a header to be a table


def open_table(source: Any, options: Tables, expected: Sequence[str] = (), bare: bool = False) -> Table:
    """`expected` are names that the header may hold. `bare` allows a file of nothing but texts."""
    if isinstance(source, str | os.PathLike):
        table = open_file(Path(source), options, expected, bare)
    else:
        items = as_items(source)
        table = item_table("The data", lambda: enumerate(items, 1), "row")
    return table if table.header else find_header(table, expected, options.header)


def open_file(path: Path, options: Tables, expected: Sequence[str], bare: bool) -> Table:
    suffix = suffix_of(path)
    if path.is_dir():
        return formats.folder_table(path, options)
    if suffix in formats.SPREADSHEETS:
        return formats.spreadsheet_table(path, options.sheet)
    if suffix == ".parquet":
        return item_table(str(path), lambda: formats.parquet_items(path), "row")
    refuse_other_formats(path)
    file = TextFile(path, options.encoding, options.encoding_errors)
    if not (head := first_rows(filter(str.strip, file.lines()), len)):
        raise UserError(f"{path} is empty.")
    if not options.separator and (suffix in JSON or head[0].lstrip().startswith('{"')):
        return item_table(str(path), *json_items(file, suffix == ".json"))
    if not options.separator and formats.FASTTEXT.match(head[0]) and "\t" not in head[0]:
        return formats.fasttext_table(file)

    dialect = choose_dialect(file, head, options)
    width, evenness = delimited.shape(head, dialect)
    if width == 1 or (bare and not options.separator and is_bare(head, suffix, dialect, evenness, expected)):
        quote = dialect.quote if options.quote else '"' * (suffix == ".csv")
        dialect, width = Dialect(NO_SEPARATOR, quote), 1
    table = Table(str(path), lambda: delimited.split(file.lines(), dialect, width), width)
    used = (column + 1 for row in table.sample for column, cell in enumerate(row.cells) if cell)
    return replace(table, width=min(width, max(used, default=1)))  # separators at line ends make no columns


def choose_dialect(file: TextFile, head: list[str], options: Tables) -> Dialect:
    separator, quote = delimited.guess_dialect(head, options.separator or SEPARATORS)
    if options.quote == separator:
        raise UserError(f"--quote cannot be the separator, {separator!r}.")
    if options.quote:
        return Dialect(separator, "" if options.quote == "none" else options.quote)
    if separator == " ":  # a label and then a text, unless the cells are quoted
        return Dialect(separator, '"' * head[0].startswith('"'))
    if separator == "\t" and quote == '"':
        width, _ = max((delimited.shape(head, Dialect("\t", each)) for each in ("", '"')), key=lambda s: s[1])
        return Dialect(
            separator, "" if width > 1 and delimited.quotes_are_text(file.lines(), width) else quote
        )
    return Dialect(separator, quote)


def is_bare(head: list[str], suffix: str, dialect: Dialect, evenness: float, expected: Sequence[str]) -> bool:
    """Whether what looks like separators is only the punctuation of texts."""
    separator = dialect.separator
    if is_name(head[0], expected):
        return True
    names = [sum(is_name(cell, expected) for cell in line.split(separator)) for line in head[:TITLE_ROWS]]
    if names[0] or max(names) > 1:
        return False
    if evenness < EVEN:
        return True
    as_in_prose = sum(line.count(f"{separator} ") >= line.count(separator) for line in head) > len(head) / 2
    return separator != "\t" and (suffix != ".csv" or as_in_prose)
