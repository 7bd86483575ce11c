"""A corpus's files as one stream of text, in pieces of a bounded size however large a file or a line is."""

import hashlib
import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from npgpt.corpora.bookmarks import Bookmarks
from npgpt.corpora.boundaries import between_end_lines, wikitext_articles
from npgpt.corpora.documents import NoTextField, documents_in, read_documents
from npgpt.corpora.downloads import fetch, file_checksum
from npgpt.corpora.gutenberg import books
from npgpt.corpora.hub import pin, select
from npgpt.corpora.kinds import (
    choose_kind,
    holds_records,
    holds_table,
    likely_text,
    list_files,
    report_passed_over,
)
from npgpt.corpora.pieces import cut_between_words, first_characters, group_with_ends, join
from npgpt.corpora.python_docs import python_docs
from npgpt.corpora.wrapping import unwrap
from npgpt.errors import UserError
from npgpt.settings.corpus import NAMED, Reading, is_on_hub
from npgpt.settings.data import Documents
from npgpt.settings.options import settings_of
from npgpt.terminal import shell
from npgpt.terminal.console import progress_bar, say
from npgpt.text.files import TextFile, is_compressed

WIKITEXT = NAMED["wikitext"].repository
OPENING = 2**16  # characters that are kept, to tell whether the corpus is hard-wrapped
SHORTEST_EXCERPT = 2**16  # characters, of a file that is read in part


class NoText(UserError):
    pass


class Source:
    """The files under `paths`, or some `texts`, or with neither the built-in corpus.

    A path may also be a corpus on the Hub, which is fetched. `field` is where a table keeps its documents,
    and `plain` reads tables as mere text. `after` is a smaller reading of the same corpus: its text is
    left out, and counts towards `max_characters`.
    """

    def __init__(
        self,
        paths: list[str] | None,
        encoding: str | None = None,
        field: str | list[str] | None = None,
        plain: bool = False,
        *,
        options: Documents | None = None,
        texts: Iterable[Any] | None = None,
        after: "Source | None" = None,
    ) -> None:
        if isinstance(field, list) and len(field) == 1:
            field = field[0]  # as the token cache's key has it
        self.paths = paths and pin(paths)
        self.field = field
        self.plain = plain
        self.after = after
        self.options = replace(Reading(**settings_of(Reading, options)), encoding=encoding)
        self.name = ", ".join(paths or ["an empty list of paths"])
        self.texts = None
        if texts is not None:
            self.name = "texts"
            self.texts = list(documents_in(enumerate(texts, 1), "texts", "item", field))
        elif paths is None and not after:
            say("No --data was given, so this trains on Python's own documentation.")

        # Of what has been read so far:
        self.opening = ""
        self.characters = 0
        self.bytes = 0  # as UTF-8, with one more for the end of each document
        self.bookmarks = Bookmarks()

        # Cached, so that each file's encoding is detected once.
        errors, allow_mixed = self.options.encoding_errors, self.options.verbatim
        self.text_file = cache(partial(TextFile, encoding=encoding, errors=errors, allow_mixed=allow_mixed))
        self.find_files(self.paths or [])
        self.size = size_of(self.files) + sum(map(len, self.texts or ()))
        if field and texts is None and not any(map(self.is_table, self.files)):
            raise UserError("--text names a table's column, and no file is read as a table with that column.")

    def find_files(self, paths: list[str]) -> None:
        """Fetch what is on the Hub. A file that is named is always read, and one in a folder if chosen."""
        shards = {path: select(path).shards[0] for path in paths if is_on_hub(path)}
        fetch(list(shards.values()))
        self.wikitext = {shard.path for shard in shards.values() if shard.repository == WIKITEXT}
        self.is_named = list_files(str(shards[path].path) if path in shards else path for path in paths)

        in_folders = [file for file, is_named in self.is_named.items() if not is_named]
        chosen: set[Path] = set()
        if self.options.verbatim:
            chosen = self.choose(list(filter(is_plain_or_gzip, in_folders)))
        else:  # each folder chooses for itself, so that one of texts can go with one of tables
            for folder in filter(Path.is_dir, map(Path, paths)):
                chosen |= self.choose([file for file in in_folders if file.is_relative_to(folder)])
        self.files = [file for file, is_named in self.is_named.items() if is_named or file in chosen]
        self.passed_over = [file for file in in_folders if file not in chosen]

    def choose(self, files: list[Path]) -> set[Path]:
        sizes = {file: file.stat().st_size for file in files}
        return choose_kind(sizes, self.is_table, self.has_text_field, tables_first=bool(self.field))

    def report(self) -> None:
        most = self.options.max_characters
        if self.after:
            say(f"Then more is read, up to about {most:,} in all." if most else "Then the rest is read.")
            return
        report_passed_over(self.passed_over)
        if most:
            say(f"Up to about {most:,} characters of the corpus are read.")

    def is_table(self, file: Path) -> bool:
        asked_for = self.field is not None and self.is_named[file]
        by_name = holds_records(file) if self.options.records_only else holds_table(file)
        return not self.plain and (asked_for or by_name)

    def table_documents(self, file: Path) -> Iterator[str]:
        if file in self.wikitext:
            return wikitext_articles(file)
        return read_documents(self.text_file(file), self.field, self.options, guess=self.is_named[file])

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
        """The token cache's key for this reading. An option at its default adds nothing, so old keys hold."""
        options = {name: value for name, value in asdict(self.options).items() if value}
        options.pop("unused_prose", None)  # it changes no text
        # These show in `usual`, in "tables", or in the names of the cache's files.
        for elsewhere in ("encoding", "records_only", "verbatim", "join_documents"):
            options.pop(elsewhere, None)
        has_tables = any(self.is_table(file) and not holds_records(file) for file in self.files)
        if has_tables and not self.options.records_only:
            options["tables"] = True
        if self.texts is not None:
            checksum = hashlib.sha256()
            for text in self.texts:
                checksum.update(json.dumps(text).encode())
            options["texts"] = checksum.hexdigest()
        if self.after:
            options["after"] = self.after.identity()
        usual = [self.paths or sys.base_prefix, self.options.encoding, self.field, self.plain]
        return [*usual, options] if options else usual

    def stamp(self) -> list[Any]:
        """This changes when a file is added, removed, or written to."""
        if not self.files:  # the built-in corpus changes with Python
            return [sys.version]
        if shell.ON_WINDOWS:  # its ctime is the time of creation, so it would miss an edit
            return [(str(file), file_checksum(file)) for file in self.files]
        stats = [(str(file), file.stat()) for file in self.files]
        return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]

    def pieces(self, purpose: str, most: float = math.inf) -> Iterator[str]:
        """The documents with a line break between each and the next, cut between words."""
        return cut_between_words(join(self.documents(purpose, most), "\n"))

    def ended_pieces(self, purpose: str) -> Iterator[list[str | None]]:
        """Groups of pieces, with None at the end of each document."""
        return group_with_ends(self.documents(purpose))

    def documents(self, purpose: str, most: float = math.inf) -> Iterator[Iterable[str]]:
        """Each document as its blocks, up to about `most` characters in all. `purpose` heads the progress."""
        self.opening, self.characters, self.bytes = "", 0, 0
        if self.after:
            self.after.read_through("Finding what was read")
        self.bookmarks = Bookmarks(self.after.bookmarks if self.after else None)
        most = min(most, (self.options.max_characters or math.inf) - self.bookmarks.reached.total())
        yield from map(self.tidy, self.raw_documents(purpose, most))
        if not self.opening:
            raise NoText(f"There is no text in {self.name}.")

    def read_through(self, purpose: str) -> None:
        """Read for the sake of the counts alone."""
        with suppress(NoText):
            for blocks in self.documents(purpose):
                for _ in blocks:
                    pass

    def tidy(self, blocks: Iterable[str]) -> Iterator[str]:
        """Strip a document, count it, and unwrap it if asked."""
        # `join` keeps each run of white space within one block, as `unwrap` needs.
        for number, block in enumerate(join([blocks], "")):
            if number == 0:
                self.bytes += 1
            self.characters += len(block)
            self.bytes += len(block.encode(errors="replace"))
            if len(self.opening) < OPENING:
                self.opening += block[:OPENING] + "\n\n"
            yield unwrap(block) if self.options.unwrap else block

    def raw_documents(self, purpose: str, most: float) -> Iterator[Iterable[str]]:
        if self.paths is None:
            texts = self.texts_in_memory()
            for number, share in enumerate(self.shares([len(text) for text in texts], most)):
                yield from self.bookmarks.read_on(number, partial(text_documents, texts[number]), share)
            return
        sizes = [likely_text(file, file.stat().st_size) for file in self.files]
        with progress_bar(purpose, len(self.files), "files") as bar:
            for file, share in zip(self.files, self.shares(sizes, most), strict=True):
                yield from self.bookmarks.read_on(file, partial(self.file_documents, file), share)
                bar.update()

    def shares(self, sizes: list[int], most: float) -> Iterator[float]:
        """How many characters to read of each part, so that the `most` are spread in proportion to `sizes`.

        Each share is worked out when its turn comes, from what has been read.
        Where the parts are many and small, some are read whole and others not at all.
        """
        total = sum(sizes) + 1
        for size_so_far in accumulate(sizes):
            due = most * (size_so_far + 1) / total - self.characters
            yield max(due, min(most, SHORTEST_EXCERPT)) if due > 0 else 0

    def texts_in_memory(self) -> list[str]:
        return python_docs() if self.texts is None else self.texts

    def file_documents(self, file: Path, most: float) -> Iterator[Iterable[str]]:
        if self.is_table(file):
            yield from ([text] for text in first_characters(self.table_documents(file), most))
            return
        each_book = books(lambda: first_characters(self.text_file(file).blocks(), most), str(file))
        if self.options.verbatim:
            yield join(each_book, "\n\n")
        else:
            for book in each_book:
                yield from between_end_lines(book)


def text_documents(text: str, most: float) -> Iterator[Iterable[str]]:
    yield first_characters([text], most)


def is_plain_or_gzip(file: Path) -> bool:
    return not is_compressed(file) or file.suffix.lower() == ".gz"


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)
