"""The data that the public functions are given: a task, files, or Python values."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from npgpt.api.alternatives import offering_alternatives
from npgpt.errors import UserError
from npgpt.settings.data import Tables
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.training import IN_MEMORY
from npgpt.tables.columns import guess_texts, label_columns, warn_of_unused
from npgpt.tables.items import DEV_SPLITS, TRAIN_SPLITS, as_items
from npgpt.tables.reader import open_table
from npgpt.tasks.answer_tables import answer_column
from npgpt.tasks.answers import Conversations, read_conversations
from npgpt.tasks.holdout import Start
from npgpt.tasks.own import read_own
from npgpt.tasks.own_tables import are_paths
from npgpt.tasks.problem import Answering, Dataset, Problem, sample_rows
from npgpt.tasks.readers import read_task
from npgpt.tasks.table import TASKS
from npgpt.terminal.commands import flag

OWN_DATA_SETTINGS = (
    "train",
    "dev",
    "text",
    "label",
    "choices",
    "header",
    "separator",
    "quote",
    "sheet",
    "similarity",
    "regression",
    "classes",
)
STAND_INS: dict[str, Any] = {"train": [IN_MEMORY], "dev": IN_MEMORY}  # in run.json, for rows given in Python


def read_dataset(
    settings: Finetuning,
    lists: Mapping[str, list[Any]],
    find_start: Callable[[], Start] = Start,
    posed: Problem | Answering | None = None,
) -> Dataset:
    """Read and check all the data. `posed` is what the starting model was fine-tuned for."""
    if settings.task:
        for name in OWN_DATA_SETTINGS:
            if getattr(settings, name):
                raise UserError(f"{flag(name)} is for your own data, and cannot go with --task.")
        with offering_alternatives(settings, data_is_missing=True):
            data = read_task(settings.task, settings.data_dir, settings.encoding, settings.encoding_errors)
    elif settings.train:
        old = posed if isinstance(posed, Problem) and posed.columns else None
        data = read_own(*own_tables(settings, lists), settings, find_start, old)
    else:
        raise UserError(
            f"Give --train FILE, or a task such as --task sst2. The tasks are {', '.join(TASKS)}."
        )

    problem = data.problem
    train = sample_rows(data.train, settings.max_train, settings.seed)
    if not problem.labels:
        scores = problem.targets(train)
        problem = replace(problem, mean=float(scores.mean()), spread=float(scores.std()) or 1.0)
    dev_sets = {
        name: sample_rows(rows, settings.max_dev, settings.seed) for name, rows in data.dev_sets.items()
    }
    return Dataset(data.title, problem, train, dev_sets)


def read_answers(
    settings: Finetuning,
    lists: Mapping[str, list[Any]],
    find_start: Callable[[], Start] = Start,
    posed: Problem | Answering | None = None,
) -> Conversations | None:
    """Read and check prompts and answers. None if the data holds labels."""
    train, dev = own_tables(settings, lists)
    old = posed if isinstance(posed, Answering) else None
    answer = answer_column(train, settings, posed)
    return read_conversations(train, dev, answer, settings, find_start, old) if answer else None


def own_tables(settings: Finetuning, lists: Mapping[str, list[Any]]) -> tuple[Any, Any]:
    """What to train on, and the dev set."""
    for name, stand_in in STAND_INS.items():
        if getattr(settings, name) == stand_in and name not in lists:
            raise UserError(
                f"This run was given its {name} rows in Python. Resume it with the same list or table."
            )
    return lists.get("train", settings.train), lists.get("dev", settings.dev)


def fingerprint_of(*parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for rows in parts:
        for row in rows:
            digest.update(json.dumps(row).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def in_memory(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Those of `train` and `dev` that are not files, as lists of their rows."""
    lists, sheet = {}, settings.get("sheet")
    for name, splits in {"train": TRAIN_SPLITS, "dev": DEV_SPLITS}.items():
        value = settings.get(name)
        if not isinstance(value, str | os.PathLike | None):
            items = as_items(value, [sheet] if sheet else splits)
            are_frames = [hasattr(item, "columns") for item in items]
            if any(are_frames):
                if not all(are_frames):
                    raise UserError(f"{name} mixes DataFrames with other things. Give all as DataFrames.")
                items = [row for table in items for row in as_items(table)]
            lists[name] = items
    if are_paths(lists.get("train")):
        del lists["train"]
    return lists


def texts_of(texts: Any, column: str | int | None) -> Iterable[str]:
    """What `score` and `embed` are given: a text, some texts, or a table in memory or at a `Path`."""
    names = [] if column is None else [str(column)]
    if isinstance(texts, os.PathLike):
        table = open_table(texts, Tables(), names, bare=True)
    else:
        items = as_examples(texts)
        if not items or (column is None and not isinstance(items[0], Mapping)):
            return items
        table = open_table(items, Tables(header="no"))
    columns = table.find(*names)
    if not columns:
        labels = label_columns(table, None)
        columns = guess_texts(table, labels, (1,))
        warn_of_unused(table, columns, labels)
    if len(columns) > 1:
        raise UserError(f"{column!r} is a list, but each row must have one text.")
    return [table.texts(record, columns)[0] for record in table.rows(keep_empty=True)]


def as_examples(data: Any) -> list[Any]:
    """One text, or the items of a list or a table."""
    if not isinstance(data, str):
        return as_items(data)
    refuse_file_name(data)
    return [data]


def refuse_file_name(text: str) -> None:
    if names_a_file(text):
        raise UserError(
            f"{text!r} could be a text or a file. Give pathlib.Path({text!r}) for the file's rows, "
            f"or [{text!r}] for the text."
        )


def names_a_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text) if text.startswith("~/") else text)
