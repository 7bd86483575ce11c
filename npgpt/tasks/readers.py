"""A task's labelled rows."""

from pathlib import Path

import numpy as np

from npgpt.console import say
from npgpt.errors import UserError
from npgpt.tasks.delimited import read_columns
from npgpt.tasks.demo import demo_rows
from npgpt.tasks.download import find_split, find_task
from npgpt.tasks.table import Task

Row = tuple[str, str]  # a text and its label


def read_task(
    task: Task, data_dir: str | None = None, encoding: str | None = None
) -> tuple[list[Row], list[Row]]:
    """The training rows and the dev rows."""
    if not task.folder:
        return demo_rows("train"), demo_rows("dev")
    folder = find_task(task, data_dir)
    say(f"Reading {task.title} from {folder}")
    return read_rows(task, find_split(folder, "train"), encoding), read_rows(
        task, find_split(folder, "dev"), encoding
    )


def read_rows(task: Task, path: Path, encoding: str | None = None) -> list[Row]:
    rows = []
    for line, (text, label) in read_columns(path, [task.text_column, task.label_column], encoding):
        label = label.removesuffix(".0")  # as pandas writes whole numbers in a column of floats
        if label not in task.labels:
            raise UserError(f"{path}, line {line}: the label is {label!r}, not {' or '.join(task.labels)}.")
        rows.append((text, label))
    if not rows:
        raise UserError(f"{path} has no rows.")
    return rows


def sample_rows(rows: list[Row], most: int | None, seed: int) -> list[Row]:
    """A seeded sample, in the file's order."""
    if most is None or most >= len(rows):
        return rows
    return [rows[index] for index in np.sort(np.random.default_rng(seed).permutation(len(rows))[:most])]
