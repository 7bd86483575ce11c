"""Corpora that come as records, each with a document in one field: JSON Lines and Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.terminal.console import say
from npgpt.text.files import TextFile

SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz", ".json.gz", ".parquet")
USUAL_FIELDS = ("text", "content")
LONGEST_RECORD = 2**26  # characters in a line of JSON Lines
ROWS_AT_ONCE = 16  # of Parquet; each may be a whole book


class NoTextField(UserError):
    """The records are about something else."""


def holds_records(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read_records(path: Path, field: str | None, text_file: Callable[[Path], TextFile]) -> Iterator[str]:
    is_parquet = path.suffix.lower() == ".parquet"
    empty = 0
    for place, value in parquet_values(path, field) if is_parquet else json_values(text_file(path), field):
        if value is not None and not isinstance(value, str):
            raise UserError(f"{path}, {place}: the text is {value!r:.40}, which is not a string.")
        if value and not value.isspace():
            yield value
        else:
            empty += 1
    if empty:
        say(f"Records with an empty text in {path}: {empty:,}")


def json_values(file: TextFile, field: str | None) -> Iterator[tuple[str, Any]]:
    path = file.path
    for number, line in enumerate(file.lines(LONGEST_RECORD), 1):
        if line.strip():
            try:
                record = json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                raise UserError(
                    f"{path}, line {number:,} is not one JSON record ({getattr(error, 'msg', error)}). "
                    "Mend it, or give --plain to read the file as text."
                ) from None
            if isinstance(record, dict):
                record = record[find_field(record, field, f"{path}, line {number:,}")]
            yield f"line {number:,}", record


def parquet_values(path: Path, field: str | None) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f'To read {path}, install the extra: pip install -e ".[parquet]"') from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            column = find_field(file.schema_arrow.names, field, str(path))
            batches = file.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False)
            values = (value for batch in batches for value in batch.column(0).to_pylist())
            yield from ((f"row {number:,}", value) for number, value in enumerate(values, 1))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def find_field(names: Iterable[str], field: str | None, place: str) -> str:
    """The field that was asked for, or else the usual one, whatever its letter case and spaces."""
    for wanted in [field] if field else USUAL_FIELDS:
        if wanted in names:
            return wanted
        for name in names:
            if name.strip().lower() == wanted.strip().lower():
                return name
    raise NoTextField(
        f"{place} has no field {field or USUAL_FIELDS[0]!r}, only {', '.join(names):.200}. "
        "Name the text's with --text."
    )
