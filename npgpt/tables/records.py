"""Tables made of items: DataFrames, Python lists and JSON. An item is a record, a tuple or one text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from npgpt.errors import UserError
from npgpt.tables.cells import normal
from npgpt.tables.table import Table, first_rows
from npgpt.terminal.console import say
from npgpt.text.files import TextFile

Items = Callable[[], Iterable[tuple[int, Any]]]  # numbered, from the first at each call

WRAPPER_KEYS = {"data", "columns", "index", "schema", "version"}  # of pandas' `split` and `table` layouts


def as_items(data: Any) -> list[Any]:
    """The rows of a DataFrame, an Arrow table or a dictionary of columns, or the items of any iterable."""
    if isinstance(data, Mapping):
        return mapping_items(data)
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


def mapping_items(data: Mapping[Any, Any]) -> list[Any]:
    """A dictionary in any of pandas' layouts, or else one record."""
    if is_list(data.get("data")) and data.keys() <= WRAPPER_KEYS:
        names, rows = data.get("columns"), as_items(data["data"])
        return [dict(zip(as_items(names), as_items(row), strict=False)) for row in rows] if names else rows
    if all(isinstance(value, Mapping) for value in data.values()):
        if all(str(key).isdecimal() for key in data):
            return list(data.values())
        index = dict.fromkeys(key for column in data.values() for key in column)
        return [{name: column.get(key) for name, column in data.items()} for key in index]
    if not all(map(is_list, data.values())):
        return [data]
    columns = [as_items(column) for column in data.values()]
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(f"{name!r} has {len(each):,}" for name, each in zip(data, columns, strict=True))
        raise UserError(f"The columns differ in length: {lengths:.200}.")
    return [dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True)]


def json_items(file: TextFile, is_json: bool) -> tuple[Items, str]:
    """The items of one JSON value or of JSON Lines, and their unit. `is_json` goes by the file's name."""
    head = "".join(islice(filter(str.strip, file.lines()), 2)).strip()
    has_two_values = re.match(r"[^\n]*[]}]\s*\n\s*[\[{]", head)
    if has_two_values or not re.match(r"[\[{]" if is_json else r"\[\s*[\[{]", head):
        return lambda: json_lines(file), "line"
    try:
        items = as_items(json.loads("".join(file.lines()), strict=False))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return lambda: json_lines(file), "line"
        raise UserError(f"{file.path} is not JSON: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {file.path}: {error}") from None
    return lambda: enumerate(items, 1), "item"


def json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        try:
            if line.strip():
                yield number, json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(
                f"{file.path}, line {number}: not JSON Lines, one record to a line ({reason})."
            ) from None


def item_table(name: str, items: Items, unit: str) -> Table:
    """The keys of records name their columns. Tuples have numbered ones."""
    sample = first_rows((item for _, item in items()), lambda item: len(str(item)))
    if not sample:
        raise UserError(f"{name} is empty.")
    records = [item for item in sample if isinstance(item, Mapping) and isinstance(sample[0], Mapping)]
    keys, loose = [[key for key, _ in flatten(item)] for item in records], lru_cache(2**12)(normal)
    clashing = {key for each in keys for key, count in Counter(map(loose, each)).items() if count > 1}
    header, warned = dict[str, str](), False

    def key_of(key: str) -> str:
        """`Text` in one record is `text` in the next, but `_id` beside `id` is another column."""
        return key if loose(key) in clashing else loose(key)

    for key in chain.from_iterable(keys):
        header.setdefault(key_of(key), key)

    def read() -> Iterator[tuple[int, list[Any]]]:
        nonlocal warned
        for number, item in items():
            if not (header and isinstance(item, Mapping)):
                yield number, [value for _, value in flatten(item)]
                continue
            values = {key_of(key): value for key, value in flatten(item)}
            if not warned and (late := values.keys() - header.keys()):
                warned = True
                say(f"Warning: {name}, {unit} {number}: {min(late)!r} is left out: the first rows lack it.")
            yield number, [values.get(key) for key in header]

    if header:
        return Table(name, read, len(header), "records", unit, list(header.values()))
    return Table(name, read, len(list(flatten(sample[0]))), "tuples", unit)


def flatten(value: Any, name: str = "", index: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted names. A list's numbers go last, as in `choices.text.2`."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from flatten(each, f"{name}.{key}" if name else str(key), index)
    elif is_list(value):
        for number, each in enumerate(value, 1):
            yield from flatten(each, name, f"{index}.{number}")
    else:
        yield name + index, value


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
