"""Lines of text to rows of cells, with quotes read the way that the file's writer meant them.

A spreadsheet quotes a cell that holds a separator, a quote or a line break. GLUE's files, and many
that scripts write, quote nothing, so a text may begin with a quote that never closes.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer in prose and in numbers comes first
LONGEST_CELL = 2**24  # characters between quotes; past that, the first is taken never to close
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

Record = tuple[int, list[str]]  # the line that a row starts on, and its cells


def find_separator(lines: list[str]) -> tuple[str, int, float]:
    """The separator that gives the most rows one length, that length, and the share of rows that have it."""
    readings = [("\t", split_plainly(lines, "\t"))]
    readings += [(separator, split_with_quotes(lines, separator)) for separator in SEPARATORS]
    found = [("\t", 1, 0.0)]
    for separator, records in readings:
        lengths = Counter(len(cells) for _, cells in records)
        length = max(lengths, key=lambda each: (lengths[each], each > 1))
        if length > 1:
            found.append((separator, length, lengths[length] / lengths.total()))
    return max(found, key=lambda candidate: candidate[2])


def quotes_are_text(lines: Iterable[str], columns: int) -> bool:
    """Whether a tab-separated file has more stray quotes than quoted cells over line ends could explain."""
    stray = ragged = 0
    for _, cells in split_plainly(lines, "\t"):
        if len(cells) != columns:
            ragged += any('"' in cell for cell in cells)
        else:
            stray += any('"' in cell and not QUOTED_CELL.fullmatch(cell) for cell in cells)
    return stray > ragged


def whole_lines(lines: Iterable[str]) -> Iterator[Record]:
    return ((number, [line]) for number, line in enumerate(lines, 1) if line.strip())


def split_plainly(lines: Iterable[str], separator: str) -> Iterator[Record]:
    return ((number, line.removesuffix("\n").split(separator)) for number, (line,) in whole_lines(lines))


def split_with_quotes(lines: Iterable[str], separator: str, columns: int | None = None) -> Iterator[Record]:
    """Read each row as CSV. Where that goes wrong, the row is one line, and its quotes may be plain text."""
    numbered = enumerate(lines, 1)
    returned: deque[tuple[int, str]] = deque()  # lines that an unclosed quote ran on into
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := returned.popleft() if returned else next(numbered, None):
            taken.append(entry)
            yield entry[1]

    def is_a_row(line: str) -> bool:  # in prose, a space follows a comma
        return line.count(separator) + 1 == columns and f"{separator} " not in line

    while True:
        taken.clear()
        cells = parse(feed(), separator)
        if not taken:
            return
        number, line = taken[0]
        swallowed_rows = len(taken) > 1 and all(is_a_row(each) for _, each in taken)
        if cells is None or swallowed_rows or columns not in (None, len(cells)):
            trimmed = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)  # a space after a closing quote
            readings = [parse([trimmed], separator), line.removesuffix("\n").split(separator)]
            fitting = [reading for reading in readings if reading and len(reading) == columns]
            if fitting or cells is None:
                cells = (fitting or readings[1:])[0]
                returned.extendleft(reversed(taken[1:]))
        if line.strip() and cells:
            yield number, cells


def parse(lines: Iterable[str], separator: str) -> list[str] | None:
    """The first row, if it is well-formed CSV."""
    usual = csv.field_size_limit(LONGEST_CELL)  # it belongs to the whole process
    try:
        return next(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True), None)
    except csv.Error:
        return None
    finally:
        csv.field_size_limit(usual)
