"""Keeping two processes out of one folder."""

import errno
import sys
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock

from npgpt.terminal.console import warn


class NoLock:
    """A marker file would not do instead: it outlives a killed job, and would stop the job's resumption."""

    def acquire(self, timeout: float | None = None) -> None:
        pass

    def release(self) -> None:
        pass


def lock_in(folder: Path) -> BaseFileLock | NoLock:
    if can_lock(folder):
        return FileLock(folder / ".lock")
    warn(f"the file system of {folder} has no locks. See that no other process writes there.")
    return NoLock()


def can_lock(folder: Path) -> bool:
    """Some mounts of Lustre and NFS have no `flock`."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(prefix=".", dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
    return True
