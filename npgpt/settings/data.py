"""How to read data."""

from dataclasses import dataclass
from pathlib import Path

from npgpt.settings.options import SWITCH, TEXT, Values, absolute, one_of, option

# tasks/table.py describes each.
TASK_NAMES = (
    *("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte"),  # GLUE
    *("snli", "scitail", "race", "storycloze", "dprd", "demo"),
)
TASK = one_of(*TASK_NAMES)
DATA_DIR = "the folder where tasks are kept (default: $NPGPT_DATA, then your cache)"
ANSWER = "the column of answers, or of whole conversations (default: guessed, if the table has one)"


def yes_or_no(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).lower()


def separator_named(value: object) -> str:
    """A tab is hard to type in a shell."""
    return "\t" if value in ("tab", "\\t") else str(value)


def quote_named(value: object) -> str:
    """So is a double quote, and each shell has its own way."""
    return '"' if value == "double" else str(value)


def can_separate(text: str) -> bool:
    return len(text) == 1 and text not in '"\r\n'


def can_quote(text: str) -> bool:
    return text == "none" or (len(text) == 1 and not text.isspace())


COLUMN = Values("COL", "a column", str)
TABLE = Values(
    "PATH", "a path that a resumed run can read again", absolute, lambda path: Path(path).name != "-"
)
YES_OR_NO = Values("yes|no", "one of yes, no", yes_or_no, lambda word: word in ("yes", "no"))
SEPARATOR = Values("CHAR", "one character, or tab", separator_named, can_separate)
QUOTE = Values("CHAR", "one character, double, or none", quote_named, can_quote)
ERRORS = one_of("strict", "replace", "ignore", "backslashreplace", "surrogateescape")


@dataclass(frozen=True)
class Files:
    """Reading files."""

    encoding: str | None = option(TEXT, "the files' text encoding (default: UTF-8, UTF-16 or Windows-1252)")
    encoding_errors: str | None = option(
        ERRORS, "Python's handler for bytes that do not decode, such as replace (default: strict)"
    )


@dataclass(frozen=True)
class Tables(Files):
    """Reading a table."""

    separator: str | None = option(SEPARATOR, "what separates cells, such as ';' or tab (default: detected)")
    quote: str | None = option(QUOTE, "the character that quotes a cell, double, or none (default: detected)")
    header: str | None = option(YES_OR_NO, "whether the file has a header (default: detected)")
    sheet: str | None = option(
        TEXT, "which sheet of a spreadsheet, or split of a JSON file (default: the first)"
    )


@dataclass(frozen=True)
class Documents(Tables):
    """Reading a corpus."""

    unwrap: bool = option(SWITCH, "join hard-wrapped lines into paragraphs", False)


@dataclass(frozen=True)
class Columns(Tables):
    """Choosing columns. A column is given by its name, or by its number from 1."""

    text: list[str] | None = option(
        COLUMN, "the column of text, or two for a pair (default: guessed)", many=True
    )
    label: str | None = option(COLUMN, "the column of labels (default: guessed)")
    choices: list[str] | None = option(COLUMN, "the columns of answers, for multiple choice", many=True)


@dataclass(frozen=True)
class OwnData(Columns):
    """Your own examples."""

    train: list[str] | None = option(TABLE, "the training set: tables, or a folder for each class", many=True)
    dev: str | None = option(TABLE, "the dev set (default: a tenth of --train is held out)")
    answer: str | None = option(COLUMN, ANSWER)
    similarity: bool = option(SWITCH, "the order of a pair does not matter", False)
    regression: bool = option(SWITCH, "the labels are scores, even if they are whole numbers", False)
    classes: bool = option(SWITCH, "the labels name classes, even if they have fractions", False)
    allow_unused: bool = option(SWITCH, "train even if the guessed columns leave out some text", False)
    split_copies: bool = option(
        SWITCH, "let copies of an example fall in both the training and dev sets", False
    )
