"""A fine-tuning run, from its data to a run folder. The loop itself is in training/finetuning.py."""

import hashlib
import json
import math
import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from npgpt.api.datasets import in_memory, read_dataset
from npgpt.api.machine import (
    check_kernels,
    computing,
    describe,
    for_inference,
    new_network,
    plan_memory,
    resumed,
)
from npgpt.api.model import Model, load
from npgpt.api.transfer import describe_transfer, starting_point, transferred
from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.heads import TaskHead
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.ranks import ALONE, Ranks
from npgpt.runs.folder import RunFolder, open_run
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.monitor import Monitor
from npgpt.runs.plots import plot_curves
from npgpt.runs.task_plots import plot_answers
from npgpt.settings.options import parse
from npgpt.settings.presets import FINETUNING_RATE, finetuning_warmup, rate_for_width
from npgpt.settings.training import IN_MEMORY, Finetuning
from npgpt.tasks import metrics
from npgpt.tasks.problem import Dataset
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import report_cut, report_unknown, say
from npgpt.text.tokenizer import Tokenizer
from npgpt.training import finetuning
from npgpt.training.finetuning import Example
from npgpt.training.step import Recipe
from npgpt.transforms import SPECIAL_TOKENS, Transformation


def finetune(
    task: str | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Fine-tune a model on a task or on `train`, and return it as it was after its best epoch.

    The settings are the flags of `npgpt finetune`, with underscores: `model="runs/books"`, `epochs=1`.
    `train` and `dev` are files, or lists of dictionaries or of tuples that end with the label.
    """
    folder, chosen = finetune_into(out, resume, {"task": task, **settings})
    return load(folder, **for_inference(chosen))


def finetune_into(
    out: str | os.PathLike[str] | None, resume: bool, settings: dict[str, Any], ranks: Ranks = ALONE
) -> tuple[Path, Finetuning]:
    lists = in_memory(settings)
    given = parse(Finetuning, settings | dict.fromkeys(lists)) | dict.fromkeys(lists, IN_MEMORY)
    name = (
        given.get("task") or Path(given.get("train", IN_MEMORY)).name.split(".")[0].strip("<>") or "finetune"
    )
    with open_run("finetune", name, out, resume, given, ranks) as (run, values):
        chosen = Finetuning(**values)
        if not run.result.exists():
            with computing(resumed(chosen) if run.log.exists() else chosen, ranks, training=True) as backend:
                with ranks.leader_first():  # these may download
                    data, source = read_dataset(chosen, lists), starting_point(run, chosen)
                train(run, chosen, backend, data, source)
    return run.path, chosen


def train(run: RunFolder, settings: Finetuning, backend: Backend, data: Dataset, source: ModelFolder) -> None:
    problem, tokenizer = data.problem, source.tokenizer

    started = time.perf_counter()
    transform = Transformation(tokenizer, source.config.context, problem.kind)
    targets = problem.targets(data.train)
    targets = targets if problem.labels else (targets - problem.mean) / problem.spread
    examples = [
        Example(transform(row.texts), target) for row, target in zip(data.train, targets, strict=True)
    ]
    dev_inputs = {name: [transform(row.texts) for row in rows] for name, rows in data.dev_sets.items()}
    setup_seconds = time.perf_counter() - started

    config = replace(source.config, dropout=settings.dropout, vocab_size=len(tokenizer) + SPECIAL_TOKENS)
    network = new_network(backend, config)
    head = TaskHead(network.params, config, problem.outputs, problem.kind == "choice")
    inputs = [example.sequences for example in examples] + [
        each for part in dev_inputs.values() for each in part
    ]
    lengths = [sum(map(len, sequences)) for sequences in inputs]
    micro_batch, plan = plan_memory(
        network, settings.batch_size, settings.micro_batch, sum(lengths) / len(lengths), max(lengths)
    )
    steps = settings.epochs * math.ceil(len(examples) / settings.batch_size)
    rate = settings.lr or rate_for_width(FINETUNING_RATE, config.width)
    warmup = finetuning_warmup(steps) if settings.warmup is None else settings.warmup
    recipe = Recipe(steps, settings.batch_size, rate, warmup, settings.seed, micro_batch)
    say(f"Model   {settings.model}, {describe(network)}")
    if settings.transfer_layers is not None and not run.checkpoint.exists():
        say(f"        {describe_transfer(settings.transfer_layers, config.layers)}")
    say(f"Task    {data.title}: {problem.summary}")
    say(f"        {len(examples):,} training and {len(data.dev):,} dev examples, {sum(lengths):,} tokens")
    unknown = sum(ids.tolist().count(tokenizer.unknown_id) for sequences in inputs for ids in sequences)
    report_unknown(unknown / sum(lengths))
    report_cut(transform.cut, transform.context)
    say(f"Recipe  {steps:,} steps of {settings.batch_size}; epochs {settings.epochs}; peak rate {rate:.3g}")
    say(f"Machine {plan}")
    say(f"Folder  {run.path}")

    check_kernels(backend, settings, config)
    network.params.allocate()
    if not run.checkpoint.exists():
        network.params.load(transferred(source, network.params, settings), settings.seed)
    precision = settings.precision or backend.precision
    settings = replace(settings, lr=rate, warmup=warmup, micro_batch=micro_batch, precision=precision)
    run.begin(settings, fingerprint(data), data.title)
    monitor = Monitor(run, Adam(network.params), settings.save_every, setup_seconds)
    best = follow(monitor, network, head, tokenizer, data, examples, dev_inputs, recipe, settings.lm_weight)

    if not run.ranks.leads:
        return
    plot_curves(run, f"Fine-tuning on {data.title}: {run.path.resolve().name}")
    counts = Counter(row.label for row in data.train + data.dev)
    run.finish(
        {
            "task": problem.name,
            "train_examples": len(examples),
            "dev_examples": len(data.dev),
            "labels": {label: counts[label] for label in problem.labels},
            "dev": best,
            "baseline": metrics.baseline(data),
            "paper": dict(TASKS[settings.task].paper) if settings.task else {},
            "seconds": monitor.seconds,
        }
    )


def follow(
    monitor: Monitor, network: Transformer, head: TaskHead, tokenizer: Tokenizer, data: Dataset,
    examples: list[Example], dev_inputs: Mapping[str, list[list[Array]]], recipe: Recipe, lm_weight: float,
) -> dict[str, float]:  # fmt: skip
    """Train, scoring the dev sets after each epoch and saving the model when it is the best so far."""
    problem, folder, progress = data.problem, monitor.run.path, monitor.progress
    answers: dict[str, Array] = {}

    def measure() -> dict[str, float]:
        scored: dict[str, float] = {}
        for suffix, rows in data.dev_sets.items():
            scores = finetuning.task_scores(network, head, dev_inputs[suffix], recipe.micro_batch)
            answers[suffix] = problem.predictions(scores)
            scored |= metrics.score(problem, rows, answers[suffix], suffix)
        return scored

    def save_unless_best_is_kept() -> None:
        if progress.best is None:
            write_model(folder, network, tokenizer, problem)

    def save_best(epoch: int) -> None:
        write_model(folder, network, tokenizer, problem)
        plot_answers(
            folder, problem, problem.targets(data.dev), answers[""], f"{data.title}: dev set, epoch {epoch}"
        )

    updates = finetuning.finetune(network, head, monitor.optimizer, examples, recipe, lm_weight)
    for step in monitor.follow(updates, recipe.steps, save_unless_best_is_kept):
        epoch, part = divmod(step, math.ceil(len(examples) / recipe.batch_size))
        if not part:
            scored, main = monitor.evaluate(measure), problem.metrics[0]
            say(f"Epoch {epoch}: dev " + ", ".join(f"{name} {value:.4f}" for name, value in scored.items()))
            if progress.best is None or scored[main] > progress.best[main]:
                progress.best = scored
                monitor.keep(partial(save_best, epoch))
    return progress.best or {}


def fingerprint(data: Dataset) -> str:
    digest = hashlib.sha256()
    for rows in (data.train, *data.dev_sets.values()):
        for row in rows:
            digest.update(json.dumps(row).encode())
        digest.update(b"\n")
    return digest.hexdigest()
