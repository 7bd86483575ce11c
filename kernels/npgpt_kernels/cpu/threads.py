"""One pool of threads for everything.

BLAS's own threads spin while they wait, and would fight ours for the cores. So matrix products are
split over our threads too, and BLAS is held to one thread, only for as long as a kernel runs.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from threadpoolctl import ThreadpoolController

GRAIN = 100_000  # elements; waking a thread for fewer costs more than it saves
BLAS_LOCK = threading.Lock()  # BLAS's thread count belongs to the whole process


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self.executor = ThreadPoolExecutor(max(count - 1, 1), "npgpt")
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers

    def parts_for(self, elements: int) -> int:
        """How many threads are worth waking for a pass over so many elements."""
        return max(1, min(self.count, elements // GRAIN))

    def run(self, kernel: Callable[..., None], parts: int, *arguments: object) -> None:
        """Call `kernel(part, parts, *arguments)` for every part at once. A fixed split repeats exactly."""
        with BLAS_LOCK:
            before = [library.get_num_threads() for library in self.libraries]
            for library in self.libraries:
                library.set_num_threads(1)
            others = [self.executor.submit(kernel, part, parts, *arguments) for part in range(1, parts)]
            try:
                kernel(0, parts, *arguments)
            finally:
                wait(others)
                for library, count in zip(self.libraries, before, strict=True):
                    library.set_num_threads(count)
        for other in others:
            other.result()
