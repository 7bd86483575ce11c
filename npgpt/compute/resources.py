"""The cores and the memory that this process may use, which in a container are not the machine's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
VERSIONS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}  # 2 and 1
MOST_THREADS = 64  # the OpenBLAS in SciPy's wheels is built for so many, and has buffers for few more


def available_cores() -> int:
    """By its affinity and its container's quota."""
    from loky import cpu_count

    return cpu_count()


def default_threads(cores: int | None = None) -> int:
    """One for each physical core, among a rank's logical `cores` or among all; or `OMP_NUM_THREADS`."""
    from loky import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list nested levels
    if asked.isdecimal() and int(asked):
        return min(int(asked), MOST_THREADS)
    physical = cpu_count(only_physical_cores=True)
    return min(max(1, cores * physical // cpu_count()) if cores else physical, MOST_THREADS)


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *room_in_cgroups()])


def room_in_cgroups() -> Iterator[int]:
    """What is left under the memory limit of this process's control group, and of each one around it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in VERSIONS:
            (limit, used), own = VERSIONS[controller], Path(name.lstrip("/"))
            for group in (CGROUP / controller / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError, KeyError):  # not visible from here, or no limit
                    usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                    yield int((group / limit).read_text()) - int(usage[used])
