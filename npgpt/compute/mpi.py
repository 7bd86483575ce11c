"""Ranks that `mpiexec` or `srun` started. mpi4py adds up their arrays on CPUs, and NCCL on GPUs."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from npgpt.backend import ALONE, Ranks, Value
from npgpt.batch import Array
from npgpt.compute.resources import available_cores
from npgpt.errors import Stopped, UserError, first_line
from npgpt.terminal import console
from npgpt.terminal.commands import pip

ELEMENTS_AT_ONCE = 2**24  # MPI's counts have 32 bits, and it takes a scratch copy
OPT_OUT = "For separate runs, set NPGPT_MPI=0."
WAIT_FOR_LEADER = 3  # seconds that a failing rank holds back its message, in case the leader has the same
WAIT_FOR_LAUNCHER = 0.2  # seconds for the launcher to pass a message on


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        machine = self.world.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = machine.rank, machine.size
        self.allowed = allowed_cores()
        self.neighbours = machine.allgather(self.allowed)  # the same, for each rank on this machine

    def all_reduce(self, *arrays: Array) -> None:
        for array in arrays:
            if isinstance(array, np.ndarray):
                self.all_reduce_on_cpus(array)
            else:
                self.all_reduce_on_gpus(array)

    def all_reduce_on_cpus(self, array: Array) -> None:
        flat = array.reshape(-1)
        for start in range(0, len(flat), ELEMENTS_AT_ONCE):
            self.world.Allreduce(self.mpi.IN_PLACE, flat[start : start + ELEMENTS_AT_ONCE])

    def all_reduce_on_gpus(self, array: Any) -> None:
        communicator = self.nccl_communicator
        from cupy.cuda import get_current_stream, nccl

        address, stream = array.data.ptr, get_current_stream().ptr
        communicator.allReduce(address, address, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)

    @cached_property
    def nccl_communicator(self) -> Any:
        try:
            from cupy.cuda import nccl

            own_id = nccl.get_unique_id() if self.leads else None
        except (ImportError, AttributeError):
            raise UserError(
                f"Several GPUs need NCCL: {pip('install', 'nvidia-nccl-cu13')} (or -cu12)."
            ) from None
        leaders_id = self.world.bcast(own_id)
        return nccl.NcclCommunicator(self.size, leaders_id, self.rank)

    def gather(self, value: Value) -> list[Value]:
        return self.world.allgather(value)

    def wait(self) -> None:
        """MPI's own barrier spins, on cores that the leader may be tokenizing with."""
        arrived = self.world.Ibarrier()
        while not arrived.Test():
            time.sleep(0.002)

    def cores(self) -> int:
        """Cores are divided among the ranks that may run on them, and a container's quota among all."""
        available = available_cores()
        has_quota = available < len(self.allowed)
        if has_quota:
            sharing = len(self.neighbours)
        else:
            sharing = sum(1 for theirs in self.neighbours if theirs & self.allowed)
        return max(1, available // sharing)


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """The ranks of this job. An error in one of them ends them all, or the others would wait for ever."""
    size = launched_size()
    if size == 1 or os.environ.get("NPGPT_MPI") == "0":
        yield ALONE
        return
    ranks = join(size)
    console.silent = not ranks.leads
    try:
        yield ranks
    except Stopped:  # all the ranks agreed to stop, so none is left waiting
        raise
    except BaseException as error:
        abort(ranks, error)


def abort(ranks: MpiRanks, error: BaseException) -> None:
    """Report the error that is being handled, and end every rank."""
    if not ranks.leads:
        time.sleep(WAIT_FOR_LEADER)
    interrupted = isinstance(error, KeyboardInterrupt)
    if isinstance(error, UserError | OSError):
        label = "Error" if ranks.leads else f"Error in rank {ranks.rank}"
        print(f"{label}: {error}", file=sys.stderr)
    elif not interrupted:
        traceback.print_exc()
    sys.stderr.flush()
    time.sleep(WAIT_FOR_LAUNCHER)
    ranks.world.Abort(130 if interrupted else 2)


def launched_size() -> int:
    """How many ranks the launcher started, or 1 if there is no launcher."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:  # Open MPI
        return int(os.environ["OMPI_COMM_WORLD_SIZE"])
    if is_typed_in_slurm_shell():
        return 1
    for variable in ("PMI_SIZE", "SLURM_STEP_NUM_TASKS"):  # MPICH, srun
        if variable in os.environ:
            return int(os.environ[variable])
    return 1


def is_typed_in_slurm_shell() -> bool:
    """The shell of `srun --pty bash` has a launcher's variables, but a command typed in it runs once.

    Ranks that MPICH or srun starts from that shell inherit SLURM_PTY_PORT too, but have no terminal.
    """
    return "SLURM_PTY_PORT" in os.environ and any(os.isatty(descriptor) for descriptor in range(3))


def join(size: int) -> MpiRanks:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"{size} ranks need mpi4py ({first_line(error)}). Run {pip('install', 'mpi4py')}. {OPT_OUT}"
        ) from None
    if MPI.COMM_WORLD.size != size:
        raise UserError(
            f"The launcher started {size} ranks, but mpi4py sees {MPI.COMM_WORLD.size}. "
            f"Use the mpiexec of the MPI that mpi4py loads, or give srun its --mpi. {OPT_OUT}"
        )
    return MpiRanks(MPI)
