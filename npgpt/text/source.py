"""A corpus's files as one stream of text, in pieces of a bounded size however large a file or a line is."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import regex

from npgpt.errors import UserError
from npgpt.terminal.console import progress_bar, say
from npgpt.text.files import TextFile, list_files
from npgpt.text.gutenberg import books
from npgpt.text.python_docs import python_docs
from npgpt.text.records import NoTextField, holds_records, read_records

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")  # what is taken from a folder, with or without .gz
PIECE = 2**20  # characters
LAST_WORD_END = regex.compile(r"(?r)\S(?=[ \t\n])")  # both tokenizers start a new chunk after it


class Source:
    """The files under `paths`, or with no paths the built-in corpus. `plain` reads records as mere text."""

    def __init__(
        self, paths: list[str] | None, encoding: str | None = None, field: str | None = None,
        plain: bool = False,
    ) -> None:  # fmt: skip
        self.paths, self.encoding, self.field, self.plain = paths, encoding, field, plain
        self.text_file = cache(partial(TextFile, encoding=encoding))  # so each encoding is found once
        if paths is None:
            say("No --data was given, so this trains on Python's own documentation.")
        self.named = list_files(paths or [])
        found = self.choose([file for file, is_named in self.named.items() if not is_named])
        self.files = [file for file, is_named in self.named.items() if is_named or file in found]
        if others := [file.name for file, is_named in self.named.items() if not (is_named or file in found)]:
            names = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
            say(f"Passing over {len(others):,} that are of another kind: {names}. Name one to use it.")
        if field and not any(map(self.reads_as_records, self.files)):
            raise UserError("--text names a field of JSON Lines or Parquet, and no file is read as either.")

    def choose(self, files: list[Path]) -> set[Path]:
        """Of the folders' files, the plain texts or the records: the larger. The rest is about them."""
        texts = {
            file for file in files if Path(file.name.lower().removesuffix(".gz")).suffix in TEXT_SUFFIXES
        }
        records = set(filter(self.reads_as_records, files))
        if self.field or size_of(records) > size_of(texts):
            records = set(filter(self.has_text_field, records))
        return records if records and (self.field or size_of(records) > size_of(texts)) else texts

    def reads_as_records(self, file: Path) -> bool:
        asked_for = self.field is not None and self.named[file]
        return not self.plain and (asked_for or holds_records(file))

    def has_text_field(self, file: Path) -> bool:
        try:
            next(read_records(file, self.field, self.text_file), None)
        except NoTextField:
            return False
        return True

    def identity(self) -> list[Any]:
        return [self.paths or sys.base_prefix, self.encoding, self.field, self.plain]

    def stamp(self) -> list[Any]:
        """This changes when a file is added, removed, or written to."""
        stats = [(str(file), file.stat()) for file in self.files]
        return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats] or [sys.version]

    def pieces(self, purpose: str) -> Iterator[str]:
        """The documents with a line break between each and the next, cut between words."""
        found = False
        for piece in cut_between_words(join(self.documents(purpose), "\n")):
            found = True
            yield piece
        if not found:
            raise UserError(f"There is no text in {', '.join(self.paths or ['an empty list of paths'])}.")

    def documents(self, purpose: str) -> Iterator[Iterable[str]]:
        """Each document, as its blocks."""
        if self.paths is None:
            yield from ([text] for text in python_docs())
            return
        with progress_bar(purpose, len(self.files), "files") as bar:
            for file in self.files:
                if self.reads_as_records(file):
                    yield from ([text] for text in read_records(file, self.field, self.text_file))
                else:
                    yield join(books(self.text_file(file).blocks, str(file)), "\n\n")
                bar.update()


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def join(documents: Iterable[Iterable[str]], separator: str) -> Iterator[str]:
    """`separator.join` of the documents, each stripped and the empty ones left out, a block at a time."""
    gap = ""  # written only if more text follows
    for blocks in documents:
        begun = False
        for block in blocks:
            block = block if begun else block.lstrip()
            if text := block.rstrip():
                yield gap + text
                gap, begun = "", True
            gap = (gap + block[len(text) :])[:PIECE]
        gap = separator if begun else gap


def cut_between_words(blocks: Iterable[str]) -> Iterator[str]:
    """Pieces that encode to the same ids as the whole. Only a word longer than a piece is cut through."""
    held, size = list[str](), 0
    for block in blocks:
        held.append(block)
        size += len(block)
        if size > PIECE:
            text, start = "".join(held), 0
            while len(text) - start > PIECE:
                end = LAST_WORD_END.search(text, start, start + PIECE + 1)
                stop = end.end() if end else start + PIECE
                yield text[start:stop]
                start = stop
            held, size = [text[start:]], len(text) - start
    if size:
        yield "".join(held)
