"""Corpora tokenized once, and kept on disk as ids that are mapped into memory.

The cache has a folder for each corpus, and in it one for the present state of the corpus's files.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout

from npgpt.batch import Array
from npgpt.compute.resources import free_memory
from npgpt.corpora.downloads import cache_folder, file_checksum
from npgpt.corpora.source import NoText, Source
from npgpt.errors import UserError
from npgpt.runs.locks import lock_in
from npgpt.runs.storage import read_json, replacing, write_json
from npgpt.runs.tokenizer_files import read_tokenizer, write_tokenizer
from npgpt.terminal.console import say
from npgpt.text.learning import learn_tokenizer
from npgpt.text.tokenizer import END_OF_TEXT, Tokenizer
from npgpt.text.workers import map_pieces

FORMAT = 1  # of a cache's folder, and of the way that text becomes ids
BYTES_PER_PROCESS = 2**21  # of files; starting a process for fewer costs more than it saves
MEMORY_PER_PROCESS = 2**29
LEARNED_FROM = 10**8  # a tokenizer is learned from at most this many characters


@dataclass(frozen=True)
class Tokens:
    ids: Array
    unknown: int  # how many of them are the unknown token
    sha256: str
    bytes: int  # of the text that they stand for


class TokenCache:
    def __init__(self, source: Source, cores: int) -> None:
        source.report()
        size = min(source.size, source.options.max_characters or source.size)
        worthwhile = min(size // BYTES_PER_PROCESS, free_memory() // MEMORY_PER_PROCESS)
        self.source = source
        self.processes = max(1, min(cores, worthwhile))
        self.folder = cache_folder() / f"tokens-{FORMAT}" / digest(source.identity()) / digest(source.stamp())
        # A corpus that is read verbatim shares this folder, so the entries' names tell the two apart.
        self.reading = [] if source.options.verbatim else ["end lines, repaired"]

    def learned_tokenizer(self, byte_level: bool, size: Mapping[str, int]) -> Tokenizer:
        """`size` is a `vocab_size`, or a number of `merges`."""
        folder = self.folder / f"tokenizer-{digest([byte_level, dict(size), END_OF_TEXT, *self.reading])}"
        with self.holding():
            try:
                return read_tokenizer(folder)
            except UserError:  # not there yet, or damaged
                say("Learning a tokenizer.")
            pieces = self.source.pieces("Counting words", LEARNED_FROM)
            tokenizer = learn_tokenizer(pieces, byte_level, **size, processes=self.processes)
            write_tokenizer(folder, tokenizer)
            return tokenizer

    def tokens(self, tokenizer: Tokenizer, end_of_text: bool = False) -> Tokens:
        """With `end_of_text`, that token follows each document, if the tokenizer has it."""
        end_of_text = end_of_text and END_OF_TEXT in tokenizer.vocab
        key: list[Any] = [tokenizer.vocab, tokenizer.merges]
        if end_of_text:
            key.append(END_OF_TEXT)
        path = self.folder / f"ids-{digest([*key, *self.reading])}.bin"
        with self.holding():
            about = read_description(path) or self.encode(tokenizer, path, end_of_text)
            if "bytes" not in about:  # a cache from before they were counted
                self.source.read_through("Counting bytes")
                about["bytes"] = self.source.bytes
                write_json(path.with_suffix(".json"), about)
            ids = np.asarray(np.memmap(path, id_type(tokenizer), "r"))
            return Tokens(ids, about["unknown"], about["sha256"], about["bytes"])

    def encode(self, tokenizer: Tokenizer, path: Path, end_of_text: bool) -> dict[str, Any]:
        """Write the ids, and return their description."""
        count, unknown, checksum = 0, 0, hashlib.sha256()
        groups: Iterable[list[str | None]]
        if end_of_text:
            groups = self.source.ended_pieces("Tokenizing")
        else:
            groups = ([piece] for piece in self.source.pieces("Tokenizing"))
        with replacing(path) as scratch, scratch.open("wb") as file:
            for ids in map_pieces(encode_pieces, tokenizer, groups, self.processes):
                file.write(ids.data)
                checksum.update(ids.data)
                count += len(ids)
                if tokenizer.unknown_id is not None:
                    unknown += int((ids == tokenizer.unknown_id).sum())
        if not count:
            raise NoText(f"There are no tokens in {self.source.name}.")
        about = {"ids": count, "unknown": unknown, "sha256": checksum.hexdigest(), "bytes": self.source.bytes}
        write_json(path.with_suffix(".json"), about)
        return about

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Wait for any other process at work on this corpus, and drop what was made of its older files."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            lock = lock_in(self.folder.parent)
            lock.acquire(timeout=5)
        except Timeout:
            say("Waiting for another process that is tokenizing this corpus.")
            lock.acquire()
        except OSError as error:
            raise UserError(
                f"Cannot keep tokens there: {error}. Set $NPGPT_CACHE to another folder."
            ) from None
        try:
            for stale in set(self.folder.parent.glob("[!.]*")) - {self.folder}:
                shutil.rmtree(stale, ignore_errors=True)
            for scratch in self.folder.glob(".*.partial"):  # of a process that was killed
                scratch.unlink()
            yield
        finally:
            lock.release()


def read_description(path: Path) -> dict[str, Any] | None:
    """What `encode` recorded of the ids in a file. None if they are not there yet, or are damaged."""
    try:
        about = read_json(path.with_suffix(".json"))
        if file_checksum(path) == about["sha256"] and "unknown" in about:
            return about
        say(f"{path} is damaged, so it is made again.")
    except (OSError, ValueError, KeyError):
        pass
    return None


def id_type(tokenizer: Tokenizer) -> np.dtype[Any]:
    return np.min_scalar_type(len(tokenizer))


def encode_pieces(tokenizer: Tokenizer, pieces: list[str | None]) -> Array:
    """None stands for the end of a document."""
    ids: list[int] = []
    for piece in pieces:
        if piece is None:
            ids.append(tokenizer.vocab[END_OF_TEXT])
        else:
            ids += tokenizer.encode_piece(piece)
    return np.array(ids, id_type(tokenizer))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
