"""The data that the public functions are given: a task, files, or Python values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from npgpt.api.transfer import offering_alternatives
from npgpt.errors import UserError
from npgpt.settings.training import IN_MEMORY, Finetuning
from npgpt.tasks.own import read_own
from npgpt.tasks.problem import Dataset, sample_rows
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
    "similarity",
    "regression",
    "classes",
)


def read_dataset(settings: Finetuning, lists: Mapping[str, list[Any]]) -> Dataset:
    """Read and check all the data, before any model is fetched."""
    if settings.task:
        for name in OWN_DATA_SETTINGS:
            if getattr(settings, name):
                raise UserError(f"{flag(name)} is for your own data, and cannot go with --task.")
        with offering_alternatives(settings, data_is_missing=True):
            data = read_task(settings.task, settings.data_dir, settings.encoding)
    elif settings.train:
        for name in ("train", "dev"):
            if getattr(settings, name) == IN_MEMORY and name not in lists:
                raise UserError(
                    f"This run was given its {name} rows as a Python list. Resume it with the same list."
                )
        data = read_own(lists.get("train", settings.train), lists.get("dev", settings.dev), settings)
    else:
        raise UserError(
            f"Give --train FILE, or a task such as --task sst2. The tasks are {', '.join(TASKS)}."
        )

    problem, train = data.problem, sample_rows(data.train, settings.max_train, settings.seed)
    if not problem.labels:
        scores = problem.targets(train)
        problem = replace(problem, mean=float(scores.mean()), spread=float(scores.std()) or 1.0)
    dev_sets = {
        name: sample_rows(rows, settings.max_dev, settings.seed) for name, rows in data.dev_sets.items()
    }
    return Dataset(data.title, problem, train, dev_sets)


def in_memory(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Those of `train` and `dev` that are not files."""
    return {
        name: list(value)
        for name in ("train", "dev")
        if isinstance(value := settings.get(name), Iterable) and not isinstance(value, str)
    }


def texts_of(texts: Any, column: str | int | None) -> Iterable[str]:
    """What `score` and `embed` are given."""
    return [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else texts
