"""Reading text files, plain or gzipped, as people save them."""

import gzip
import zlib
from collections.abc import Iterable
from pathlib import Path

import regex

from npgpt.console import say
from npgpt.errors import UserError

TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")  # what is taken from a folder, with or without .gz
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


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, without a byte-order mark, and with \\n for every line end."""
    from charset_normalizer import from_bytes

    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        # The threshold lets any text through, however odd: all that is asked is which encoding fits best.
        guess = None if encoding else from_bytes(raw, cp_isolation=ENCODINGS, threshold=10).best()
        text = raw.decode(encoding or (guess.encoding if guess else "utf_8"))
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not text in {error.encoding} at byte {error.start:,}. Mend it, or give --encoding."
        ) from None
    except (OSError, EOFError, zlib.error, LookupError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    if "\0" in text:
        raise UserError(f"{path} is not text: it holds zero bytes. Leave it out, or name its --encoding.")
    if guess and guess.encoding == "cp1252" and not text.isascii():
        say(f"{path.name} is not UTF-8, so it is read as Windows-1252; --encoding names another.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def strip_gutenberg(text: str) -> str:
    """A book without Project Gutenberg's header and licence; several books, if the file joins them."""
    header, *books = GUTENBERG_START.split(text)
    return "\n\n".join(GUTENBERG_END.split(book, maxsplit=1)[0].strip() for book in books or [header])
