"""Rows of cells from CSV, TSV, JSON Lines or a Python list, behind one interface. Files are streamed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.tasks import delimited
from npgpt.tasks.cells import normal
from npgpt.tasks.delimited import Record
from npgpt.text.files import TextFile

SAMPLE = 1000  # rows from which a file's layout is judged
EVEN = 0.8  # the share of its lines that must split alike, for a file without a header to be a table
UNIT_SEPARATOR = "\x1f"  # in no text, so CSV with it has one column


@dataclass(frozen=True)
class Sheet:
    name: str  # for messages
    width: int
    read: Callable[[], Iterator[Record]]  # starts again at each call
    keys: Sequence[str] = ()  # the columns' names, where the format has them
    is_delimited: bool = True  # rather than made of items
    unit: str = "line"

    def records(self) -> Iterator[Record]:
        """The rows with their cells stripped, less those that are nothing but separators."""
        for number, cells in self.read():
            cells = [cell.strip() for cell in cells]
            if any(cells) or self.width == 1 or not self.is_delimited:
                yield number, cells

    def sample(self) -> list[Record]:
        return list(islice(self.records(), SAMPLE))

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {number}: {problem}")


def open_sheet(path: Path, encoding: str | None, is_name: Callable[[str], bool] | None = None) -> Sheet:
    """Given `is_name`, which recognises a column's name, the file may also be one column of bare texts."""
    file, suffix = TextFile(path, encoding), Path(path.name.lower().removesuffix(".gz")).suffix
    head = list(islice((line for line in file.lines() if line.strip()), SAMPLE))
    if not head:
        raise UserError(f"{path} is empty.")
    if suffix in (".jsonl", ".ndjson", ".json") or head[0].lstrip().startswith('{"'):
        return json_sheet(file, head)

    separator, width, evenness = delimited.find_separator(head)
    if width == 1 or (is_name and is_bare_texts(head, suffix, separator, evenness, is_name)):
        if suffix == ".csv":
            return Sheet(str(path), 1, lambda: delimited.split_with_quotes(file.lines(), UNIT_SEPARATOR, 1))
        return Sheet(str(path), 1, lambda: delimited.whole_lines(file.lines()))
    if separator == "\t" and delimited.quotes_are_text(file.lines(), width):
        sheet = Sheet(str(path), width, lambda: delimited.split_plainly(file.lines(), separator))
    else:
        sheet = Sheet(str(path), width, lambda: delimited.split_with_quotes(file.lines(), separator, width))
    # Separators at the ends of the lines make no columns.
    used = max(
        (column + 1 for _, cells in sheet.sample() for column, cell in enumerate(cells) if cell), default=1
    )
    return replace(sheet, width=min(width, used))


def is_bare_texts(
    head: list[str], suffix: str, separator: str, evenness: float, is_name: Callable[[str], bool]
) -> bool:
    """Whether what looks like separators is only the punctuation of texts."""
    if is_name(head[0]):
        return True
    if separator in head[0] and any(map(is_name, head[0].split(separator))):
        return False
    if evenness < EVEN:
        return True
    as_in_prose = sum(line.count(f"{separator} ") >= line.count(separator) for line in head) > len(head) / 2
    return separator != "\t" and (suffix != ".csv" or as_in_prose)


def json_sheet(file: TextFile, head: list[str]) -> Sheet:
    def values() -> Iterator[tuple[int, Any]]:
        for number, (line,) in delimited.whole_lines(file.lines()):
            try:
                yield number, json.loads(line, strict=False)
            except ValueError as error:
                reason = str(error).split(":")[0]
                raise UserError(
                    f"{file.path}, line {number}: not JSON Lines, one example to a line ({reason})."
                ) from None

    if not re.match(r"\s*\[\s*[{\[]", "".join(head[:2])):
        return item_sheet(str(file.path), values, "line")
    try:
        return list_sheet(str(file.path), json.loads("".join(file.lines()), strict=False))
    except json.JSONDecodeError as error:
        raise UserError(f"{file.path} is not JSON: {error}.") from None


def list_sheet(name: str, items: Sequence[Any]) -> Sheet:
    return item_sheet(name, lambda: enumerate(items, 1), "item")


def item_sheet(name: str, items: Callable[[], Iterable[tuple[int, Any]]], unit: str) -> Sheet:
    """From dictionaries, whose keys name the columns, or from tuples. An inner list is several columns."""
    sample = [item for _, item in islice(items(), SAMPLE)]
    if not sample:
        raise UserError(f"{name} is empty.")
    spellings: dict[str, str] = {}
    for item in sample if isinstance(sample[0], Mapping) else ():
        for key in named_cells(item):
            spellings.setdefault(normal(key), key)

    def read() -> Iterator[Record]:
        for number, item in items():
            if spellings and isinstance(item, Mapping):
                cells = {normal(key): cell for key, cell in named_cells(item).items()}
                yield number, [cells.get(key, "") for key in spellings]
            else:
                yield number, cells_of(item)

    return Sheet(name, len(spellings or cells_of(sample[0])), read, list(spellings.values()), False, unit)


def cells_of(value: Any) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [cell for each in value for cell in cells_of(each)]
    return ["" if value is None or value != value else str(value)]  # NaN is how pandas leaves a gap


def named_cells(item: Any) -> dict[str, str]:
    named: dict[str, str] = {}
    for key, value in item.items() if isinstance(item, Mapping) else ():
        if isinstance(value, list | tuple):
            named |= {f"{key}.{number}": cell for number, cell in enumerate(cells_of(value), 1)}
        else:
            named[str(key)] = cells_of(value)[0]
    return named
