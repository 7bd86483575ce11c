"""How to read data."""

from dataclasses import dataclass

from npgpt.settings.options import (
    TEXT,
    Values,
    one_of,
    option,
)
from npgpt.tasks.table import TASKS

TASK = one_of(*TASKS)
DATA_DIR = "where tasks are kept (default: $NPGPT_DATA, then your cache)"
COLUMN = Values("COL", "a column", str)
YES_OR_NO = Values(
    "yes|no", "one of yes, no", lambda x: ("no", "yes")[x] if isinstance(x, bool) else str(x).lower(),
    ("yes", "no").__contains__,
)  # fmt: skip


@dataclass(frozen=True)
class Files:
    """Reading files."""

    encoding: str | None = option(TEXT, "of the files (default: UTF-8, UTF-16 or Windows-1252)")


@dataclass(frozen=True)
class Columns(Files):
    """Reading a table. A column is given by its name, or by its number from 1."""

    text: list[str] | None = option(
        COLUMN, "the text's column, or a pair's two (default: the obvious)", many=True
    )
    label: str | None = option(COLUMN, "the label's column (default: the obvious one)")
    choices: list[str] | None = option(COLUMN, "the answers' columns, for multiple choice", many=True)
    header: str | None = option(YES_OR_NO, "whether the file has a header (default: find out)")
