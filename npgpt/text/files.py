"""Reading text files, plain or gzipped, as people save them."""

import gzip
import io
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import regex

from npgpt.console import say
from npgpt.errors import UserError

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")  # what is taken from a folder, with or without .gz
BLOCK = 2**22  # bytes
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # given more to choose from, the detector garbles some novels

# Project Gutenberg's markers. A title may run over onto a second line.
GUTENBERG_START = regex.compile(
    r"^\*{3} ?START OF TH(?:E|IS) PROJECT GUTENBERG(?:[^*]{0,300}\*{3}|.*)", regex.M | regex.I
)
GUTENBERG_END = regex.compile(
    r"^ *(?:\*{3} ?END OF TH(?:E|IS)|End of(?: the| this)?) Project Gutenberg", regex.M | regex.I
)


def find_files(paths: Iterable[str]) -> tuple[list[Path], list[Path]]:
    """The files named, and the text files under the folders named; then the folders' other files."""
    found, others = list[Path](), list[Path]()
    for path in map(Path, paths):
        if path.is_file():
            found.append(path)
        elif path.is_dir():
            for file in sorted(path.rglob("*")):
                if file.is_file() and not any(part[0] == "." for part in file.relative_to(path).parts):
                    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
                    (found if suffix in TEXT_SUFFIXES else others).append(file)
        elif path.exists():
            raise UserError(
                f"{path} is a pipe or a device, which a resumed run could not read again. Give a file."
            )
        else:
            raise UserError(f"There is no file or folder {path}.")
    return list(dict.fromkeys(found)), others


class TextFile:
    """A file, plain or gzipped, that can be read line by line as often as needed."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is a folder, a pipe or a device. Give a file, which can be read twice.")
        with self.explaining():
            self.encoding = encoding or self.detect_encoding()

    def lines(self) -> Iterator[str]:
        """Without a byte-order mark, and with \\n for every line end."""
        with self.explaining(), io.TextIOWrapper(self.open(), self.encoding) as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UserError(
                        f"{self.path} is not text: it holds zero bytes. Leave it out, or give --encoding."
                    )
                yield line.removeprefix("\ufeff") if number == 1 else line

    def open(self) -> Any:
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    def detect_encoding(self) -> str:
        """From the first block that is not plain ASCII, since that is where encodings differ."""
        from charset_normalizer import from_bytes

        with self.open() as file:
            while (block := file.read(BLOCK)) and block.isascii() and b"\0" not in block:
                pass
            block += b"" if b"\0" in block else file.readline(BLOCK)  # so that no character is cut in two
        # The threshold lets any text through, however odd. Bytes are not valid UTF-8 by chance.
        fitting = from_bytes(block, cp_isolation=ENCODINGS, threshold=math.inf)
        guess = min(fitting, key=lambda match: match.encoding != "utf_8", default=None)
        if guess and guess.encoding == "cp1252":
            say(f"{self.path.name} is not UTF-8, so it is read as Windows-1252; --encoding names another.")
        return guess.encoding if guess else "utf_8"

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            raise UserError(
                f"{self.path} is not text in {error.encoding}, at {near!r}. Mend it, or give --encoding."
            ) from None
        except FileNotFoundError:
            raise UserError(f"There is no file {self.path}.") from None
        except (OSError, EOFError, zlib.error, LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {self.path}: {error}.") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(TextFile(path, encoding).lines())


def strip_gutenberg(text: str) -> str:
    """A book without Project Gutenberg's header and licence; several books, if the file joins them."""
    header, *books = GUTENBERG_START.split(text)
    return "\n\n".join(GUTENBERG_END.split(book, maxsplit=1)[0].strip() for book in books or [header])
