"""CSV and its kin. A file that is valid CSV is read as CSV; only what is not gets any leniency.

GLUE's files, and many that scripts write, quote nothing, so a text may begin with a quote that never
closes. A CSV parser alone would swallow the rows after it.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import NamedTuple

from npgpt.errors import UserError
from npgpt.tables.cells import count_names
from npgpt.tables.table import first_rows
from npgpt.terminal.console import warn
from npgpt.text.files import TextFile, suffix_of

SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer in prose and in numbers comes first
OWN_SEPARATORS = {".csv": ",", ".tsv": "\t"}
NO_SEPARATOR = "\x1f"  # in no text, so CSV with it has one column
SNIFFED = 2**16  # characters
LONGEST_CELL = 2**24  # characters between quotes
SURELY_ROWS = 3  # so many lines of one cell do not look like examples by chance


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'  # empty if quotes are plain text


class Split(NamedTuple):
    """One row of a file."""

    number: int  # of its first line
    cells: list[str]
    text: str  # as the file has it
    is_valid: bool  # as RFC 4180 has it: quotes stand around a whole cell, and are doubled inside it


def guess_dialect(file: TextFile, separators: str, quote: str = '"') -> Dialect:
    """A separator that splits the first rows alike, or else CleverCSV's choice."""
    samples = {separator: sample(file, Dialect(separator, quote)) for separator in separators}
    fitting = [each for each, rows in samples.items() if is_valid(rows) and len(rows[0].cells) > 1]
    if fitting:
        names = {each: count_names(samples[each][0].cells, ()) for each in fitting}
        return Dialect(min(fitting, key=lambda each: (-names[each], is_punctuation(each, samples[each]))))
    if "," in samples and is_valid(samples[","]) and any(row.text.startswith('"') for row in samples[","]):
        return Dialect(",")  # one column, as `csv` writes it
    lines = first_rows(filter(str.strip, file.lines()), len)
    for separator in separators:
        if separator in lines[0] and len({line.count(separator) for line in lines}) == 1:
            return Dialect(separator)
    from clevercsv import Detector

    found = Detector().detect("".join(lines)[:SNIFFED], separators)
    # It cannot always decide. Single quotes count only if the rows need them, since texts have apostrophes.
    quotes = [quote, "'"] if found and found.quotechar == "'" else [quote]
    dialects = [Dialect(*pair) for pair in product((found and found.delimiter) or separators, quotes)]
    return max(dialects, key=lambda dialect: shape(sample(file, dialect))[1])


def sample(file: TextFile, dialect: Dialect) -> list[Split]:
    return first_rows(split(file, dialect), lambda row: len(row.text))


def is_valid(rows: list[Split]) -> bool:
    return all(row.is_valid and len(row.cells) == len(rows[0].cells) for row in rows)


def is_punctuation(separator: str, rows: list[Split]) -> bool:
    """In prose, a space follows each comma or semicolon."""
    spaced = sum(row.text.count(f"{separator} ") == row.text.count(separator) for row in rows)
    return separator != "\t" and spaced > len(rows) / 2


def shape(rows: list[Split]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of the rows that have it (0 for one cell)."""
    lengths = Counter(len(row.cells) for row in rows)
    width = max(lengths, key=lambda each: (lengths[each], each > 1))
    return width, lengths[width] / lengths.total() if width > 1 else 0


def check_quotes(file: TextFile, dialect: Dialect, rows: list[Split], width: int) -> Dialect:
    """Two stray quotes can happen to be valid CSV, and make one cell of all the rows between them.

    With tabs, as in GLUE, quotes are plain text if more rows have a stray one than need them.
    """
    counts = Counter(cell for row in rows for cell in enumerate(map(str.strip, row.cells)) if cell[1])
    labels = {cell for cell, count in counts.items() if count > 1}  # each with its column
    separator, stray, needed, swallowing, doubtful = dialect.separator, 0, 0, 0, 0
    for row in split(file, dialect, width):
        if dialect.quote not in row.text:
            continue
        lines = [line.split(separator) for line in row.text.split("\n") if line.strip()]
        whole = [cells for cells in lines if len(cells) == width]
        labelled = sum(not labels.isdisjoint(enumerate(map(str.strip, cells))) for cells in whole)
        has_rows = labelled >= max(SURELY_ROWS, len(lines) / 2)
        stray += has_rows or not row.is_valid
        needed += row.is_valid and whole != lines and not has_rows
        if has_rows:
            swallowing = swallowing or row.number
        elif len(whole) >= max(2, len(lines) / 2) and (separator == "\t" or len(whole) > 2 or labelled > 1):
            doubtful = doubtful or row.number
    if separator == "\t" and stray > needed:
        if swallowing:
            warn(
                f"{runs_over_rows(file, swallowing)} "
                "Quotes are taken as plain text; if they are not, give --quote '\"'."
            )
        return Dialect(separator, "")
    if swallowing:
        raise UserError(
            f"{runs_over_rows(file, swallowing)} If they are, give --quote none; if not, --quote '\"'."
        )
    if doubtful:
        warn(f"{runs_over_rows(file, doubtful)} If they are, give --quote none.")
    return dialect


def one_column(file: TextFile, has_header: bool) -> Dialect:
    """A list of texts has no quoting. A pipe has no name to go by, so it is CSV if it is valid as that."""
    quoted, suffix = Dialect(NO_SEPARATOR), suffix_of(file.path)
    if suffix in OWN_SEPARATORS:
        return quoted
    if not has_header and (suffix or not is_valid(sample(file, quoted))):
        return Dialect(NO_SEPARATOR, "")
    if number := next((row.number for row in split(file, quoted, 1) if "\n" in row.cells[0]), 0):
        warn(f"{runs_over_rows(file, number)} If they are, give --quote none.")
    return quoted


def runs_over_rows(file: TextFile, number: int) -> str:
    return f"{file.path}, line {number:,}: a quoted cell runs over lines that look like rows."


def split(file: TextFile, dialect: Dialect, width: int | None = None) -> Iterator[Split]:
    """Read each row as CSV. One that is not CSV of this width is one line, whose quotes may be plain text."""
    separator, quote = dialect
    s, q = re.escape(separator), re.escape(quote or '"')
    cell = rf"(?:{q}[^{q}]*(?:{q}{q}[^{q}]*)*{q}|[^{q}{s}\n]*)"
    valid_row = re.compile(rf"(?:{cell}{s})*{cell}\n?")
    space_before_quote = re.compile(rf"(?:{cell}{s})* +{q}")
    space_after_quote = re.compile(rf"(?<={q}) +(?={s}|$)")

    numbered = enumerate(file.lines(), 1)
    returned: deque[tuple[int, str]] = deque()  # lines that an unclosed quote ran on into
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := returned.popleft() if returned else next(numbered, None):
            taken.append(entry)
            yield entry[1]

    for line in feed():
        number, cells = taken[0][0], line.removesuffix("\n").split(separator, 1 if separator == " " else -1)
        if quote and quote in line:
            place, spaced = f"{file.path}, line {number:,}", bool(space_before_quote.match(line))
            parsed = parse(chain([line], feed()), dialect, spaced, place)
            if parsed is None or width not in (None, len(parsed)):
                trimmed = parse([space_after_quote.sub("", line)], dialect, spaced, place)
                parsed = (
                    trimmed
                    if trimmed and (len(trimmed) == width or width not in (None, len(cells)))
                    else None
                )
                returned.extendleft(reversed(taken[1:]))
                del taken[1:]
            text = "".join(each for _, each in taken)
            yield Split(number, parsed or cells, text, bool(valid_row.fullmatch(text)))
        elif line.strip() or len(cells) > 1 or width == 1:
            yield Split(number, cells, line, True)
        taken.clear()


def parse(lines: Iterable[str], dialect: Dialect, spaced: bool, place: str) -> list[str] | None:
    """The first row, if its quotes close. `spaced` allows spaces before an opening quote."""
    separator, quote = dialect
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=spaced, strict=True)
    usual = csv.field_size_limit(LONGEST_CELL)  # it belongs to the whole process
    try:
        return next(reader)
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{place}: a quoted cell is past the limit of {LONGEST_CELL:,} characters. "
                "If quotes are plain text in this file, give --quote none."
            ) from None
        return None
    finally:
        csv.field_size_limit(usual)
