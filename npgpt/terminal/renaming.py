"""Putting one file in another's place, which Windows refuses while any program has either of them open."""

import time
from pathlib import Path

from npgpt.terminal import shell

ATTEMPTS = 100
SECONDS_BETWEEN_ATTEMPTS = 0.1


def rename(source: Path, target: Path) -> None:
    """As `Path.replace`. It outwaits a virus scanner, or a command that is reading a running job's model."""
    for _ in range(ATTEMPTS):
        try:
            source.replace(target)
            return
        except PermissionError:
            if not shell.ON_WINDOWS:
                raise
        time.sleep(SECONDS_BETWEEN_ATTEMPTS)
    raise PermissionError(f"{target.name} is read-only, or open in another program. Close it and try again")
