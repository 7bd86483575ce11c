"""Notes and progress bars. They go to stderr; stdout is kept for results."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm

TOO_MANY_UNKNOWN = 0.01
quiet = False  # in every rank but the first


class Stderr:
    """Ctrl-C also ends a `tee` that reads the notes, and that must not keep a run from saving."""

    def write(self, text: str) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


STDERR: Any = Stderr()


def say(note: str) -> None:
    if not quiet:
        tqdm.write(note, file=STDERR)


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar that, in a log file, is redrawn only twice a minute."""
    return tqdm(
        desc=description,
        file=STDERR,
        disable=quiet,
        total=total,
        initial=initial,
        unit=unit,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        dynamic_ncols=True,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total} {unit}{postfix}, {remaining} left",
    )


def report_unknown(share: float) -> None:
    say(f"        {share:.2%} of the tokens are unknown")
    if share > TOO_MANY_UNKNOWN:
        say("Warning: the tokenizer lacks characters of this text. One learned with --byte-level loses none.")


def report_cut(examples: int, context: int) -> None:
    if examples:
        say(f"        Examples cut to fit the context of {context:,} tokens: {examples:,}")
