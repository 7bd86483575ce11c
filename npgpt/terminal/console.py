"""Notes, warnings and progress bars. They go to stderr; stdout is kept for results."""

import inspect
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tqdm import tqdm

from npgpt.terminal.streams import STDERR

TOO_MANY_UNKNOWN = 0.01  # of the tokens
BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} {unit}{postfix}, {remaining} left"
LINE_FORMAT = "{desc} {percentage:.0f}%, {n}/{total} {unit}{postfix}, {remaining} left"
QUIET = ContextVar("quiet", default=False)
COLLECTORS = ContextVar[tuple[list[str], ...]]("collectors", default=())
PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
silent = False  # true in every MPI rank but the first
in_command = False  # a command prints its warnings, and the Python API raises them as UserWarning


@contextmanager
def quietly(on: bool) -> Iterator[None]:
    """If `on`, only warnings are shown inside this block."""
    token = QUIET.set(on or QUIET.get())
    try:
        yield
    finally:
        QUIET.reset(token)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """A list that gains each warning given inside this block. A repeated warning is dropped."""
    collected: list[str] = []
    token = COLLECTORS.set((*COLLECTORS.get(), collected))
    try:
        yield collected
    finally:
        COLLECTORS.reset(token)


def show(line: str) -> None:
    if STDERR.isatty():
        tqdm.write(line, file=STDERR)  # above any progress bar
    else:
        STDERR.write(line + "\n")


def say(note: str) -> None:
    if not (silent or QUIET.get()):
        show(note)


def warn(message: str) -> None:
    """For whatever is dropped, cut or reinterpreted. `--quiet` keeps it. In Python it is a UserWarning."""
    collectors = COLLECTORS.get()
    if silent:
        return
    if collectors and message in collectors[-1]:  # it has been given already
        return
    for collected in collectors:
        collected.append(message)
    if in_command:
        show(f"Warning: {message}")
    else:
        warnings.warn(message, UserWarning, stacklevel=callers_level())


def callers_level() -> int:
    """The `stacklevel` of the code that called npgpt, so that a warning points at the user's own line."""
    frame = inspect.currentframe()
    level = outermost = 0
    while frame:
        if frame.f_code.co_filename.startswith(PACKAGE):
            outermost = level
        frame = frame.f_back
        level += 1
    return outermost + 1


@contextmanager
def running_a_command(quiet: bool) -> Iterator[None]:
    """Inside this block, each warning is printed on stderr, once."""
    global in_command
    before = in_command
    in_command = True
    try:
        with quietly(quiet), collecting_warnings():
            yield
    finally:
        in_command = before


class Lines(tqdm):  # type: ignore[type-arg]
    """Progress for a log file or a notebook, where nothing can be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            STDERR.write(f"{self}\n")


def progress_bar(
    description: str, total: int, unit: str, initial: int = 0, brief: bool = False
) -> "tqdm[Any]":
    """A bar in a terminal, and elsewhere a line twice a minute. A `brief` one shows only if it is slow."""
    options: dict[str, Any] = {
        "desc": description,
        "total": total,
        "unit": unit,
        "initial": initial,
        "file": STDERR,
        "disable": silent or QUIET.get(),
        "delay": 1 if brief else 0,
        "miniters": 1,
    }
    if STDERR.isatty():
        return tqdm(bar_format=BAR_FORMAT, mininterval=0.2, leave=not brief, dynamic_ncols=True, **options)
    return Lines(bar_format=LINE_FORMAT, mininterval=30, leave=False, position=0, **options)


def report_unknown(share: float) -> None:
    say(f"        {share:.2%} of the tokens are unknown")
    if share > TOO_MANY_UNKNOWN:
        warn(
            f"the tokenizer lacks characters of this text, so {share:.1%} of its tokens are unknown. "
            "One learned with --byte-level loses none."
        )


def report_cut(what: str, count: int, context: int) -> None:
    if count:
        warn(f"{what} to fit the context of {context:,} tokens: {count:,}.")


def report_lost_starts(what: str, lengths: Iterable[int], context: int) -> None:
    report_cut(f"{what} that lose their start", sum(length > context for length in lengths), context)
