"""Settling how a delimited file is split: its separator, its quote and its number of columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.tables.delimited import Dialect, RawRow, split_rows
from npgpt.tables.header import TITLE_ROWS
from npgpt.tables.names import ID_NAME, count_names, is_name, normal
from npgpt.tables.table import Table, first_rows
from npgpt.terminal.console import warn
from npgpt.text.files import TextFile

SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer in prose and in numbers comes first
SUFFIX_SEPARATORS = {".csv": ",", ".tsv": "\t"}
NO_SEPARATOR = "\x1f"  # no text has it, so it gives one column
SNIFFED = 2**16  # characters that CleverCSV is shown
EVEN = 0.8  # the share of its rows that must split alike, for a file without a header to be a table
SURELY_ROWS = 3  # so many lines of one cell do not look like examples by chance


def delimited_table(file: TextFile, options: Tables, expected: Sequence[str], bare: bool) -> Table:
    dialect = given_dialect(file, options)
    rows = sample(file, dialect)
    width = usual_width(rows)
    may_be_a_list = bare and not options.separator and (options.header != "yes" or len(rows[0].cells) == 1)
    if width == 1 or (may_be_a_list and is_list_of_texts(file, rows, dialect, expected)):
        if width > 1 and len(rows) >= SURELY_ROWS and is_grid(rows, dialect):
            advice = f"If {dialect.separator!r} divides it into columns, give --separator."
            warn(f"each line of {file.name} is taken as one text. {advice}")
        width = 1
        has_header = is_name(rows[0].text, expected)
        quote = dialect.quote if options.quote else one_column_quote(file, has_header)
        dialect = Dialect(NO_SEPARATOR, quote)
    elif dialect.quote and not options.quote:
        dialect = check_quotes(file, dialect, rows, width)

    def read() -> Iterator[tuple[int, list[str]]]:
        return ((row.number, row.cells) for row in split_rows(file, dialect, width))

    table = Table(file.name, read, width)
    last_filled = 1  # a separator at the end of every line makes no column
    for record in table.records():
        last_filled = max([last_filled, *(number for number, cell in enumerate(record.cells, 1) if cell)])
        if last_filled >= width:
            return table
    return replace(table, width=last_filled)


def given_dialect(file: TextFile, options: Tables) -> Dialect:
    """What the options say, and a guess for the rest."""
    if options.quote:
        quote = "" if options.quote == "none" else options.quote
        separator = options.separator or guess_dialect(file, SEPARATORS, quote).separator
        if quote == separator:
            raise UserError(f"--quote cannot be the separator, {separator!r}.")
        return Dialect(separator, quote)
    if options.separator == " " and not next(file.lines()).startswith('"'):
        return Dialect(" ", "")
    return guess_dialect(file, options.separator or SEPARATORS)


def guess_dialect(file: TextFile, separators: str, quote: str = '"') -> Dialect:
    """A separator with which the first rows are valid, with quoting or without. Else CleverCSV chooses."""
    for quoting in (quote, ""):
        ranks = {}
        for separator in separators:
            rows = sample(file, Dialect(separator, quoting))
            is_quoted_column = separator == "," and quoting and any(row.text[0] == quote for row in rows)
            if is_valid(rows) and (len(rows[0].cells) > 1 or is_quoted_column):
                ranks[separator] = count_names(rows[0].cells), not is_punctuation(separator, rows)
        if ranks:
            return Dialect(max(ranks, key=ranks.__getitem__))

    from clevercsv import Detector

    lines = first_rows(filter(str.strip, file.lines()), len)
    found = Detector().detect("".join(lines)[:SNIFFED], separators)
    if found and found.delimiter:  # it cannot always decide
        separators = found.delimiter
    candidates = [Dialect(separator, quote) for separator in separators]
    if found and found.quotechar == "'":  # texts have apostrophes, so it must split the rows better
        candidates += [Dialect(separator, "'") for separator in separators]
    return max(candidates, key=lambda dialect: evenness(sample(file, dialect)))


def sample(file: TextFile, dialect: Dialect) -> list[RawRow]:
    return first_rows(split_rows(file, dialect), lambda row: len(row.text))


def is_valid(rows: list[RawRow]) -> bool:
    return all(row.is_valid and len(row.cells) == len(rows[0].cells) for row in rows)


def is_punctuation(separator: str, rows: list[RawRow]) -> bool:
    """In prose, a space follows each comma or semicolon."""
    spaced = sum(row.text.count(f"{separator} ") == row.text.count(separator) for row in rows)
    return separator != "\t" and spaced > len(rows) / 2


def is_grid(rows: list[RawRow], dialect: Dialect) -> bool:
    return is_valid(rows) and not is_punctuation(dialect.separator, rows)


def usual_width(rows: list[RawRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width > 1))


def evenness(rows: list[RawRow]) -> float:
    """The share of the rows that have the usual number of cells, or 0 if that number is 1."""
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows) / len(rows)


def is_list_of_texts(file: TextFile, rows: list[RawRow], dialect: Dialect, expected: Sequence[str]) -> bool:
    """Whether the file has one column, and what looks like separators is the punctuation of its texts."""
    first = rows[0].cells
    if any(count_names(row.cells, expected) > 1 for row in rows[:TITLE_ROWS]):
        return False
    if any(is_name(cell, expected) for cell in first):
        return len(first) == 1
    if is_grid(rows, dialect) and any(ID_NAME.fullmatch(normal(cell)) for cell in first if cell):
        return False
    has_quoted_cells = is_valid(rows) and any('"' in row.text for row in rows)
    if file.suffix in SUFFIX_SEPARATORS and has_quoted_cells:
        return False
    if file.suffix not in SUFFIX_SEPARATORS and dialect.separator != "\t" and not has_quoted_cells:
        return True
    if len(first) == 1 and is_valid(sample(file, Dialect(SUFFIX_SEPARATORS.get(file.suffix, "\t")))):
        return True
    return evenness(rows) < EVEN or is_punctuation(dialect.separator, rows)


def one_column_quote(file: TextFile, has_header: bool) -> str:
    """CSV has quoting, and lines of text have none. A pipe has no suffix: it is CSV if valid as that."""
    as_csv = Dialect(NO_SEPARATOR)
    if file.suffix in SUFFIX_SEPARATORS:
        return as_csv.quote
    if not has_header and (file.suffix or not is_valid(sample(file, as_csv))):
        return ""
    if number := next((row.number for row in split_rows(file, as_csv, 1) if "\n" in row.cells[0]), 0):
        warn(f"{runs_over_rows(file, number)} If they are, give --quote none.")
    return as_csv.quote


def check_quotes(file: TextFile, dialect: Dialect, sampled: list[RawRow], width: int) -> Dialect:
    """Two stray quotes can happen to be valid CSV, and make one cell of all the rows between them.

    Lines in a cell look like rows if they have the table's width, and surely are if they have its labels too.
    With tabs, as in GLUE, all quotes are plain text if more rows have a stray one than need quoting.
    """
    cell_counts = Counter(cell for row in sampled for cell in enumerate(map(str.strip, row.cells)) if cell[1])
    labels = {cell for cell, count in cell_counts.items() if count > 1}  # each as (column, text)
    has_tabs = dialect.separator == "\t"
    stray = needed = 0  # counts of rows
    first_sure_line = first_doubtful_line = 0  # of a cell whose lines look like rows; 0 if none
    for row in split_rows(file, dialect, width):
        if dialect.quote not in row.text:
            continue
        lines = [line.split(dialect.separator) for line in row.text.split("\n") if line.strip()]
        whole = [cells for cells in lines if len(cells) == width]
        labelled = sum(not labels.isdisjoint(enumerate(map(str.strip, cells))) for cells in whole)
        if labelled >= max(SURELY_ROWS, len(lines) / 2):
            first_sure_line = first_sure_line or row.number
            stray += 1
            continue
        if len(whole) >= max(2, len(lines) / 2) and (has_tabs or len(whole) > 2 or labelled > 1):
            first_doubtful_line = first_doubtful_line or row.number
        if not row.is_valid:
            stray += 1
        elif whole != lines:
            needed += 1

    if has_tabs and stray > needed:
        if first_sure_line:
            advice = "Quotes are taken as plain text; to keep the cell, give --quote double."
            warn(f"{runs_over_rows(file, first_sure_line)} {advice}")
        return Dialect("\t", "")
    if first_sure_line:
        raise UserError(
            f"{runs_over_rows(file, first_sure_line)} If they are, give --quote none; if not, --quote double."
        )
    if first_doubtful_line:
        warn(f"{runs_over_rows(file, first_doubtful_line)} If they are, give --quote none.")
    return dialect


def runs_over_rows(file: TextFile, number: int) -> str:
    return f"{file.name}, line {number:,}: a quoted cell runs over lines that look like rows."
