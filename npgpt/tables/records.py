"""Tables made of items: DataFrames, Python lists and JSON. An item is a record, a tuple or one text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from npgpt.errors import UserError
from npgpt.tables.cells import is_name, is_prose, normal
from npgpt.tables.table import Table
from npgpt.terminal.console import warn
from npgpt.text.files import TextFile, suffix_of

Items = Callable[[], Iterable[tuple[int, Any]]]  # numbered, from the first at each call

WRAPPER_KEYS = {"data", "columns", "index", "schema", "version"}  # of pandas' `split` and `table` layouts
TRAIN_SPLITS, DEV_SPLITS = ("train", "training"), ("dev", "val", "valid", "validation")
SPLITS = (*TRAIN_SPLITS, *DEV_SPLITS, "test")
LONGEST_RECORD = 2**26  # characters, in JSON Lines
MOST_FIELDS = 2**14  # every row gets a cell for each


def as_items(data: Any, splits: Sequence[str] = ()) -> list[Any]:
    """The rows of a DataFrame, an Arrow table or a dictionary of columns, or the items of any iterable."""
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
    """A dictionary of splits, in any of pandas' layouts, or of each class's texts; or else one record."""
    if (key := part_to_read(data, splits)) is not None:
        if others := ", ".join(str(each) for each in data if each != key):
            warn(f"only the part {key!r} is read, and not {others:.200}. --sheet names another.")
        return as_items(data[key])
    if is_list(data.get("data")) and data.keys() <= WRAPPER_KEYS:
        names, rows = data.get("columns"), as_items(data["data"])
        return [dict(zip(as_items(names), as_items(row), strict=False)) for row in rows] if names else rows
    if all(isinstance(value, Mapping) for value in data.values()):
        if all(str(key).isdecimal() for key in data) or names_in(first_of(data)) > names_in(data):
            return list(data.values())
        index = dict.fromkeys(key for column in data.values() for key in column)
        return [{name: column.get(key) for name, column in data.items()} for key in index]
    if not all(map(is_list, data.values())):
        return [data]
    columns = {name: as_items(column) for name, column in data.items()}
    if len(set(map(len, columns.values()))) == 1:
        return [dict(zip(data, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if all(are_texts(texts) and not is_name(str(name), ()) for name, texts in columns.items()):
        warn("the lists differ in length, so each is taken as the texts of one class.")
        return [{"text": text, "label": name} for name, texts in columns.items() for text in texts]
    lengths = ", ".join(f"{name!r} has {len(each):,}" for name, each in columns.items())
    raise UserError(
        f"The columns differ in length: {lengths:.200}. If one has the rows, name it with --sheet."
    )


def part_to_read(data: Mapping[Any, Any], wanted: Sequence[str]) -> Any:
    """The key of the rows in `{"train": [...], "test": [...]}`, or in `{"version": 2, "rows": [{...}]}`."""
    parts = [key for key, value in data.items() if is_nested(value)]
    only_splits = all(normal(str(key)) in SPLITS for key in data)
    # A column of true and false may be called "valid".
    parts = [key for key in parts if only_splits or is_nested(first_of(data[key]))]
    if named := [key for key in parts if normal(str(key)) in map(normal, wanted)]:
        return named[0]
    if len(parts) > 1 and any(normal(str(key)) in SPLITS for key in parts):
        raise UserError(f"The data has the parts {', '.join(map(str, parts)):.200}. Name one with --sheet.")
    about = {key: value for key, value in data.items() if key not in parts}
    is_a_record = any(is_nested(value) or is_name(str(key), ()) for key, value in about.items())
    if len(parts) == 1 and about and not data.keys() <= WRAPPER_KEYS:
        row = first_of(data[parts[0]])
        if isinstance(row, Mapping) and (names_in(row) > max(1, names_in(about)) or not is_a_record):
            return parts[0]
    return None


def names_in(record: Mapping[Any, Any]) -> int:
    """How many of its keys are usual names of columns."""
    return sum(is_name(str(key), ()) for key in record)


def first_of(values: Any) -> Any:
    """Without using up an iterator."""
    if isinstance(values, Iterator):
        return None
    return next(iter(values.values() if isinstance(values, Mapping) else values), None)


def are_texts(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) for value in values) and is_prose(values)


def starts_as_json(file: TextFile) -> bool:
    """For a file whose name does not say so."""
    return bool(re.match(r'(\{|\[\s*\{|\[\s*\[)\s*"|\[\s*"[^"\n]*"\s*(,|\]\s*(\[|$))', opening(file)))


def opening(file: TextFile) -> str:
    return "".join(islice(filter(str.strip, file.lines()), 3)).strip()


def json_items(file: TextFile, splits: Sequence[str]) -> tuple[Items, str]:
    """The items of one JSON value or of JSON Lines, and their unit."""
    head, suffix = opening(file), suffix_of(file.path)
    has_two_values = re.match(r"[^\n]*[]}]\s*\n\s*[\[{]", head)
    may_be_one_value = re.match(r"[\[{]" if suffix not in (".jsonl", ".ndjson") else r"\[\s*[\[{]", head)
    if has_two_values or not may_be_one_value:
        return lambda: json_lines(file), "line"
    try:
        items = as_items(json.loads("".join(file.lines()), strict=False), splits)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return lambda: json_lines(file), "line"
        raise UserError(f"{file.path} is not JSON: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {file.path}: {error}") from None
    return lambda: enumerate(items, 1), "item"


def json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if len(line) - line.endswith("\n") > LONGEST_RECORD:
            raise UserError(
                f"{file.path}, line {number:,} is past the limit of {LONGEST_RECORD:,} characters."
            )
        try:
            if line.strip():
                yield number, json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(
                f"{file.path}, line {number}: not JSON Lines, one record to a line ({reason})."
            ) from None


def item_table(name: str, items: Items, unit: str) -> Table:
    """The keys of all the records name the columns. Tuples have numbered ones."""
    if (first := next(iter(items()), None)) is None:
        raise UserError(f"{name} is empty.")
    keys, clashing, last = dict[str, str](), set[str](), list[str]()
    for number, item in items() if isinstance(first[1], Mapping) else ():
        if isinstance(item, Mapping) and (own := [key for key, _ in flatten(item)]) != last:
            keys.update((key, normal(key)) for key in own if key not in keys)
            clashing.update(key for key, count in Counter(map(keys.get, own)).items() if key and count > 1)
            last = own
        if len(keys) > MOST_FIELDS:
            raise UserError(f"{name}, {unit} {number:,} takes it past the limit of {MOST_FIELDS:,} fields.")
    # `Text` in one record is `text` in the next, but `_id` beside `id` is another column.
    header: dict[str, str] = {}
    names = {key: key if loose in clashing else header.setdefault(loose, key) for key, loose in keys.items()}
    columns = list(dict.fromkeys(names.values()))

    def read() -> Iterator[tuple[int, list[Any]]]:
        for number, item in items():
            if columns and isinstance(item, Mapping):
                values = {names[key]: value for key, value in flatten(item)}
                yield number, [values.get(column) for column in columns]
            else:
                yield number, [value for _, value in flatten(item)]

    if columns:
        return Table(name, read, len(columns), "records", unit, columns)
    return Table(name, read, len(list(flatten(first[1]))), "tuples", unit)


def flatten(value: Any, name: str = "", index: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted names. A list's numbers go last, as in `choices.text.2`."""
    if not is_nested(value):
        yield name + index, value
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from flatten(each, f"{name}.{key}" if name else str(key), index)
    else:
        for number, each in enumerate(value, 1):
            yield from flatten(each, name, f"{index}.{number}")


def is_nested(value: Any) -> bool:
    return not isinstance(value, str | bytes) and isinstance(value, Iterable)


def is_list(value: Any) -> bool:
    return is_nested(value) and not isinstance(value, Mapping)
