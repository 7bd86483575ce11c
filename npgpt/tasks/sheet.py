"""Rows of cells from CSV, TSV, JSON Lines or a Python list, behind one interface. Files are streamed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.tasks.delimited import Record, find_separator, quotes_are_text, split_plainly, split_with_quotes
from npgpt.text.files import TextFile

SAMPLE = 1000  # rows from which a file's layout is judged
ONE_COLUMN = 0.8  # unless this share of the rows splits evenly, a file that may have one column has one
SEPARATOR_OF = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True)
class Sheet:
    name: str  # for messages
    width: int
    read: Callable[[], Iterator[Record]]  # starts again at each call
    keys: Sequence[str] | None = None  # the columns' names, where the format has them
    unit: str = "line"

    def records(self) -> Iterator[Record]:
        """The rows that are not empty, with their cells stripped."""
        for number, cells in self.read():
            if any(cells := [cell.strip() for cell in cells]):
                yield number, cells

    def sample(self) -> list[Record]:
        return list(islice(self.records(), SAMPLE))

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {number}: {problem}")


def normal(name: str) -> str:
    """Column names match whatever their case, spaces and underscores."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def open_sheet(path: Path, encoding: str | None, is_one_column: Callable[[str], bool] | None = None) -> Sheet:
    """Given `is_one_column`, the file may hold bare texts; that function recognises their header."""
    file, suffix = TextFile(path, encoding), Path(path.name.lower().removesuffix(".gz")).suffix
    head = list(islice((line for line in file.lines() if line.strip()), SAMPLE))
    if not head:
        raise UserError(f"{path} is empty.")
    if suffix in (".jsonl", ".ndjson", ".json") or head[0].lstrip().startswith('{"'):
        is_array = re.match(r"\s*\[\s*(\{|\[)", "".join(head[:2]))  # rather than a line that is a list
        return (
            list_sheet(str(path), json_array(file))
            if is_array
            else object_sheet(str(path), lambda: json_lines(file))
        )

    separator, width, evenness = find_separator(head, SEPARATOR_OF.get(suffix, ""))
    bare_texts = suffix not in SEPARATOR_OF and separator != "\t"
    if width == 1 or (is_one_column and (bare_texts or evenness < ONE_COLUMN or is_one_column(head[0]))):
        separator, width = "\0", 1
    plain = quotes_are_text(file.lines(), width) if separator == "\t" else width == 1 and suffix != ".csv"
    if plain:
        return Sheet(str(path), width, lambda: split_plainly(file.lines(), separator))
    quoting_separator = separator.replace("\0", "\x1f")  # csv refuses a zero
    return Sheet(str(path), width, lambda: split_with_quotes(file.lines(), quoting_separator, width))


def json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        try:
            if line.strip():
                yield number, json.loads(line, strict=False)
        except ValueError as error:
            raise UserError(f"{file.path}, line {number}: not JSON ({str(error).split(':')[0]}).") from None


def json_array(file: TextFile) -> list[Any]:
    try:
        return json.loads("".join(file.lines()), strict=False)
    except ValueError as error:
        raise UserError(f"{file.path} is not JSON: {error}.") from None


def list_sheet(name: str, items: Sequence[Any]) -> Sheet:
    return object_sheet(name, lambda: enumerate(items, 1), unit="item")


def object_sheet(name: str, items: Callable[[], Iterable[tuple[int, Any]]], unit: str = "line") -> Sheet:
    """From dictionaries, whose keys name the columns, or from tuples. An inner list is several columns."""
    sample = [item for _, item in islice(items(), SAMPLE)]
    if not sample:
        raise UserError(f"{name} is empty.")
    if not isinstance(sample[0], Mapping):
        return Sheet(
            name, len(cells_of(sample[0])), lambda: ((n, cells_of(item)) for n, item in items()), (), unit
        )

    keys = list({normal(key): key for item in reversed(sample) for key in named_cells(item)}.values())

    def read() -> Iterator[Record]:
        for number, item in items():
            cells = {normal(key): cell for key, cell in named_cells(item).items()}
            yield number, [cells.get(normal(key), "") for key in keys] if cells else cells_of(item)[:1]

    return Sheet(name, len(keys), read, keys, unit)


def cells_of(value: Any) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [cell for each in value for cell in cells_of(each)]
    return ["" if value is None or value != value else str(value)]  # NaN is how pandas leaves a gap


def named_cells(item: Any) -> dict[str, str]:
    named: dict[str, str] = {}
    for key, value in item.items() if isinstance(item, Mapping) else ():
        cells = cells_of(value)
        names = (
            [f"{key}.{n}" for n in range(1, len(cells) + 1)]
            if isinstance(value, list | tuple)
            else [str(key)]
        )
        named |= dict(zip(names, cells, strict=False))
    return named
