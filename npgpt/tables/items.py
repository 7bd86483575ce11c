"""The items of a DataFrame, a Python list or a JSON file. An item is a record, a tuple or one text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from npgpt.errors import UserError
from npgpt.tables.cells import is_list, is_nested, is_prose
from npgpt.tables.names import is_name, normal
from npgpt.terminal.console import warn
from npgpt.text.files import TextFile

Items = Callable[[], Iterable[tuple[int, Any]]]  # numbered, from the first at each call

TRAIN_SPLITS = ("train", "training")
DEV_SPLITS = ("dev", "val", "valid", "validation")
SPLITS = (*TRAIN_SPLITS, *DEV_SPLITS, "test")
PANDAS_KEYS = {"data", "columns", "index", "schema", "version"}  # of its `split` and `table` layouts
JSON_LINES = (".jsonl", ".ndjson")
# A record, a list of records or of lists, or a list of strings; but not the text `["urgent"] it is late`.
JSON_START = re.compile(r'(\{|\[\s*\{|\[\s*\[)\s*"|\[\s*"[^"\n]*"\s*(,|\]\s*(\[|$))')
LONGEST_RECORD = 2**26  # characters, in JSON Lines


def as_items(data: Any, splits: Sequence[str] = ()) -> list[Any]:
    """The rows of a DataFrame, an Arrow table or a dictionary, or the items of any iterable."""
    if isinstance(data, Mapping):
        return mapping_items(data, splits)
    if not isinstance(data, list | tuple):
        import narwhals

        try:
            frame = narwhals.from_native(data, eager_only=True, pass_through=True)
        except narwhals.exceptions.NarwhalsError as error:
            raise UserError(f"Cannot read the table: {error}") from None
        if isinstance(frame, narwhals.DataFrame):
            return frame.rows(named=True)
    if not is_list(data):
        raise UserError(f"Give a list or a DataFrame, not {type(data).__name__}.")
    return data.to_pylist() if hasattr(data, "to_pylist") else list(data)


def mapping_items(data: Mapping[Any, Any], splits: Sequence[str]) -> list[Any]:
    """A dictionary holds its rows under one key, or in one of pandas' layouts; or else it is one record."""
    if is_list(data.get("data")) and data.keys() <= PANDAS_KEYS:
        rows = as_items(data["data"])
        if not data.get("columns"):
            return rows
        records = [dict(zip(as_items(data["columns"]), as_items(row), strict=False)) for row in rows]
        return with_ids(records, as_items(data.get("index", [])))
    if (key := key_of_rows(data, splits)) is not None:
        if others := ", ".join(str(each) for each in data if each != key):
            warn(f"only the part {key!r} is read, and not {others:.200}. --sheet names another.")
        return as_items(data[key])
    if all(isinstance(value, Mapping) for value in data.values()):
        keys_are_ids = all(str(key).isdecimal() for key in data) or names_in(first_of(data)) > names_in(data)
        if keys_are_ids:
            return with_ids(list(data.values()), list(data))
        ids = dict.fromkeys(key for column in data.values() for key in column)
        return with_ids([{name: column.get(key) for name, column in data.items()} for key in ids], list(ids))
    if not all(map(is_list, data.values())):
        return [data]

    columns = {name: as_items(column) for name, column in data.items()}
    if len(set(map(len, columns.values()))) == 1:
        return [dict(zip(data, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not names_in(data) and all(map(are_texts, columns.values())):
        warn("the lists differ in length, so each is taken as the texts of one class.")
        return [{"text": text, "label": name} for name, texts in columns.items() for text in texts]
    lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
    raise UserError(
        f"The columns differ in length: {lengths:.200}. If one has the rows, name it with --sheet."
    )


def with_ids(records: list[Any], ids: list[Any]) -> list[Any]:
    """The rows' ids as a last column, unless they only count the rows."""
    if len(ids) != len(records) or all(str(key) == str(number) for number, key in enumerate(ids)):
        return records
    name = "id" if "index" in records[0] else "index"
    return [{**record, name: record.get(name, key)} for record, key in zip(records, ids, strict=True)]


def key_of_rows(data: Mapping[Any, Any], wanted: Sequence[str]) -> Any:
    """`train` in `{"train": [...], "test": [...]}`, or `rows` in `{"version": 2, "rows": [{...}]}`."""
    parts = [key for key, value in data.items() if is_nested(value)]
    if not all(map(is_split, data)):  # then "valid" may be a column of true and false
        parts = [key for key in parts if is_nested(first_of(data[key]))]
    for key in parts:
        if normal(str(key)) in map(normal, wanted):
            return key
    if len(parts) > 1 and any(map(is_split, parts)):
        raise UserError(f"The data has the parts {', '.join(map(str, parts)):.200}. Name one with --sheet.")

    rest = {key: value for key, value in data.items() if key not in parts}
    if len(parts) == 1 and rest and isinstance(row := first_of(data[parts[0]]), Mapping):
        rest_is_a_note = not names_in(rest) and not any(map(is_nested, rest.values()))
        if rest_is_a_note or names_in(row) > max(1, names_in(rest)):
            return parts[0]
    return None


def is_split(key: Any) -> bool:
    return normal(str(key)) in SPLITS


def names_in(record: Mapping[Any, Any]) -> int:
    """How many of its keys are usual names of columns."""
    return sum(is_name(str(key)) for key in record)


def first_of(values: Any) -> Any:
    """The first item of a list or value of a dictionary. An iterator gives None, so as not to be used up."""
    if isinstance(values, Iterator):
        return None
    return next(iter(values.values() if isinstance(values, Mapping) else values), None)


def are_texts(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) for value in values) and is_prose(values)


def is_json(file: TextFile) -> bool:
    return file.suffix in (".json", *JSON_LINES) or bool(JSON_START.match(opening(file)))


def opening(file: TextFile) -> str:
    return "".join(islice(filter(str.strip, file.lines()), 3)).strip()


def json_items(file: TextFile, splits: Sequence[str]) -> tuple[Items, str]:
    """The items of JSON Lines or of one JSON value, whatever the suffix says, and what to call an item."""
    start = opening(file)
    has_two_values = re.match(r"[^\n]*[]}]\s*\n\s*[\[{\"]", start)
    one_value = r"\[\s*[\[{]" if file.suffix in JSON_LINES else r"[\[{]"
    if has_two_values or not re.match(one_value, start):
        return lambda: json_lines(file), "line"
    text = "".join(file.lines())
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file.name} is not JSON: {error}.") from None
    try:
        items = as_items(value, splits)
    except UserError as error:
        raise UserError(f"Cannot read {file.name}: {error}") from None
    return lambda: enumerate(items, 1), "item"


def json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        place = f"{file.name}, line {number:,}"
        if len(line.removesuffix("\n")) > LONGEST_RECORD:
            raise UserError(f"{place} is past the limit of {LONGEST_RECORD:,} characters.")
        try:
            if line.strip():
                yield number, json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(f"{place}: not JSON Lines, one record to a line ({reason}).") from None
