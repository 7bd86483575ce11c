"""Reading text files, plain or compressed, as people save them."""

import bz2
import gzip
import io
import lzma
import math
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from npgpt.errors import UserError
from npgpt.terminal.console import warn

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK = 2**22  # bytes
# Large dumps are packed with `zstd --long`.
LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: zstd.open(file, options=LONG_WINDOW),
}
DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # given more to choose from, the detector garbles some novels
CONTINUATION = range(0x80, 0xC0)  # the bytes of a UTF-8 character after its first
LONGEST_LINE = 2**28  # characters, where a file is read by lines
OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive, a Word document or a misnamed spreadsheet",
    b"\xd0\xcf\x11\xe0": "an old Word document, or a locked or misnamed spreadsheet",
    b"PAR1\x15": "Parquet under another name",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"<?xml ": "XML",
    b"<!DOCTYPE html": "a web page",
    b"SQLite format 3": "an SQLite database",
    b"ARROW1": "an Arrow or Feather file",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"$FL2": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"\x1f\x8b": "a gzip archive whose name lacks .gz",
    b"BZh91AY": "a bzip2 archive whose name lacks .bz2",
    b"\xfd7zXZ": "an xz archive whose name lacks .xz",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive whose name lacks .zst",
} | {bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)}  # by their first bytes


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in DECOMPRESSORS


def unpacking(file: BinaryIO, path: Path) -> Any:
    return DECOMPRESSORS[path.suffix.lower()](file) if is_compressed(path) else file


def suffix_of(path: Path) -> str:
    """In lower case, and before that of any compression."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def refuse_other_formats(path: Path) -> None:
    if path.is_file() and not is_compressed(path):
        with path.open("rb") as file:
            start = file.read(16)
        for signature, kind in OTHER_FORMATS.items():
            if start.startswith(signature):
                raise UserError(f"{path} is {kind}, which npgpt does not read. Save it as CSV or plain text.")


def list_files(paths: Iterable[str]) -> dict[Path, bool]:
    """The files named and those under the folders named, each with whether it was named itself."""
    found: dict[Path, bool] = {}
    for path in map(Path, paths):
        if path.is_file():
            found[path] = True
        elif path.is_dir():
            for file in sorted(path.rglob("*")):
                if file.is_file() and not any(part[0] == "." for part in file.relative_to(path).parts):
                    found.setdefault(file, False)
        elif path.exists():
            raise UserError(
                f"{path} is a pipe or a device, which a resumed run could not read again. Give a file."
            )
        else:
            raise UserError(f"There is no file or folder {path}.")
    return found


def restore_utf_8(line: str) -> str:
    """One stray byte makes a file of UTF-8 pass for Windows-1252, where "café" reads as "cafÃ©"."""
    from ftfy import fix_encoding

    return line if line.isascii() else fix_encoding(line)


class TextFile:
    """A file, plain or compressed, that can be read by lines or blocks as often as needed."""

    def __init__(
        self, path: Path, encoding: str | None = None, errors: str | None = None, repair: bool = True
    ) -> None:
        self.path, self.given_encoding, self.errors, self.repair = path, encoding, errors, repair
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is a folder, a pipe or a device. Give a file, which can be read twice.")

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.parts(lambda file: file.readline(LONGEST_LINE + 1)), 1):
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{self.path}, line {number:,} is past the limit of {LONGEST_LINE:,} characters."
                )
            yield line

    def blocks(self) -> Iterator[str]:
        return self.parts(lambda file: file.read(BLOCK) + file.readline(BLOCK))  # to a line's end

    def parts(self, read: Callable[[TextIO], str]) -> Iterator[str]:
        """Without a byte-order mark, and with \\n for every line end."""
        with self.explaining(), self.open() as binary:
            file = io.TextIOWrapper(binary, self.given_encoding or self.detected_encoding, self.errors)
            may_be_mixed = self.repair and not self.given_encoding and file.encoding == "cp1252"
            try:
                for number, part in enumerate(iter(lambda: read(file), "")):
                    if "\0" in part:
                        raise self.not_text(
                            "is not text: it holds zero bytes. Leave it out, or give --encoding."
                        )
                    if may_be_mixed:
                        part = "\n".join(map(restore_utf_8, part.split("\n")))
                    yield part if number else part.removeprefix("\ufeff")
            except UnicodeDecodeError as error:
                line = self.line_at(binary.tell() - len(error.object) + error.start)
                near = error.object[max(0, error.start - 20) : error.end + 20]
                raise self.not_text(
                    f"is not text in {error.encoding} on line {line:,}, at {near!r}. "
                    "Fix it, or give --encoding or --encoding-errors replace."
                ) from None

    def not_text(self, problem: str) -> UserError:
        refuse_other_formats(self.path)
        return UserError(f"{self.path} {problem}")

    def line_at(self, offset: int) -> int:
        with self.open() as file:
            return 1 + sum(file.read(min(BLOCK, offset - at)).count(b"\n") for at in range(0, offset, BLOCK))

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.path.open("rb") as packed, unpacking(packed, self.path) as file:
            yield file

    @cached_property
    def detected_encoding(self) -> str:
        """From the first block that is not plain ASCII, since that is where encodings differ."""
        from charset_normalizer import from_bytes

        with self.open() as file:
            while (block := file.read(BLOCK)) and block.isascii() and b"\0" not in block:
                pass
            if b"\0" not in block:  # so that no character of UTF-8 is cut in two
                block += bytes(takewhile(CONTINUATION.__contains__, file.read(3)))
        # These settings turn off its judging of the text, which takes "£5" in UTF-8 for Windows-1252.
        guess = from_bytes(block, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS).best()
        if guess and guess.encoding == "cp1252":
            warn(f"{self.path.name} is not UTF-8, so it is read as Windows-1252; --encoding names another.")
        return guess.encoding if guess else "utf_8"

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"There is no file {self.path}.") from None
        except (OSError, LookupError, UnicodeError, *DAMAGED) as error:
            raise UserError(f"Cannot read {self.path}: {error}.") from None
