"""A corpus that comes as a table, with a document in each row."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables.cells import as_text, normal
from npgpt.tables.columns import guess_texts
from npgpt.tables.formats import SPREADSHEETS, parquet_items
from npgpt.tables.reader import JSON, open_table
from npgpt.tables.records import flatten, json_items
from npgpt.terminal.console import say
from npgpt.text.files import TextFile, suffix_of

USUAL_FIELDS = ("text", "content")


class NoTextField(UserError):
    """The records are about something else."""


def read_documents(file: TextFile, field: str | None, options: Tables, guess: bool) -> Iterator[str]:
    """With `guess`, the obvious column of a CSV file or a spreadsheet will do, whatever its name."""
    path, suffix, wanted = file.path, suffix_of(file.path), [field] if field else USUAL_FIELDS
    if suffix == ".parquet":
        roots = {normal(root) for name in wanted for root in (name, name.partition(".")[0])}
        return documents_in(parquet_items(path, lambda name: normal(name) in roots), f"{path}", "row", field)
    if suffix in JSON or (suffix not in SPREADSHEETS and is_json_lines(file)):
        items, unit = json_items(file, suffix == ".json")
        return documents_in(items(), f"{path}", unit, field)
    table = open_table(path, options, wanted, bare=True)
    named = [name for name in wanted if normal(name) in map(normal, table.header)]
    if not (named or guess):
        raise NoTextField(f"{path} has no column {wanted[0]!r}.")
    columns = table.find(*(named or wanted)[:1])[:1] if named or field else guess_texts(table, (), (1,))
    say(f"{path}: text in column {table.title(columns[0])!r}.")
    texts = ((row.number, table.texts(row, columns)[0]) for row in table.rows())
    return documents_in(texts, f"{path}", table.unit, None)


def is_json_lines(file: TextFile) -> bool:
    return next(filter(str.strip, file.lines()), "").replace(" ", "").startswith('{"')


def documents_in(items: Iterable[tuple[int, Any]], name: str, unit: str, field: str | None) -> Iterator[str]:
    """Each item is a text, or a record with one."""
    empty = 0
    for number, item in items:
        place = f"{name}, {unit} {number:,}"
        text = find_field(item, field, place) if isinstance(item, Mapping) else item
        if isinstance(text, str) and text.strip():
            yield text
        elif isinstance(text, str) or (not isinstance(text, Iterable) and as_text(text) == ""):
            empty += 1
        else:
            raise UserError(f"{place}: the text is {text!r:.40}, which is not a string.")
    if empty:
        say(f"Records with an empty text in {name}: {empty:,}")


def find_field(record: Mapping[Any, Any], field: str | None, place: str) -> Any:
    """The value under the name that was asked for, which may be dotted, or else under a usual one."""
    for wanted in [field] if field else USUAL_FIELDS:
        if wanted in record:
            return record[wanted]
        for name, value in flatten(record) if "." in wanted else record.items():
            if normal(str(name)) == normal(wanted):
                return value
    names = ", ".join(name for name, _ in flatten(record))
    raise NoTextField(
        f"{place} has no field {field or USUAL_FIELDS[0]!r}, only {names:.200}. Name the text's with --text."
    )
