"""A run's log: a line of JSON for each step. A long run's is never all in memory."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.runs.storage import reading, writing


def append_rows(path: Path, rows: list[dict[str, Any]], sync: bool = False) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def cut_after(path: Path, step: int) -> None:
    """Forget the steps after a checkpoint, which are about to be taken again."""
    if not path.exists():
        return append_rows(path, [])
    with writing(path), path.open("rb+") as file:
        reached, number = 0, 0
        while reached < step and (line := file.readline()):
            number += 1
            try:
                before, reached = reached, int(json.loads(line)["step"])
            except (ValueError, KeyError, TypeError):
                break
            if reached > step:  # the log was begun again after this checkpoint
                file.seek(-len(line), os.SEEK_CUR)
            elif not line.endswith(b"\n") or before not in (0, reached - 1):
                reached = 0
                break
        if number and reached < step:
            raise UserError(
                f"{path} is damaged at line {number:,}. Move it away and resume: "
                "the weights are safe, and the curves will start from here."
            )
        file.truncate()


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    with reading(path), path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)
