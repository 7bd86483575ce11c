"""Reading a text file, plain or compressed, in UTF-8, UTF-16 or Windows-1252."""

import bz2
import gzip
import io
import lzma
import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from npgpt.errors import UserError
from npgpt.terminal.console import warn
from npgpt.text.signatures import refuse_other_formats

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK = 2**22  # bytes
LONGEST_LINE = 2**28  # characters, where a file is read by lines

# Large corpora are packed with `zstd --long`, whose window is past the default limit.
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
# UTF-8 that no text in Windows-1252 has by chance, as it may have the last two bytes of IRMÃ” or Spaß“.
SURELY_UTF_8 = re.compile(
    rb"""[\xc2\xc3] (?! (?<=[A-Z].) [\x85\x91-\x99\xa0\xa9\xab\xae\xbb] ) [\x80-\xbf]
      # an accent or a sign, unless it could be the end of a word in capitals, and a mark after it
    | [\xc4\xc5] (?<=[a-z].) [\x80-\xbf]  # as in Polish or Turkish; no capital follows a small letter
    | [\xc4\xc5] [\x80-\xbf] (?=[a-z])  # the same at the start of a word
    | \xe2[\x80-\x9f][\x80-\xbf] | \xf0\x9f  # curly quotes, dashes and symbols; emoji
    | [\xc2-\xef][\x80-\xbf]{1,2}[\xc2-\xef][\x80-\xbf]  # two letters in a row, as in other scripts
    """,
    re.VERBOSE | re.DOTALL,
)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in DECOMPRESSORS


def unpacking(file: BinaryIO, path: Path) -> Any:
    return DECOMPRESSORS[path.suffix.lower()](file) if is_compressed(path) else file


def suffix_of(path: Path) -> str:
    """In lower case, and without that of any compression: `.csv` for `A.CSV.gz`."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


class TextFile:
    """A file that can be read by lines or blocks, as often as needed. Messages call it by `name`.

    A mixture of UTF-8 and Windows-1252 is an error. With `allow_mixed`, all of it is read as the latter.
    """

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        errors: str | None = None,
        allow_mixed: bool = False,
        name: str | None = None,
    ) -> None:
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is a folder, a pipe or a device. Give a file, which can be read twice.")
        self.path = path
        self.name = name or str(path)
        self.suffix = suffix_of(path)
        self.given_encoding = encoding
        self.errors = errors
        self.allow_mixed = allow_mixed

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.parts(lambda file: file.readline(LONGEST_LINE + 1)), 1):
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{self.name}, line {number:,} is past the limit of {LONGEST_LINE:,} characters."
                )
            yield line.removeprefix("\ufeff")  # files that were joined each keep their byte-order mark

    def blocks(self) -> Iterator[str]:
        return self.parts(lambda file: file.read(BLOCK) + file.readline(BLOCK))  # to a line's end

    def parts(self, read: Callable[[TextIO], str]) -> Iterator[str]:
        """What each call of `read` gives, without a byte-order mark, and with \\n for every line end."""
        with self.explaining(), self.open() as binary:
            file = io.TextIOWrapper(binary, self.given_encoding or self.detected_encoding, self.errors)
            try:
                for number, part in enumerate(iter(lambda: read(file), "")):
                    if "\0" in part:
                        self.require_text_format()
                        raise UserError(
                            f"{self.name} is not text: it holds zero bytes. Leave it out, or give --encoding."
                        )
                    yield part if number else part.removeprefix("\ufeff")
            except UnicodeDecodeError as error:
                self.require_text_format()
                line = self.line_at(binary.tell() - len(error.object) + error.start)
                near = error.object[max(0, error.start - 20) : error.end + 20]
                raise UserError(
                    f"{self.name} is not text in {error.encoding} on line {line:,}, at {near!r}. "
                    "It is damaged, mixes two encodings or has another. "
                    "Fix the line, or give --encoding or --encoding-errors replace."
                ) from None

    @cached_property
    def detected_encoding(self) -> str:
        from charset_normalizer import from_bytes

        # These settings turn off its judging of the text, which takes "£5" in UTF-8 for Windows-1252.
        found = from_bytes(self.sample(), steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS)
        guess = found.best()
        if guess is None or (guess.encoding == "cp1252" and not self.allow_mixed and self.has_utf_8()):
            return "utf_8"  # the error will name the first line that is not
        if guess.encoding == "cp1252":
            warn(f"{self.name} is not UTF-8, so it is read as Windows-1252; --encoding names another.")
        return guess.encoding

    def sample(self) -> bytes:
        """The first block that is not plain ASCII, since that is where encodings differ."""
        with self.open() as file:
            while block := file.read(BLOCK):
                if b"\0" in block:  # as in UTF-16
                    return block
                if not block.isascii():  # with the rest of its last character
                    return block + bytes(takewhile(CONTINUATION.__contains__, file.read(3)))
        return b""

    def has_utf_8(self) -> bool:
        with self.open() as file:
            return any(map(SURELY_UTF_8.search, iter(lambda: file.read(BLOCK), b"")))

    def line_at(self, offset: int) -> int:
        with self.open() as file:
            return 1 + sum(file.read(min(BLOCK, offset - at)).count(b"\n") for at in range(0, offset, BLOCK))

    def require_text_format(self) -> None:
        if self.path.is_file() and not is_compressed(self.path):
            refuse_other_formats(self.path, self.name)

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.path.open("rb") as packed, unpacking(packed, self.path) as file:
            yield file

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a failure to read the file into a UserError."""
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"There is no file {self.name}.") from None
        except (OSError, LookupError, UnicodeError, *DAMAGED) as error:
            raise UserError(f"Cannot read {self.name}: {error}.") from None
