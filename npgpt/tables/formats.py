"""Spreadsheets, Parquet, a folder for each class, and fastText's lines."""

import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables.table import Table
from npgpt.terminal.console import say
from npgpt.text.files import TextFile

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SPREADSHEET_BYTES, SPREADSHEET_CELLS = 2**28, 10**7  # a sheet is read whole
PARQUET_BYTES, PARQUET_ROWS = 2**31, 10**7
ROWS_AT_ONCE = 16  # of Parquet; each may be a whole book
FASTTEXT = re.compile(r"__label__([^\s,;|]+) (?![,;|])")
UNLABELLED = "unsup"  # IMDB's folder of reviews with no label


def require_within(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(
            f"{path} has {size:,} {unit}, past the limit of {limit:,}. Save it as CSV, or split it."
        )


def spreadsheet_table(path: Path, name: str | None) -> Table:
    """The sheet that is named, or else the first visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        require_within(path, size, SPREADSHEET_BYTES, "bytes when unpacked")
        with CalamineWorkbook.from_path(path) as book:
            names = [
                each.name for each in book.sheets_metadata if name or each.visible == SheetVisibleEnum.Visible
            ]
            if not (chosen := [each for each in names if not name or each.casefold() == name.casefold()]):
                raise UserError(f"{path} has no sheet {name!r}, only {', '.join(names)}.")
            sheet = book.get_sheet_by_name(chosen[0])
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise UserError(f"Cannot read {path} as a spreadsheet: {error}.") from None
    if len(chosen) > 1:
        say(f"In {path}, the sheet {chosen[0]!r} is read. --sheet names another: {', '.join(chosen[1:])}.")
    if sheet.end is None:
        raise UserError(f"The sheet {chosen[0]!r} of {path} is empty.")
    require_within(path, (sheet.end[0] + 1) * (sheet.end[1] + 1), SPREADSHEET_CELLS, "cells")
    rows = sheet.to_python(skip_empty_area=False)
    for row in rows:  # a spreadsheet keeps 7 as 7.0
        row[:] = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
    return Table(str(path), lambda: enumerate(rows, 1), len(rows[0]), unit="row")


def parquet_items(path: Path, wanted: Callable[[str], bool] | None = None) -> Iterator[tuple[int, Any]]:
    """A corpus, which is a stream of one column, picks it with `wanted`, and has no limit."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f'To read {path}, install the extra: pip install -e ".[parquet]"') from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if not wanted:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                require_within(path, file.metadata.num_rows, PARQUET_ROWS, "rows")
                require_within(
                    path, sum(g.total_byte_size for g in groups), PARQUET_BYTES, "bytes when unpacked"
                )
            columns = list(filter(wanted, file.schema_arrow.names)) if wanted else []
            batches = file.iter_batches(ROWS_AT_ONCE, columns=columns or None, use_threads=False)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def folder_table(folder: Path, options: Tables) -> Table:
    """Each file is an example, and the name of its folder is its label."""
    entries = sorted(folder.glob("[!.]*"))
    classes = [entry for entry in entries if entry.is_dir() and entry.name != UNLABELLED]
    files = [file for each in classes for file in sorted(each.glob("[!.]*"))]
    if not files or any(file.is_dir() for file in files):
        raise UserError(
            f"{folder} must hold a folder for each class, with only a file for each example in it."
        )
    if others := [entry.name for entry in entries if entry not in classes]:
        say(f"In {folder}, these are not classes, and are passed over: {', '.join(others):.200}")

    def read() -> Iterator[tuple[int, list[str]]]:
        for number, file in enumerate(files, 1):
            text = "".join(TextFile(file, options.encoding, options.encoding_errors).blocks())
            yield number, [text, file.parent.name, file.relative_to(folder).as_posix()]

    return Table(str(folder), read, 3, "records", "file", ["text", "label", "file"])


def fasttext_table(file: TextFile) -> Table:
    """Lines of `__label__good A text`."""

    def read() -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(file.lines(), 1):
            label = FASTTEXT.match(line)
            text = line[label.end() if label else 0 :].removesuffix("\n")
            if text.lstrip().startswith("__label__"):
                raise UserError(
                    f"{file.path}, line {number}: an example must have one label, and then its text."
                )
            yield number, [text, label[1] if label else ""]

    return Table(str(file.path), read, 2, header=["text", "label"])
