"""Running a tokenizer over a stream of text on several processes, in order and in bounded memory."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from npgpt.text.tokenizer import Tokenizer

Result = TypeVar("Result")

AHEAD = 3  # pieces in flight for each process
IDLE_SECONDS = 30  # a worker whose parent was killed ends after this
installed: list[Tokenizer] = []  # in a worker, its own copy, whose cache lasts from piece to piece


def map_pieces(
    function: Callable[[Tokenizer, str], Result], tokenizer: Tokenizer, pieces: Iterable[str], processes: int
) -> Iterator[Result]:
    if processes == 1:
        yield from (function(tokenizer, piece) for piece in pieces)
        return
    from loky import ProcessPoolExecutor  # unlike multiprocessing's, it does not rerun the user's script

    parts = type(tokenizer), tokenizer.vocab, tokenizer.merges
    with ProcessPoolExecutor(processes, timeout=IDLE_SECONDS, initializer=install, initargs=parts) as pool:
        running: deque[Future[Result]] = deque()
        for piece in pieces:
            running.append(pool.submit(apply, function, piece))
            if len(running) >= AHEAD * processes:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def install(kind: Callable[..., Tokenizer], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    installed.append(kind(*arguments))


def apply(function: Callable[[Tokenizer, str], Result], piece: str) -> Result:
    return function(installed[0], piece)
