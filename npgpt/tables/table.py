"""Rows and columns, whatever they were read from."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from npgpt.errors import UserError
from npgpt.tables.cells import as_text
from npgpt.tables.names import normal, stem_of
from npgpt.terminal.console import warn

SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 2**24  # the most from which a table's layout is guessed
ONE_LABEL = "For several, put npgpt.estimators.Classifier in scikit-learn's OneVsRestClassifier."

Item = TypeVar("Item")


class Record(NamedTuple):
    number: int  # of the line that it starts on, or of the item
    cells: list[str]  # as stripped texts
    values: Sequence[Any]  # as they came


@dataclass(frozen=True)
class Table:
    name: str  # for messages
    read: Callable[[], Iterable[tuple[int, Sequence[Any]]]]  # numbered rows, from the top at each call
    width: int
    kind: Literal["grid", "tuples", "records"] = "grid"  # a grid is delimited text, or a spreadsheet
    unit: str = "line"
    header: Sequence[str] = ()
    start: int = 0  # the number of the last row before the data

    def records(self, keep_empty: bool = False) -> Iterator[Record]:
        """The rows below the header, of any width. A grid's empty rows are skipped, unless `keep_empty`."""
        for number, values in self.read():
            if number <= self.start:
                continue
            cells = [(as_text(value) or "").strip() for value in values]
            if any(cells) or self.kind != "grid":
                yield Record(number, cells, values)
            elif keep_empty:
                blanks = [""] * self.width
                yield Record(number, blanks, [*values, *blanks][: self.width])

    def rows(self, keep_empty: bool = False, skip_ragged: bool = False) -> Iterator[Record]:
        """The data, as a stream. A row of another width is an error, unless `skip_ragged`."""
        width, header = self.width, list(self.header)
        ragged = repeated_headers = 0
        for record in self.records(keep_empty):
            if record.cells[:width] == header and width > 1 and self.kind != "records":
                repeated_headers += 1  # as where two files were joined
            elif len(record.cells) >= width and not any(record.cells[width:]):
                yield record
            elif skip_ragged:
                ragged += 1
            else:
                problem = f"most rows have {width} cells, and this {len(record.cells)}."
                if self.kind == "grid":
                    problem += " Check its separators and quotes, or give --separator or --quote."
                raise self.error(record.number, problem)
        if ragged:
            warn(f"skipped {ragged:,} in {self.name}: rows with the wrong number of cells.")
        if repeated_headers:
            warn(f"skipped {repeated_headers:,} in {self.name}: the header again.")

    def texts(self, record: Record, columns: Iterable[int]) -> list[str]:
        """Some cells of a row, with their white space. A value that has no text is an error."""
        texts = []
        for column in columns:
            text = as_text(record.values[column])
            if text is None:
                kind = type(record.values[column]).__name__
                raise self.error(record.number, f"column {self.title(column)!r} holds {kind}, not text.")
            texts.append(text)
        return texts

    @cached_property
    def sample(self) -> list[Record]:
        return first_rows(self.records(), lambda record: sum(map(len, record.cells)))

    @cached_property
    def sampled_columns(self) -> list[list[str]]:
        rows = [record.cells for record in self.sample if len(record.cells) >= self.width]
        if not rows:
            next(self.rows(), None)  # if the rows are ragged, this raises the better error
            raise UserError(f"{self.name} has no rows of data.")
        return [[cells[column] for cells in rows] for column in range(self.width)]

    @cached_property
    def filled_columns(self) -> list[list[str]]:
        """As `sampled_columns`, but a column that is empty there is sampled from where it is first filled."""
        columns = self.sampled_columns
        late = {column: list[str]() for column, cells in enumerate(columns) if not any(cells)}
        for record in self.records() if late else ():
            for column, cells in late.items():
                cell = record.cells[column] if column < len(record.cells) else ""
                if cell and not cells:
                    cells += [""] * 20  # from the rows above, so that one remark makes no column of prose
                if 0 < len(cells) < SAMPLE_ROWS:
                    cells.append(cell)
        return [late.get(column) or cells for column, cells in enumerate(columns)]

    def title(self, column: int) -> str:
        """Its name, or its number if it has no name of its own. `find` takes either."""
        name = self.header[column] if column < len(self.header) else ""
        return name if name and self.header.count(name) == 1 else str(column + 1)

    def titles(self, columns: Sequence[int]) -> list[str]:
        """The titles of several columns, or the name of the list whose items they are."""
        stem = stem_of(self.title(columns[0])) if columns else ""
        return [stem] if stem and self.find(stem) == list(columns) else list(map(self.title, columns))

    def other_columns(self, columns: Sequence[int]) -> list[int]:
        return [column for column in range(self.width) if column not in columns]

    def named(self, pattern: re.Pattern[str], columns: Iterable[int]) -> list[int]:
        """Those of the columns whose names match."""
        return [column for column in columns if pattern.fullmatch(normal(self.title(column)))]

    def has(self, name: str) -> bool:
        """Whether a column or a list has this name."""
        return any(normal(name) in (each, stem_of(each)) for each in map(normal, self.header))

    def find(self, *names: str) -> list[int]:
        """Columns by name, or by number from 1. The name of a list stands for all its items."""
        header = list(map(normal, self.header))
        found = []
        for name in names:
            alike = [column for column, each in enumerate(header) if each == normal(name)]
            same = [column for column in alike if self.header[column] == name] or alike
            items = [column for column, each in enumerate(header) if each.rpartition(".")[0] == normal(name)]
            if len(same) > 1:
                raise UserError(f"{self.name} has {len(same)} columns named {name!r}. Give one's number.")
            if same or items:
                found += same or items
            elif name.isdecimal() and 1 <= int(name) <= self.width:
                found.append(int(name) - 1)
            else:
                raise self.error(self.start or 1, f"there is no column {name!r}. {self.listing()}")
        return found

    def spread(self, name: str) -> "Table":
        """The same table with a row for each item of the list `name`, beside its record's other values."""
        items = self.find(name)
        others = self.other_columns(items)

        def read() -> Iterator[tuple[int, list[Any]]]:
            for record in self.rows():
                filled = [column for column in items if record.cells[column]]
                for item in filled or items[:1]:
                    yield record.number, [record.values[column] for column in (item, *others)]

        header = [name, *(self.header[column] for column in others)]
        return replace(self, read=read, width=len(header), header=header)

    def listing(self) -> str:
        """A sentence that names the columns, for an error."""
        if not self.header:
            return f"It has no header, so its columns are numbered 1 to {self.width}."
        shown: dict[str, str] = {}
        for number, name in enumerate(self.header, 1):
            if (stem := stem_of(name)) and self.kind == "records":
                shown.setdefault(stem, f"the list {stem!r:.60}")
            else:
                shown[str(number)] = f"{number} {name!r:.60}"
        return f"Its columns are {', '.join(shown.values()):.2000}."

    def count_of(self, numbers: Sequence[int]) -> str:
        """How many rows a warning is about, and where the first is."""
        return f"{len(numbers):,} in {self.name}, from {self.unit} {numbers[0]}"

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {number}: {problem}")


def quoted(names: Iterable[str]) -> str:
    return f"{', '.join(map(repr, names)):.300}"


def first_rows(rows: Iterable[Item], size: Callable[[Item], int]) -> list[Item]:
    """A sample that is small even if each row is a book."""
    sample, total = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        total += size(row)
        if total > SAMPLE_CHARACTERS:
            break
    return sample
