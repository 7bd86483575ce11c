"""The one way in: from a path or a Python value to a table."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables.dialects import delimited_table
from npgpt.tables.formats import FASTTEXT, SPREADSHEETS, fasttext_table, folder_table, parquet_items
from npgpt.tables.header import find_header
from npgpt.tables.items import as_items, is_json, json_items
from npgpt.tables.records import item_table
from npgpt.tables.spreadsheets import spreadsheet_table
from npgpt.tables.table import Table
from npgpt.text.files import TextFile, suffix_of


@dataclass(frozen=True)
class Piped:
    """A temporary copy of what came through a pipe. Messages call it by `name`."""

    path: Path
    name: str


def open_table(
    source: Any, options: Tables, expected: Sequence[str] = (), bare: bool = False, splits: Sequence[str] = ()
) -> Table:
    """`expected` are names that the header may hold. `bare` allows a file of nothing but texts.

    Of a file that holds several splits, the one that is read is `options.sheet`, or else one of `splits`.
    """
    if options.sheet:
        splits = [options.sheet]
    if isinstance(source, Piped):
        table = open_file(source.path, source.name, options, expected, bare, splits)
    elif isinstance(source, str | os.PathLike):
        table = open_file(
            Path(os.path.expanduser(source)), str(Path(source)), options, expected, bare, splits
        )
    else:
        items = as_items(source, splits)
        table = item_table("The data", lambda: enumerate(items, 1), "row")
    return table if table.header else find_header(table, expected, options.header)


def open_file(
    path: Path, name: str, options: Tables, expected: Sequence[str], bare: bool, splits: Sequence[str]
) -> Table:
    if path.is_dir():
        return folder_table(path, options)
    if suffix_of(path) in SPREADSHEETS:
        return spreadsheet_table(path, name, options.sheet, splits)
    if suffix_of(path) == ".parquet":
        return item_table(name, lambda: parquet_items(path, name), "row")
    file = TextFile(path, options.encoding, options.encoding_errors, name=name)
    file.require_text_format()
    first_line = next(filter(str.strip, file.lines()), None)
    if first_line is None:
        raise UserError(f"{name} is empty.")
    if not options.separator and is_json(file):
        return item_table(name, *json_items(file, splits))
    if not options.separator and FASTTEXT.match(first_line) and "\t" not in first_line:
        return fasttext_table(file)
    return delimited_table(file, options, expected, bare)


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """A table is read more than once, so what comes through `-` or a pipe is first copied to a file."""
    is_pipe = isinstance(source, str) and (source == "-" or Path(source).is_fifo())
    if not is_pipe:
        yield source
        return
    name = "stdin" if source == "-" else source
    with TemporaryDirectory(prefix="npgpt-") as folder:
        path = Path(folder, Path(name).name)
        with (
            nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as pipe,
            path.open("wb") as copy,
        ):
            shutil.copyfileobj(pipe, copy)
        yield Piped(path, name)
