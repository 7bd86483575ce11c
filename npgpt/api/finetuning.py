"""A fine-tuning run, from a task's files to a run folder. The loop itself is in training/finetuning.py."""

import hashlib
import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from npgpt.api.machine import check_kernels, computing, describe, machine_settings, plan_memory
from npgpt.api.model import Model, load
from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.commands import command_line
from npgpt.console import report_unknown, say
from npgpt.errors import DownloadError, UserError
from npgpt.heads import TaskHead
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.params import Params
from npgpt.presets import FINETUNING_RATE, finetuning_warmup, rate_for_width
from npgpt.runs.folder import RunFolder, open_run
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.monitor import Monitor
from npgpt.runs.plots import plot_curves
from npgpt.settings import Finetuning, parse
from npgpt.tasks.readers import read_task, sample_rows
from npgpt.tasks.table import TASKS
from npgpt.tasks.transforms import SPECIAL_TOKENS, Transformation, with_special_rows
from npgpt.training import finetuning
from npgpt.training.finetuning import Example
from npgpt.training.step import Recipe


def finetune(
    task: str | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Fine-tune a model on a task, and return it as it was after its best epoch.

    The settings are the flags of `npgpt finetune`, with underscores: `model="runs/books"`, `epochs=1`.
    """
    given = parse(Finetuning, {"task": task, **settings})
    with open_run("finetune", given.get("task", "finetune"), out, resume, given) as (run, values):
        chosen = Finetuning(**values)
        if not run.result.exists():
            with computing(chosen) as backend:
                train(run, chosen, backend)
    return load(run.path, **machine_settings(chosen))


def train(run: RunFolder, settings: Finetuning, backend: Backend) -> None:
    if settings.task is None:
        raise UserError(f"Name a task: --task {' or --task '.join(TASKS)}.")
    task, resuming = TASKS[settings.task], run.checkpoint.exists()
    with offering_alternatives(settings, data_is_missing=True):
        train_rows, dev_rows = read_task(task, settings.data_dir, settings.encoding)
    train_rows = sample_rows(train_rows, settings.max_train, settings.seed)
    dev_rows = sample_rows(dev_rows, settings.max_dev, settings.seed)
    with offering_alternatives(settings, data_is_missing=False):
        source = starting_point(run, settings)
    tokenizer = source.tokenizer

    started = time.perf_counter()
    transform = Transformation(tokenizer, source.config.context)
    examples, dev = (
        [Example(transform(text), task.labels.index(label)) for text, label in rows]
        for rows in (train_rows, dev_rows)
    )
    setup_seconds = time.perf_counter() - started

    config = replace(source.config, dropout=settings.dropout, vocab_size=len(tokenizer) + SPECIAL_TOKENS)
    network = Transformer(Params(backend), config)
    head = TaskHead(network.params, config, len(task.labels))
    lengths = [len(example.ids) for example in examples + dev]
    micro_batch, plan = plan_memory(
        network, settings.batch_size, settings.micro_batch, sum(lengths) / len(lengths), max(lengths)
    )
    steps = settings.epochs * math.ceil(len(examples) / settings.batch_size)
    rate = settings.lr or rate_for_width(FINETUNING_RATE, config.width)
    warmup = finetuning_warmup(steps) if settings.warmup is None else settings.warmup
    recipe = Recipe(steps, settings.batch_size, rate, warmup, settings.seed, micro_batch)
    say(f"Model   {settings.model}, {describe(network)}")
    say(f"Task    {task.title}: {len(examples):,} + {len(dev):,} dev examples, {sum(lengths):,} tokens")
    report_unknown([example.ids for example in examples + dev], tokenizer.unknown_id)
    transform.report()
    say(f"Recipe  {steps:,} steps of {settings.batch_size}; epochs {settings.epochs}; peak rate {rate:.3g}")
    say(f"Machine {plan}")
    say(f"Folder  {run.path}")

    check_kernels(backend, settings, config)
    network.params.allocate()
    if not resuming:
        network.params.load(transferred(source, network.params, settings), settings.seed)
    fingerprint = hashlib.sha256(json.dumps([train_rows, dev_rows]).encode()).hexdigest()
    run.begin(replace(settings, lr=rate, warmup=warmup, micro_batch=micro_batch), fingerprint)
    monitor = Monitor(run, Adam(network.params), settings.save_every, setup_seconds)

    def measure() -> dict[str, float]:
        scores = finetuning.task_scores(network, head, [example.ids for example in dev], micro_batch)
        return {"accuracy": float(np.mean(scores.argmax(axis=1) == [example.label for example in dev]))}

    def save_model() -> None:
        write_model(run.path, network, tokenizer, {"name": settings.task, "labels": task.labels})

    def save_unless_best_is_kept() -> None:
        if monitor.progress.best is None:
            save_model()

    updates = finetuning.finetune(network, head, monitor.optimizer, examples, recipe, settings.lm_weight)
    for step in monitor.follow(updates, steps, save_unless_best_is_kept):
        if step % (steps // settings.epochs) == 0:
            row, best = monitor.evaluate(measure), monitor.progress.best
            say(f"Epoch {step * settings.epochs // steps}: dev accuracy {row['accuracy']:.4f}")
            if best is None or row["accuracy"] > best["accuracy"]:
                monitor.check_weights()
                monitor.progress.best = row
                save_model()

    assert monitor.progress.best is not None
    plot_curves(run, f"Fine-tuning on {task.title}: {run.path.resolve().name}")
    run.finish(
        {
            "task": settings.task,
            "train_examples": len(examples),
            "dev_examples": len(dev),
            "labels": dict(sorted(Counter(label for _, label in train_rows + dev_rows).items())),
            "dev": {"accuracy": monitor.progress.best["accuracy"]},
            "seconds": monitor.seconds,
        }
    )


def starting_point(run: RunFolder, settings: Finetuning) -> ModelFolder:
    """Once a run has a checkpoint, it no longer needs the model that it began from."""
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
            if not source.task:  # a fine-tuned model has its special rows already
                noise = params.initial_value(name, settings.seed)[-SPECIAL_TOKENS:]
                tokens = with_special_rows(tokens[: len(source.tokenizer)], noise)
            yield name, tokens
        elif name.startswith(kept):
            yield name, source.read(name, param.shape)


@contextmanager
def offering_alternatives(settings: Finetuning, data_is_missing: bool) -> Iterator[None]:
    """When a download fails, say what to type instead."""
    try:
        yield
    except DownloadError as error:
        task, lines = str(settings.task), [str(error)]
        data_dir = "DIR" if data_is_missing else settings.data_dir
        if data_is_missing:
            lines.append(f"With your own copy in DIR/{TASKS[task].folder}:")
            lines.append("  " + command_line("finetune", task=task, model=settings.model, data_dir=data_dir))
        lines += [
            f"{'And with' if data_is_missing else 'With'} another model, by name or from a folder:",
            "  " + command_line("finetune", task=task, model="distilbert/distilgpt2", data_dir=data_dir),
            "With no download at all:",
            "  " + command_line("pretrain", out="runs/docs"),
            "  " + command_line("finetune", task="demo", model="runs/docs"),
        ]
        raise DownloadError("\n".join(lines)) from None
