"""Lines of text to rows of cells, with quotes read the way that the file's writer meant them.

A spreadsheet quotes a cell that holds a separator, a quote or a line break. GLUE's files, and many
that scripts write, quote nothing, so a text may begin with a quote that never closes.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

SEPARATORS = "\t,;|"
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

Record = tuple[int, list[str]]  # the line that a row starts on, and its cells


def find_separator(lines: list[str], preferred: str = "") -> tuple[str, int, float]:
    """The separator that gives the most rows one length, that length, and the share of rows that have it."""
    found = [(preferred or "\t", 1, 0.0)]
    for separator in dict.fromkeys(preferred + SEPARATORS):
        readings = [split_with_quotes(lines, separator), *[split_plainly(lines, "\t")] * (separator == "\t")]
        for lengths in (Counter(len(cells) for _, cells in reading) for reading in readings):
            if lengths and (length := max(lengths, key=lambda each: (lengths[each], each > 1))) > 1:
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


def split_plainly(lines: Iterable[str], separator: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, line.removesuffix("\n").split(separator)


def split_with_quotes(lines: Iterable[str], separator: str, columns: int | None = None) -> Iterator[Record]:
    """Read each row as CSV. A line on which that fails, or spoils the row's length, is split plainly."""
    numbered = enumerate(lines, 1)
    returned: deque[tuple[int, str]] = deque()  # lines that an unclosed quote ran on into
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := returned.popleft() if returned else next(numbered, None):
            taken.append(entry)
            yield entry[1]

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=True), None)
        except csv.Error:
            cells = None
        if not taken:
            return
        number, line = taken[0]
        plain = line.removesuffix("\n").split(separator)
        if cells is None or len(cells) != columns == len(plain):
            cells = plain
            returned.extendleft(reversed(taken[1:]))
        if line.strip():
            yield number, cells
