"""Rows and columns, whatever they were read from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from npgpt.errors import UserError
from npgpt.tables.cells import as_text, normal, stem_of
from npgpt.terminal.console import warn

SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 2**24  # from which a table's layout is judged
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
        for number, values in self.read():
            cells = [(as_text(value) or "").strip() for value in values]
            if number > self.start and (any(cells) or self.kind != "grid"):
                yield Record(number, cells, values)
            elif number > self.start and keep_empty:
                yield Record(number, [""] * self.width, [*values, *[""] * self.width][: self.width])

    def rows(self, keep_empty: bool = False, skip_ragged: bool = False) -> Iterator[Record]:
        """The data, as a stream. A row of another width is an error, unless `skip_ragged`."""
        width, header, ragged, repeats = self.width, list(self.header), 0, 0
        for record in self.records(keep_empty):
            if record.cells[:width] == header and width > 1 and self.kind != "records":
                repeats += 1  # as where two files were joined
            elif len(record.cells) >= width and not any(record.cells[width:]):
                yield record
            elif skip_ragged:
                ragged += 1
            else:
                advice = " Check its separators and quotes, or give --separator or --quote."
                problem = f"most rows have {width} cells, and this {len(record.cells)}."
                raise self.error(record.number, problem + advice * (self.kind == "grid"))
        for count, reason in ((ragged, "rows with the wrong number of cells"), (repeats, "the header again")):
            if count:
                warn(f"skipped {count:,} in {self.name}: {reason}.")

    def texts(self, record: Record, columns: Iterable[int]) -> list[str]:
        """Some cells of a row, with their white space."""
        texts = []
        for column in columns:
            if (text := as_text(value := record.values[column])) is None:
                kind = type(value).__name__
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
            next(self.rows(), None)  # names a ragged row, if that is why
            raise UserError(f"{self.name} has no rows of data.")
        return [[cells[column] for cells in rows] for column in range(self.width)]

    def title(self, column: int) -> str:
        """What `find` would take for this column."""
        name = self.header[column] if column < len(self.header) else ""
        return name if name and self.header.count(name) == 1 else str(column + 1)

    def titles(self, columns: list[int]) -> list[str]:
        """The same for several. A whole list goes by its name."""
        stem = stem_of(self.title(columns[0])) if columns else ""
        return [stem] if stem and self.find(stem) == columns else list(map(self.title, columns))

    def has(self, name: str) -> bool:
        """Whether a column or a list has this name."""
        return any(normal(name) in (each, stem_of(each)) for each in map(normal, self.header))

    def find(self, *names: str) -> list[int]:
        """Columns by name, or by number from 1. The name of a list stands for all its items."""
        header, found = [normal(name) for name in self.header], []
        for name in names:
            same = [column for column, each in enumerate(header) if each == normal(name)]
            same = [column for column in same if self.header[column] == name] or same
            items = [column for column, each in enumerate(header) if each.rpartition(".")[0] == normal(name)]
            numbered = [int(name) - 1] if name.isdecimal() and 1 <= int(name) <= self.width else []
            if len(same) > 1:
                raise UserError(
                    f"{self.name} has {len(same)} columns named {name!r}. Give the number of one."
                )
            if not (columns := same or items or numbered):
                raise self.error(self.start or 1, f"there is no column {name!r}. {self.listing()}")
            found += columns
        return found

    def spread(self, name: str) -> "Table":
        """With a row for each item of a list, beside its record's other values."""
        items = self.find(name)
        others = [column for column in range(self.width) if column not in items]

        def read() -> Iterator[tuple[int, list[Any]]]:
            for record in self.rows():
                for item in [column for column in items if record.cells[column]] or items[:1]:
                    yield record.number, [record.values[column] for column in (item, *others)]

        header = [name, *(self.header[column] for column in others)]
        return replace(self, read=read, width=len(header), header=header)

    def listing(self) -> str:
        if not self.header:
            return f"It has no header, so its columns are numbered 1 to {self.width}."
        shown: dict[str, str] = {}
        for number, name in enumerate(self.header, 1):
            if (stem := stem_of(name)) and self.kind == "records":
                shown.setdefault(stem, f"the list {stem!r:.60}")
            else:
                shown[str(number)] = f"{number} {name!r:.60}"
        return f"Its columns are {', '.join(shown.values()):.2000}."

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {number}: {problem}")


def first_rows(rows: Iterable[Item], size: Callable[[Item], int]) -> list[Item]:
    """A sample that is small even if each row is a book."""
    sample, total = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        if (total := total + size(row)) > SAMPLE_CHARACTERS:
            break
    return sample
