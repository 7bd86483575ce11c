"""The cores and the memory that this process may use, which in a container are not the machine's."""

from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """By its affinity and its container's quota."""
    from loky import cpu_count

    return cpu_count()


def free_memory() -> int:
    free = psutil.virtual_memory().available
    try:
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        return min(free, int((CGROUP / "memory.max").read_text()) - int(usage["anon"]))
    except (OSError, ValueError, KeyError):  # no container, or no limit
        return free
