"""Holding Ctrl-C and SIGTERM back until a step is finished."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """A list that gains the number of each signal that arrives. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # A program that handles or ignores a signal itself goes on doing so.
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    in_main = threading.current_thread() is threading.main_thread()
    taken = {
        n: signal.signal(n, note)
        for n, handler in usual.items()
        if in_main and signal.getsignal(n) == handler
    }
    try:
        yield received
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
