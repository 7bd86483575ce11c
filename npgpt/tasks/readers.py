"""A task's labelled rows."""

import numpy as np

from npgpt.errors import UserError
from npgpt.tasks.delimited import read_columns
from npgpt.tasks.demo import demo_rows
from npgpt.tasks.download import find_split
from npgpt.tasks.table import Task

Row = tuple[str, str]  # a text and its label


def read_split(task: Task, split: str, data_dir: str | None = None, encoding: str | None = None) -> list[Row]:
    if not task.folder:
        return demo_rows(split)
    path, rows = find_split(task, split, data_dir), []
    for line, (text, label) in read_columns(path, [task.text_column, task.label_column], encoding):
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
