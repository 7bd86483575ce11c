"""CSV and its kin, with quotes read the way that the file's writer meant them.

A spreadsheet quotes a cell that holds a separator, a quote or a line break. GLUE's files, and many
that scripts write, quote nothing, so a text may begin with a quote that never closes. A CSV parser
alone would swallow the rows after it.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import NamedTuple

SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer in prose and in numbers comes first
NO_SEPARATOR = "\x1f"  # in no text, so CSV with it has one column
SNIFFED = 2**16  # characters
LONGEST_CELL = 2**24  # characters between quotes; past that, the first is taken never to close
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'  # empty if quotes are plain text


def guess_dialect(lines: list[str], separators: str) -> Dialect:
    """A separator that every line has equally often, or else CleverCSV's choice."""
    for separator in separators:
        if separator in lines[0] and len({line.count(separator) for line in lines}) == 1:
            return Dialect(separator)
    from clevercsv import Detector

    found = Detector().detect("".join(lines)[:SNIFFED], separators)
    # It cannot always decide. Single quotes count only if the rows need them, since texts have apostrophes.
    quotes = ['"', "'"] if found and found.quotechar == "'" else ['"']
    dialects = [Dialect(*pair) for pair in product((found and found.delimiter) or separators, quotes)]
    return max(dialects, key=lambda dialect: shape(lines, dialect)[1])


def shape(lines: list[str], dialect: Dialect) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of the rows that have it (0 for one cell)."""
    lengths = Counter(len(cells) for _, cells in split(lines, dialect))
    width = max(lengths, key=lambda each: (lengths[each], each > 1))
    return width, lengths[width] / lengths.total() if width > 1 else 0


def quotes_are_text(lines: Iterable[str], width: int) -> bool:
    """Whether a tab-separated file has more stray quotes than quoted cells over line ends could explain."""
    stray = ragged = 0
    for _, cells in split((line for line in lines if '"' in line), Dialect("\t", "")):
        if len(cells) != width:
            ragged += 1
        else:
            stray += any('"' in cell and not QUOTED_CELL.fullmatch(cell) for cell in cells)
    return stray > ragged


def split(
    lines: Iterable[str], dialect: Dialect, width: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Read each row as CSV. Where that goes wrong, the row is one line, and its quotes may be plain text."""
    (separator, quote), numbered = dialect, enumerate(lines, 1)
    returned: deque[tuple[int, str]] = deque()  # lines that an unclosed quote ran on into
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := returned.popleft() if returned else next(numbered, None):
            taken.append(entry)
            yield entry[1]

    def is_a_row(line: str) -> bool:  # in prose, a space follows a comma
        return line.count(separator) + 1 == width and f"{separator} " not in line

    for line in feed():
        cells = line.removesuffix("\n").split(separator, 1 if separator == " " else -1)
        if quote and quote in line:
            spaced = any(cell.startswith(" ") and cell.lstrip(" ").startswith(quote) for cell in cells)
            parsed = parse(chain([line], feed()), dialect, spaced)
            swallowed_rows = len(taken) > 1 and all(is_a_row(each) for _, each in taken)
            if parsed is None or swallowed_rows or width not in (None, len(parsed)):
                trimmed = re.sub(rf"{re.escape(quote)} +(?={re.escape(separator)}|$)", lambda _: quote, line)
                fitting = [
                    each for each in (parse([trimmed], dialect, spaced), cells) if len(each or ()) == width
                ]
                if fitting or parsed is None:
                    parsed = fitting[0] if fitting else cells
                    returned.extendleft(reversed(taken[1:]))
            cells = parsed or cells
        if line.strip() or len(cells) > 1 or width == 1:
            yield taken[0][0], cells
        taken.clear()


def parse(lines: Iterable[str], dialect: Dialect, spaced: bool) -> list[str] | None:
    """The first row, if it is well-formed CSV. `spaced` allows spaces before an opening quote."""
    usual = csv.field_size_limit(LONGEST_CELL)  # it belongs to the whole process
    try:
        separator, quote = dialect
        return next(
            csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=spaced, strict=True)
        )
    except csv.Error:
        return None
    finally:
        csv.field_size_limit(usual)
