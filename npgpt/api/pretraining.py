"""A pre-training run, from files to a run folder. The loop itself is in training/pretraining.py."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from npgpt.api.corpora import tokenize, tokenize_files
from npgpt.api.machine import check_kernels, computing, for_inference, resumed
from npgpt.api.memory import plan_memory
from npgpt.api.model import Model, load
from npgpt.api.runs import class_of, describe, is_light, new_network, new_optimizer, require_saved
from npgpt.api.sizes import new_config, work_out_sizes
from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.ranks import ALONE, Ranks
from npgpt.runs.architectures import Architecture, name_of
from npgpt.runs.folder import RunFolder, open_run
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.monitor import Monitor
from npgpt.runs.plots import plot_curves
from npgpt.settings.options import listing, parse
from npgpt.settings.pretraining import Pretraining
from npgpt.settings.training import IN_MEMORY
from npgpt.terminal.commands import flag
from npgpt.terminal.console import quietly, report_unknown, say
from npgpt.text.corpus import Corpus
from npgpt.text.tokenizer import Tokenizer
from npgpt.text.validation import WholeCorpus, spread
from npgpt.training import pretraining
from npgpt.training.step import Recipe


@listing(Pretraining)
def pretrain(
    data: Any = None, *, texts: Any = None, out: str | os.PathLike[str] | None = None, resume: bool = False,
    quiet: bool = False, **settings: Any,
) -> Model:  # fmt: skip
    """Pre-train on a path or a list of paths, on a list of `texts`, or else on Python's documentation.

    The settings are the flags of `npgpt pretrain`, with underscores: `preset="small"`, `batch_size=8`.
    `architecture` may also be your own subclass of `Transformer`.
    """
    require_saved(settings.get("init"))
    with quietly(quiet):
        folder, chosen = pretrain_into(out, resume, {"data": data, **settings}, texts=texts)
    kind = class_of(settings.get("architecture"), settings.get("init"))
    return load(folder, architecture=kind, quiet=quiet, **for_inference(chosen))


def pretrain_into(
    out: str | os.PathLike[str] | None, resume: bool, settings: Mapping[str, Any], ranks: Ranks = ALONE,
    texts: Any = None,
) -> tuple[Path, Pretraining]:  # fmt: skip
    kind = class_of(settings.get("architecture"), settings.get("init"))
    given = parse(Pretraining, {**settings, "architecture": name_of(kind)} if kind else settings)
    if texts is not None:
        if "data" in given:
            raise UserError("Give either data or texts.")
        given["data"] = [IN_MEMORY]
    if "steps" in given and "epochs" in given:
        raise UserError("Give either --steps or --epochs.")
    name = given.get("preset", Pretraining.preset)
    with open_run("pretrain", name, out, resume, given, ranks) as (run, values):
        chosen = Pretraining(**values)
        if not run.result.exists():
            with computing(resumed(chosen) if run.log.exists() else chosen, ranks, training=True) as backend:
                train(run, chosen, backend, kind, texts)
    return run.path, chosen


def train(
    run: RunFolder, settings: Pretraining, backend: Backend, kind: Architecture | None, texts: Any
) -> None:
    source = starting_point(run, settings, kind)
    start = source.config if source else None
    sizes = work_out_sizes(settings, start)
    config = start or new_config(sizes, settings.preset)
    context, batch_size = sizes["context"], sizes["batch_size"]
    smallest = start or replace(config, vocab_size=settings.vocab_size or 1)
    plan_memory(new_network(backend, smallest, kind, settings), 1, 1, context, context)  # before a long read

    started = time.perf_counter()
    with run.ranks.leader_first():
        tokenizer, cached = tokenize(settings, source, texts, run.first_format)
        valid = (
            tokenize_files(settings.valid, settings, tokenizer, run.first_format) if settings.valid else None
        )
    corpus = (
        WholeCorpus(cached.ids, valid.ids, context, settings.eval_tokens)
        if valid
        else Corpus(cached.ids, context)
    )
    held_out = spread(
        corpus.held_out, (settings.eval_tokens or corpus.held_out.size) // (corpus.held_out.shape[1] - 1)
    )
    setup_seconds = time.perf_counter() - started

    if settings.epochs and not settings.steps:
        sizes = work_out_sizes(replace(settings, steps=corpus.steps_for(settings.epochs, batch_size)), start)
    settings, steps = replace(settings, **sizes), sizes["steps"]
    network = new_network(backend, start or replace(config, vocab_size=len(tokenizer)), kind, settings)
    if not network.params.trainable:
        raise UserError(f"With --freeze {settings.freeze}, nothing is left to learn.")
    micro_batch, plan = plan_memory(network, batch_size, settings.micro_batch, context, context)
    recipe = Recipe(steps, batch_size, sizes["lr"], sizes["warmup"], settings.seed, micro_batch)
    tokens = steps * batch_size * context
    say(f"Model   {describe(network)}")
    say(
        f"Corpus  {len(corpus.ids):,} tokens, {'and' if valid else 'of which'} {held_out.size:,} are held out"
    )
    report_unknown(cached.unknown / len(corpus.ids))
    say(
        f"Recipe  {steps:,} steps of {batch_size} × {context} tokens, {tokens:,} in all "
        f"({tokens / len(corpus.ids):,.3g} times the corpus); peak learning rate {recipe.rate:.3g}"
    )
    say(f"Machine {plan}")
    say(f"Folder  {run.path}")

    check_kernels(network, settings)
    network.params.load(
        source.tensors(network.params) if source and not run.checkpoint.exists() else (), settings.seed
    )
    run.begin(
        replace(settings, micro_batch=micro_batch, precision=settings.precision or backend.precision),
        cached.sha256 + (valid.sha256 if valid else ""),
        ", ".join([*(settings.data or ["Python's docs"]), *(settings.valid or [])]),
    )
    monitor = Monitor(run, new_optimizer(network, settings), settings.save_every, setup_seconds)
    follow(monitor, network, tokenizer, corpus, held_out, recipe, settings)

    monitor.keep(lambda: write_model(run.path, network, tokenizer))
    if not run.ranks.leads:
        return
    valid_loss, initial_loss = monitor.latest["valid_loss"], monitor.progress.initial_loss
    plot_curves(run, f"Pre-training: {run.path.resolve().name}", initial_loss)
    run.finish(
        {
            "steps": steps,
            "tokens": tokens,
            **({} if initial_loss is None else {"initial_valid_loss": initial_loss}),
            "valid_loss": valid_loss,
            "valid_perplexity": math.exp(min(valid_loss, 700)),
            "tokens_per_s": round(monitor.tokens_per_s),
            "seconds": monitor.seconds,
        }
    )


def follow(
    monitor: Monitor, network: Transformer, tokenizer: Tokenizer, corpus: Corpus, held_out: Array,
    recipe: Recipe, settings: Pretraining,
) -> None:  # fmt: skip
    """Train, measuring the held-out loss now and then."""
    folder, backend = monitor.run.path, network.backend
    evaluate_every = settings.eval_every or min(max(recipe.steps // 10, 100), 2000)
    size = backend.ranks.size * max(1, backend.inference_tokens // held_out.shape[1])
    parts = [held_out[start : start + size] for start in range(0, len(held_out), size)]

    def measure() -> dict[str, float]:
        total = sum(len(spans) * pretraining.held_out_loss(network, spans) for spans in monitor.watch(parts))
        return {"valid_loss": total / len(held_out)}

    if settings.init and not monitor.optimizer.steps:
        with backend.in_float32():
            monitor.progress.initial_loss = measure()["valid_loss"]
        say(f"Before training: held-out loss {monitor.progress.initial_loss:.3f}")
    steps = pretraining.pretrain(network, monitor.optimizer, corpus.sample, recipe)
    for step in monitor.follow(steps, recipe.steps, lambda: write_model(folder, network, tokenizer)):
        if step % evaluate_every == 0 or step == recipe.steps:
            monitor.evaluate(measure)
        if settings.keep_every and step % settings.keep_every == 0:
            monitor.keep(partial(write_model, folder / "snapshots" / f"step-{step}", network, tokenizer))


def starting_point(run: RunFolder, settings: Pretraining, kind: Architecture | None) -> ModelFolder | None:
    """The model of --init, or in a resumed run its own, which has its config and its tokenizer."""
    if run.checkpoint.exists():
        return ModelFolder(run.path)
    refuse_conflicts(settings)
    if not settings.init:
        return None
    with run.ranks.leader_first():
        source = ModelFolder(find_folder(settings.init))
    if kind is None and settings.architecture not in (None, source.config.architecture):
        raise UserError(
            f"--architecture cannot change with --init: that model has {source.config.architecture}."
        )
    return source


def refuse_conflicts(settings: Pretraining) -> None:
    """A tokenizer comes from one place: --init, --tokenizer, or learning."""
    given = [name for name in ("init", "tokenizer", "vocab_size", "byte_level") if getattr(settings, name)]
    if len(given) > 1 and given[0] in ("init", "tokenizer"):
        raise UserError(f"{flag(given[0])} brings its own vocabulary, so {flag(given[1])} cannot go with it.")
    if is_light(settings) and not settings.init:
        raise UserError("--freeze and --lora keep trained weights still, so they need --init.")
