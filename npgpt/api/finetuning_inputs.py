"""What a fine-tuning run starts from: its data, and the weights that it keeps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from npgpt.batch import Array
from npgpt.commands import command_line, flag
from npgpt.errors import DownloadError, UserError
from npgpt.params import Params
from npgpt.runs.folder import RunFolder
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder
from npgpt.settings import IN_MEMORY, Finetuning
from npgpt.tasks.own import read_own
from npgpt.tasks.problem import Dataset, sample_rows
from npgpt.tasks.readers import read_task
from npgpt.tasks.table import TASKS
from npgpt.tasks.transforms import SPECIAL_TOKENS, with_special_rows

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


def starting_point(run: RunFolder, settings: Finetuning) -> ModelFolder:
    """Once a run has a checkpoint, it no longer needs the model that it began from."""
    with offering_alternatives(settings, data_is_missing=False):
        source = ModelFolder(run.path if run.checkpoint.exists() else find_folder(settings.model))
    if isinstance(settings.transfer_layers, int) and settings.transfer_layers > source.config.layers:
        raise UserError(
            f"--transfer-layers is {settings.transfer_layers}, but the model has {source.config.layers}."
        )
    return source


def transferred(source: ModelFolder, params: Params, settings: Finetuning) -> Iterator[tuple[str, Array]]:
    """The pre-trained tensors to keep: the embeddings and the first blocks (§5). The head is always new."""
    if isinstance(settings.transfer_layers, str):
        return
    blocks = source.config.layers if settings.transfer_layers is None else settings.transfer_layers
    kept = ("embedding.", *(f"blocks.{block}." for block in range(blocks)))
    for name, param in params.named.items():
        if name == "embedding.tokens":
            tokens = source.read(name, (source.config.vocab_size, source.config.width))
            if not source.problem:  # a fine-tuned model has its special rows already
                noise = params.initial_value(name, settings.seed)[-SPECIAL_TOKENS:]
                tokens = with_special_rows(tokens[: len(source.tokenizer)], noise)
            yield name, tokens
        elif name.startswith(kept):
            yield name, source.read(name, param.shape)


def describe_transfer(kept: int | str, blocks: int) -> str:
    if isinstance(kept, str):
        return "Only its shape and tokenizer are kept: every weight starts afresh"
    return f"The embeddings are kept; {blocks - kept} of its {blocks} blocks start afresh"


@contextmanager
def offering_alternatives(settings: Finetuning, data_is_missing: bool) -> Iterator[None]:
    """When a download fails, say what to type instead."""
    try:
        yield
    except DownloadError as error:
        task, lines = settings.task, [str(error)]
        data = {
            "task": task,
            "train": settings.train,
            "data_dir": "DIR" if data_is_missing else settings.data_dir,
        }
        if task and data_is_missing:
            lines.append(f"With your own copy in DIR/{TASKS[task].folder}:")
            lines.append("  " + command_line("finetune", model=settings.model, **data))
        lines += [
            f"{'And with' if data_is_missing else 'With'} another model, by name or from a folder:",
            "  " + command_line("finetune", model="distilbert/distilgpt2", **data),
            "With no download at all:",
            "  " + command_line("pretrain", out="runs/docs"),
            "  " + command_line("finetune", task="demo", model="runs/docs"),
        ]
        raise DownloadError("\n".join(lines)) from None
