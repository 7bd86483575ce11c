"""Data parallelism. Each process, or rank, holds the whole model and takes a share of every batch.

The ranks add their gradients together, so each makes the same update as one process would.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from npgpt.batch import Array

Value = TypeVar("Value")


class Ranks:
    """A process by itself. compute/mpi.py has the kind for several."""

    rank, size = 0, 1
    local_rank, local_size = 0, 1  # among those on this machine

    @property
    def leads(self) -> bool:
        """One rank prepares the data, and writes to the run's folder."""
        return self.rank == 0

    def share(self, count: int) -> range:
        """This rank's part of range(count). It may be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def all_reduce(self, *arrays: Array) -> None:
        """Replace each array by its sum over the ranks."""

    def gather(self, value: Value) -> list[Value]:
        """Every rank's small value, in order."""
        return [value]

    def wait(self) -> None:
        """Until every rank has come this far."""

    def cores(self) -> int | None:
        """This rank's share of the machine's cores, if it has to share them."""
        return None

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        if not self.leads:
            self.wait()
        yield
        if self.leads:
            self.wait()


ALONE = Ranks()
