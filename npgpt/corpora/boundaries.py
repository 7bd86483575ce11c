"""Where documents end, in corpora that do not give each its own file or row."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from npgpt.text.tokenizer import END_OF_TEXT

END_LINE = re.compile(rf"(\n[ \t]{{0,40}}{re.escape(END_OF_TEXT)}[ \t]{{0,40}})(?=\n)")
LONGEST_END_LINE = 100  # characters
TITLE = re.compile(r" = [^=].* = \n?")  # an article's; a section's heading is `= = Fur = =`


def between_end_lines(blocks: Iterable[str]) -> Iterator[Iterator[str]]:
    """The blocks of each document in a text where a line of <|endoftext|> ends one."""
    for _, document in groupby(numbered(blocks), itemgetter(0)):
        yield map(itemgetter(1), document)


def numbered(blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The text, with the number of its document. Those lines become spaces, so that no position moves."""
    number, held = 0, "\n"
    for block in chain(blocks, ["\n"]):
        *ended, rest = END_LINE.split(held + block)
        for text, end_line in zip(ended[::2], ended[1::2], strict=True):
            yield number, text + " " * len(end_line)
            number += 1
        yield number, rest[:-LONGEST_END_LINE]
        held = rest[-LONGEST_END_LINE:]  # it may be the start of such a line
    yield number, held


def wikitext_articles(path: Path) -> Iterator[str]:
    """Each row of WikiText is a line. An article starts at a title, which comes after an empty row."""
    from pyarrow.parquet import ParquetFile

    lines: list[str] = []
    with ParquetFile(path) as file:
        for batch in file.iter_batches(columns=["text"]):
            for line in batch["text"].to_pylist():
                if lines and lines[-1] == "\n" and TITLE.fullmatch(line):
                    yield "".join(lines)
                    lines = []
                lines.append(line or "\n")
    yield "".join(lines)
