"""Parquet, a folder for each class, and fastText's lines."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables.table import ONE_LABEL, Table
from npgpt.terminal.console import warn
from npgpt.text.files import TextFile

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_BYTES, PARQUET_ROWS = 2**31, 10**7
ROWS_AT_ONCE = 16  # of Parquet; each may be a whole book
FASTTEXT = re.compile(r"__label__([^\s,;|]+) (?![,;|])")
UNLABELLED = "unsup"  # IMDB's folder of reviews with no label


def require_within(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(
            f"{name} has {size:,} {unit}, past the limit of {limit:,}. Save it as CSV, or split it."
        )


def parquet_items(
    path: Path, name: str, wanted: Callable[[str, bool], bool] | None = None
) -> Iterator[tuple[int, Any]]:
    """The numbered records. A corpus streams only some columns, so it has no limit on its size.

    `wanted` is given a column's name, and whether it holds texts.
    """
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            columns = None
            if wanted:
                fields = file.schema_arrow
                columns = [each.name for each in fields if wanted(each.name, holds_texts(each.type))] or None
            else:
                size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
                require_within(name, file.metadata.num_rows, PARQUET_ROWS, "rows")
                require_within(name, size, PARQUET_BYTES, "bytes when unpacked")
            batches = file.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise UserError(f"Cannot read {name}: {error}") from None


def holds_texts(arrow_type: object) -> bool:
    """They may be nested. An image has a text too, its path, but is costly to read."""
    return "string" in str(arrow_type) and "binary" not in str(arrow_type)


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
        warn(f"in {folder}, these are not classes, and are skipped: {', '.join(others):.200}")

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
                raise UserError(f"{file.name}, line {number}: an example must have one label. {ONE_LABEL}")
            yield number, [text, label[1] if label else ""]

    return Table(file.name, read, 2, header=["text", "label"])
