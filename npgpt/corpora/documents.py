"""A corpus that comes as a table, with a document in each row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.corpus import Reading
from npgpt.tables.cells import as_text, is_missing, is_nested, is_prose
from npgpt.tables.columns import guess_texts, holds_prose, unused_texts, warn_of_unused
from npgpt.tables.formats import SPREADSHEETS, parquet_items
from npgpt.tables.items import is_json, json_items
from npgpt.tables.messages import as_record
from npgpt.tables.names import normal, stem_of
from npgpt.tables.reader import open_table
from npgpt.tables.records import flatten
from npgpt.tables.table import SAMPLE_ROWS, Table, quoted
from npgpt.terminal.commands import command_line
from npgpt.terminal.console import say, warn
from npgpt.text.files import TextFile
from npgpt.text.tokenizer import require_text

USUAL_FIELDS = ("text", "content", "messages.content", "conversations.value")
JUDGED_RECORDS = 32  # each may be a whole book

Fields = str | Sequence[str] | None  # several are joined, in order, with a line break between


class NoTextField(UserError):
    """A table has no column of documents. In a folder, it is then passed over."""


def read_documents(file: TextFile, field: Fields, options: Reading, guess: bool) -> Iterator[str]:
    """With `guess`, the only column of prose in a CSV file or a spreadsheet will do, whatever its name."""
    fields = as_names(field)
    if file.suffix == ".parquet":
        roots = {normal(root) for name in fields or USUAL_FIELDS for root in (name, name.partition(".")[0])}

        def is_wanted(column: str, holds_texts: bool) -> bool:
            return normal(column) in roots or (holds_texts and not fields)  # to tell if prose is left out

        return documents_in(parquet_items(file.path, file.name, is_wanted), file.name, "row", fields)
    if file.suffix not in SPREADSHEETS and is_json(file):
        items, unit = json_items(file, as_names(options.sheet))
        return documents_in(items(), file.name, unit, fields)
    table = open_table(file.path, options, fields or USUAL_FIELDS, bare=len(fields) < 2)
    columns = document_columns(table, fields, guess, options.unused_prose)
    texts = ((row.number, join_lines(table.texts(row, columns))) for row in table.rows())
    return documents_in(texts, file.name, table.unit, None)


def document_columns(table: Table, given: list[str], guess: bool, unused_prose: bool) -> list[int]:
    names = given or [name for name in USUAL_FIELDS if table.has(name)][:1]
    if not guess and not (names and all(map(table.has, names))):
        raise NoTextField(f"{table.name} has no column {(names or USUAL_FIELDS)[0]!r}.")
    columns = table.find(*names)
    if not columns:
        prose = [] if unused_prose else unused_texts(table, ())
        columns = guess_texts(table, (), (1,)) if len(prose) < 2 else prose
        if len(candidates := sorted({*prose, *columns})) > 1:
            advice = ways_to_use(table.name, list(map(table.title, candidates)))
            raise UserError(f"{table.name} has several columns of text. {advice}")
    say(f"{table.name}: text in column {quoted(map(table.title, columns))}.")
    if not given:
        warn_of_unused(table, columns)
    return columns


def documents_in(items: Iterable[tuple[int, Any]], name: str, unit: str, field: Fields) -> Iterator[str]:
    """Each item is a text, or a record with one."""
    fields, empty = as_names(field), 0
    if not fields:
        items = warning_of_unused(items)
    for number, item in items:
        place, item = f"{name}, {unit} {number:,}", as_record(item)
        parts = [item]
        if isinstance(item, Mapping):
            parts = [part for each in fields or [""] for part in find_field(item, each, name, place)]
        if text := join_lines(require_text(part, place) for part in parts if not is_missing(part)):
            yield text
        else:
            empty += 1
    if empty:
        warn(f"records skipped for an empty text in {name}: {empty:,}.")


def find_field(record: Mapping[Any, Any], field: str, name: str, place: str) -> list[Any]:
    """The values under a name that may be dotted, or with none under a usual one. A list gives its items."""
    for wanted in [field, f"{field}.content", f"{field}.value"] if field else USUAL_FIELDS:
        if isinstance(record.get(wanted), str):  # the usual case, which needs no flattening
            return [record[wanted]]
        fields = [(normal(key), value) for key, value in flatten(record)]
        same = [value for key, value in fields if key == normal(wanted)][:1]
        if values := same or [value for key, value in fields if stem_of(key) == normal(wanted)]:
            return values
        if any(key == normal(wanted).partition(".")[0] and is_nested(value) for key, value in fields):
            return []  # the list is empty, as in a conversation with no messages
    keys, prose = ", ".join(key for key, _ in flatten(record)), prose_fields(record)
    advice = ways_to_use(name, prose) if prose and not field else "Name the text's with --text."
    raise NoTextField(f"{place} has no field {field or USUAL_FIELDS[0]!r}, only {keys:.200}. {advice}")


def warning_of_unused(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Pass the items on, judging the first records, and later those in which a field is first filled."""
    remaining, filled, reported = iter(items), set[Any](), set[str]()
    while batch := list(islice(remaining, JUDGED_RECORDS)):
        records = [item for _, item in batch if isinstance(item, Mapping)]
        new = {key for record in records for key in record.keys() - filled if as_text(record[key]) != ""}
        filled |= new
        is_judged = new or batch[0][0] <= SAMPLE_ROWS
        if is_judged and (unused := [name for name in unused_fields(records) if name not in reported]):
            reported.update(unused)
            warn(f"in the corpus, the text in {quoted(unused)} is not used. --text takes several.")
        yield from batch


def unused_fields(records: list[Mapping[Any, Any]]) -> list[str]:
    """The fields of prose beside the usual one that is read."""
    texts = defaultdict(list)
    for record in records:
        for key, value in flatten(record):
            if isinstance(value, str) and value:
                texts[stem_of(key) or key].append(value)
    used = next((name for name in USUAL_FIELDS if name in map(normal, texts)), None)
    if used is None:  # that is an error
        return []
    return [name for name, values in texts.items() if normal(name) != used and holds_prose(values)]


def prose_fields(record: Mapping[Any, Any]) -> list[str]:
    found = [key for key, value in flatten(record) if isinstance(value, str) and is_prose([value])]
    return list(dict.fromkeys(stem_of(key) or key for key in found))


def ways_to_use(name: str, columns: list[str]) -> str:
    advice = "Name those that make up a document:\n  " + command_line("pretrain", data=name, text=columns)
    if len(columns) == 2:
        advice += "\nOr teach a model to answer the one with the other:\n  "
        advice += command_line("finetune", train=name, text=columns[0], answer=columns[1])
    return advice


def as_names(field: Fields) -> list[str]:
    return [field] if isinstance(field, str) else list(field or ())


def join_lines(parts: Iterable[str]) -> str:
    return "\n".join(filter(str.strip, parts))
