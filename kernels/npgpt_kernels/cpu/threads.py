"""One team of threads for everything.

A kernel's work is cut into parts, which are posted on a board in shared memory. Every thread takes the
next part until none is left, so a slow core holds nobody up, and no thread touches Python meanwhile.
The cuts depend only on the sizes and the number of threads, so a result repeats bit for bit.

BLAS's own threads would fight ours for the cores. So matrix products are cut into parts too, and BLAS
is held to one thread, only for as long as a kernel that calls it runs.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from npgpt_kernels.cpu.instructions import add, as_task, call_task, give_way, load, store
from npgpt_kernels.cpu.jit import cached, kernel
from npgpt_kernels.interface import Array

GRAIN = 16_000  # elements; sharing out fewer costs more than it saves
PARTS_PER_THREAD = 4
PATIENCE = 5_000  # looks at an empty board before a helper goes to sleep: a few milliseconds
BLAS_LOCK = threading.Lock()  # BLAS's thread count belongs to the whole process
# A fork waits for any running kernel, or the child's lock would stay shut.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=BLAS_LOCK.acquire, after_in_parent=BLAS_LOCK.release, after_in_child=BLAS_LOCK.release
    )

# The board's cells. Those that are watched or counted lie in cache lines of their own.
KERNEL, ARGUMENTS, PARTS, FAILED, AWAKE, UNCLAIMED, DONE, CELLS = 0, 1, 2, 3, 4, 16, 32, 48


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        with self.blas_on_one_thread():
            self.start_helpers()

    def start_helpers(self) -> None:
        """Under MKL or OpenMP each thread has a BLAS limit of its own, so each helper sets one.

        Elsewhere the limit is the process's. So this waits, and none can set it after it has been restored.
        """
        self.process, self.board = os.getpid(), np.zeros(CELLS, np.int64)
        self.helpers = ThreadPoolExecutor(max(self.count - 1, 1), "npgpt", limit_blas, (self.libraries,))
        started = threading.Barrier(self.count)
        try:
            for _ in range(self.count - 1):
                self.helpers.submit(started.wait)
            started.wait()
        finally:
            started.abort()  # after Ctrl-C, none is left waiting

    @contextmanager
    def blas_on_one_thread(self) -> Iterator[None]:
        with BLAS_LOCK:
            before = [library.get_num_threads() for library in self.libraries]
            try:
                limit_blas(self.libraries)
                yield
            finally:
                for library, count in zip(self.libraries, before, strict=True):
                    library.set_num_threads(count)

    def parts_for(self, elements: int) -> int:
        """Into how many parts a pass over so many elements is worth cutting."""
        return max(1, min(PARTS_PER_THREAD * self.count, elements // GRAIN)) if self.count > 1 else 1

    def run(self, function: Callable[..., None], parts: int, *arguments: object, blas: bool = False) -> None:
        """Call `function(part, parts, *arguments)` for every part, on this thread and the helpers.

        `blas` says that it calls BLAS. Setting BLAS's threads takes longer than a small kernel does.
        """
        with self.blas_on_one_thread() if blas or self.process != os.getpid() else BLAS_LOCK:
            if self.process != os.getpid():  # a fork copies no threads
                self.start_helpers()
            for _ in range(min(parts, self.count) - 1 - self.board[AWAKE]):
                count_in(self.board)
                self.helpers.submit(serve, self.board)
            if launcher(function)(self.board, parts, arguments):
                raise MemoryError  # nothing else can go wrong in a kernel


def limit_blas(libraries: list[Any]) -> None:
    for library in libraries:
        library.set_num_threads(1)


@kernel
def work(board: Array) -> bool:
    """Do one part, if there is one. The job cannot end, and so cannot change, while a part is claimed."""
    unclaimed = add(board, UNCLAIMED, -1) if load(board, UNCLAIMED) > 0 else 0
    if unclaimed <= 0:
        return False
    if call_task(board[KERNEL], board[PARTS] - unclaimed, board[PARTS], board[ARGUMENTS]):
        store(board, FAILED, 1)
    add(board, DONE, 1)
    return True


@cached
def count_in(board: Array) -> None:
    add(board, AWAKE, 1)


@cached
def serve(board: Array) -> None:
    """A helper's life, from waking to sleeping. Waking takes far longer than the gap between two ops."""
    looks = 0
    while looks < PATIENCE:
        looks = 0 if work(board) else looks + 1
        if looks:
            give_way()
    add(board, AWAKE, -1)


@cache
def launcher(function: Callable[..., None]) -> Callable[[Array, int, Any], bool]:
    """The compiled code that posts a kernel on the board, helps with it, and says whether it failed."""
    name, version = f"{function.__module__}:{function.__name__}", source_digest()

    def launch(board: Array, parts: int, arguments: Any) -> bool:
        version  # noqa: B018  Numba keys its cache by a closure's variables, and watches only this file
        board[KERNEL], board[ARGUMENTS] = as_task(name, arguments)
        board[PARTS], board[DONE], board[FAILED] = parts, 0, 0
        store(board, UNCLAIMED, parts)
        while load(board, DONE) < parts:
            if not work(board):
                give_way()
        return board[FAILED] != 0

    launch.__qualname__ = name.rpartition(".")[2].replace(":", "_")  # a cache file for each kernel
    return cached(launch)


@cache
def source_digest() -> str:
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
    ).hexdigest()
