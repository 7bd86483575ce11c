"""A corpus's files as one stream of text, in pieces of a bounded size however large a file or a line is."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import regex

from npgpt.errors import UserError
from npgpt.settings.data import Documents
from npgpt.tables.documents import NoTextField, documents_in, read_documents
from npgpt.tables.formats import SPREADSHEETS
from npgpt.terminal.console import progress_bar, say
from npgpt.text.files import TextFile, list_files, suffix_of
from npgpt.text.gutenberg import books
from npgpt.text.python_docs import python_docs
from npgpt.text.wrapping import unwrap

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")  # what is taken from a folder, with or without .gz
RECORD_ENDINGS = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz", ".json.gz", ".parquet")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", *SPREADSHEETS)  # often about a corpus, rather than the corpus
PIECE, OPENING = 2**20, 2**16  # characters
LAST_WORD_END = regex.compile(r"(?r)\S(?=[ \t\n])")  # both tokenizers start a new chunk after it


class Source:
    """The files under `paths`, or some `texts`, or with neither the built-in corpus.

    `field` is where a table keeps its documents, and `plain` reads tables as mere text. A run that began
    before format 3 is `legacy`: its only tables are JSON Lines and Parquet.
    """

    def __init__(
        self, paths: list[str] | None, encoding: str | None = None, field: str | None = None,
        plain: bool = False, *, options: Documents | None = None, texts: Iterable[Any] | None = None,
        legacy: bool = False,
    ) -> None:  # fmt: skip
        self.paths, self.field, self.plain, self.legacy = paths, field, plain, legacy
        self.options = replace(options or Documents(), encoding=encoding)
        self.texts = (
            None if texts is None else list(documents_in(enumerate(texts, 1), "texts", "item", field))
        )
        self.name = ", ".join(paths or ["an empty list of paths" if texts is None else "texts"])
        self.opening = ""  # the corpus's first characters, once it has been read
        # Cached, so that each encoding is found once.
        self.text_file = cache(partial(TextFile, encoding=encoding, errors=self.options.encoding_errors))
        if paths is None and texts is None:
            say("No --data was given, so this trains on Python's own documentation.")
        self.named = list_files(paths or [])
        found = self.choose([file for file, is_named in self.named.items() if not is_named])
        self.files = [file for file, is_named in self.named.items() if is_named or file in found]
        self.size = size_of(self.files) + sum(map(len, self.texts or ()))
        if others := [file.name for file, is_named in self.named.items() if not (is_named or file in found)]:
            names = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
            say(f"Passing over {len(others):,} that are of another kind: {names}. Name one to use it.")
        if field and texts is None and not any(map(self.is_table, self.files)):
            raise UserError("--text names a table's column, and no file is read as a table with that column.")

    def choose(self, files: list[Path]) -> set[Path]:
        """Of the folders' files, the plain texts or the tables: the larger. The rest is about them."""
        texts = {file for file in files if suffix_of(file) in TEXT_SUFFIXES}
        tables = set(filter(self.is_table, files))
        records = set(filter(holds_records, tables))
        for kind in (records, tables - records):
            if self.field or size_of(kind) > size_of(texts):
                kind = set(filter(self.has_text_field, kind))
            if kind and (self.field or size_of(kind) > size_of(texts)):
                return kind
        return texts

    def is_table(self, file: Path) -> bool:
        asked_for = self.field is not None and self.named[file]
        by_name = holds_records(file) or (suffix_of(file) in TABLE_SUFFIXES and not self.legacy)
        return not self.plain and (asked_for or by_name)

    def table_documents(self, file: Path) -> Iterator[str]:
        return read_documents(self.text_file(file), self.field, self.options, guess=self.named[file])

    def has_text_field(self, file: Path) -> bool:
        try:
            next(self.table_documents(file), None)
        except NoTextField:
            return False
        except UserError:  # a broken shard is an error, but a stray config.json is not
            if holds_records(file):
                raise
            return False
        return True

    def identity(self) -> list[Any]:
        """Whatever sets one reading apart from another. What is left at its default adds nothing."""
        options = {
            name: value for name, value in asdict(self.options).items() if value and name != "encoding"
        }
        if not self.legacy and any(self.is_table(file) and not holds_records(file) for file in self.files):
            options["tables"] = True
        if self.texts is not None:
            checksum = hashlib.sha256()
            for text in self.texts:
                checksum.update(json.dumps(text).encode())
            options["texts"] = checksum.hexdigest()
        usual = [self.paths or sys.base_prefix, self.options.encoding, self.field, self.plain]
        return [*usual, options] if options else usual

    def stamp(self) -> list[Any]:
        """This changes when a file is added, removed, or written to."""
        stats = [(str(file), file.stat()) for file in self.files]
        return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats] or [sys.version]

    def pieces(self, purpose: str) -> Iterator[str]:
        """The documents with a line break between each and the next, cut between words."""
        return cut_between_words(join(self.documents(purpose), "\n"))

    def ended_pieces(self, purpose: str) -> Iterator[list[str | None]]:
        """Each document's pieces and then None, in groups of about a piece's size."""
        group, size = list[str | None](), 0
        for blocks in self.documents(purpose):
            piece = None
            for piece in cut_between_words(blocks):
                if size >= PIECE:
                    yield group
                    group, size = [], 0
                group.append(piece)
                size += len(piece)
            if piece:
                group.append(None)
        yield group

    def documents(self, purpose: str) -> Iterator[Iterable[str]]:
        """Each document, stripped, as its blocks."""
        self.opening = ""
        yield from map(self.tidy, self.raw_documents(purpose))
        if not self.opening:
            raise UserError(f"There is no text in {self.name}.")

    def tidy(self, blocks: Iterable[str]) -> Iterator[str]:
        for block in join([blocks], ""):  # no run of white space is split between these
            if len(self.opening) < OPENING:
                self.opening += block[:OPENING] + "\n\n"
            yield unwrap(block) if self.options.unwrap else block

    def raw_documents(self, purpose: str) -> Iterator[Iterable[str]]:
        if self.paths is None:
            yield from ([text] for text in (python_docs() if self.texts is None else self.texts))
            return
        with progress_bar(purpose, len(self.files), "files") as bar:
            for file in self.files:
                if self.is_table(file):
                    yield from ([text] for text in self.table_documents(file))
                else:
                    yield join(books(self.text_file(file).blocks, str(file)), "\n\n")
                bar.update()


def holds_records(file: Path) -> bool:
    return file.name.lower().endswith(RECORD_ENDINGS)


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
