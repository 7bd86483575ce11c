"""A pre-training run, from files to a run folder. The loop itself is in training/pretraining.py."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from npgpt.api.corpora import tokenize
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
from npgpt.api.sizes import new_config, work_out_sizes
from npgpt.backend import Backend
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.ranks import ALONE, Ranks
from npgpt.runs.folder import RunFolder, open_run
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.monitor import Monitor
from npgpt.runs.plots import plot_curves
from npgpt.settings.options import parse
from npgpt.settings.training import IN_MEMORY, Pretraining
from npgpt.terminal.commands import flag
from npgpt.terminal.console import report_unknown, say
from npgpt.text.corpus import Corpus
from npgpt.text.tokenizer import Tokenizer
from npgpt.training import pretraining
from npgpt.training.step import Recipe


def pretrain(
    data: Any = None,
    *,
    texts: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Pre-train on a path or a list of paths, on a list of `texts`, or else on Python's documentation.

    The settings are the flags of `npgpt pretrain`, with underscores: `preset="small"`, `batch_size=8`.
    """
    folder, chosen = pretrain_into(out, resume, {"data": data, **settings}, texts=texts)
    return load(folder, **for_inference(chosen))


def pretrain_into(
    out: str | os.PathLike[str] | None,
    resume: bool,
    settings: Mapping[str, Any],
    ranks: Ranks = ALONE,
    texts: Any = None,
) -> tuple[Path, Pretraining]:
    given = parse(Pretraining, settings)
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
                train(run, chosen, backend, texts)
    return run.path, chosen


def train(run: RunFolder, settings: Pretraining, backend: Backend, texts: Any) -> None:
    resuming = run.checkpoint.exists()
    if not resuming:
        refuse_conflicts(settings)
    origin = run.path if resuming else settings.init  # a resumed run has its own config and tokenizer
    with run.ranks.leader_first():
        source = ModelFolder(find_folder(origin)) if origin else None
    start = source.config if source else None
    sizes = work_out_sizes(settings, start)
    config = start or new_config(sizes, settings.preset)
    context, batch_size = sizes["context"], sizes["batch_size"]
    # What cannot fit is refused before a large corpus is read.
    plan_memory(
        new_network(backend, start or replace(config, vocab_size=settings.vocab_size or 1)),
        1,
        1,
        context,
        context,
    )

    started = time.perf_counter()
    with run.ranks.leader_first():
        tokenizer, cached = tokenize(settings, source, texts, run.first_format)
    corpus = Corpus(cached.ids, context)
    setup_seconds = time.perf_counter() - started

    if settings.epochs and not settings.steps:
        sizes = work_out_sizes(replace(settings, steps=corpus.steps_for(settings.epochs, batch_size)), start)
    settings, steps = replace(settings, **sizes), sizes["steps"]
    config = replace(
        config, dropout=settings.dropout, vocab_size=start.vocab_size if start else len(tokenizer)
    )
    network = new_network(backend, config)
    micro_batch, plan = plan_memory(network, batch_size, settings.micro_batch, context, context)
    recipe = Recipe(steps, batch_size, sizes["lr"], sizes["warmup"], settings.seed, micro_batch)
    tokens = steps * batch_size * context
    say(f"Model   {describe(network)}")
    say(f"Corpus  {len(corpus.ids):,} tokens, of which {corpus.held_out.size:,} are held out")
    report_unknown(cached.unknown / len(corpus.ids))
    say(
        f"Recipe  {steps:,} steps of {batch_size} × {context} tokens, {tokens:,} in all "
        f"({tokens / len(corpus.ids):,.3g} times the corpus); peak rate {recipe.rate:.3g}"
    )
    say(f"Machine {plan}")
    say(f"Folder  {run.path}")

    check_kernels(backend, settings, config)
    network.params.allocate()
    if source is None:
        network.params.load(seed=settings.seed)
    elif not resuming:
        source.load_into(network)
    run.begin(
        replace(settings, micro_batch=micro_batch, precision=settings.precision or backend.precision),
        cached.sha256,
        ", ".join(settings.data or ["Python's docs"]),
    )
    monitor = Monitor(run, Adam(network.params), settings.save_every, setup_seconds)
    valid_loss = follow(monitor, network, tokenizer, corpus, recipe, settings.keep_every)

    monitor.keep(lambda: write_model(run.path, network, tokenizer))
    if not run.ranks.leads:
        return
    plot_curves(run, f"Pre-training: {run.path.resolve().name}")
    run.finish(
        {
            "steps": steps,
            "tokens": tokens,
            "valid_loss": valid_loss,
            "valid_perplexity": math.exp(min(valid_loss, 700)),
            "tokens_per_s": round(monitor.tokens_per_s),
            "seconds": monitor.seconds,
        }
    )


def follow(
    monitor: Monitor, network: Transformer, tokenizer: Tokenizer, corpus: Corpus, recipe: Recipe,
    keep_every: int | None,
) -> float:  # fmt: skip
    """Train, measuring the held-out loss now and then. Returns its last value."""
    folder, evaluate_every = monitor.run.path, min(max(recipe.steps // 10, 100), 2000)

    def measure() -> dict[str, float]:
        return {"valid_loss": pretraining.held_out_loss(network, corpus.held_out, recipe.micro_batch)}

    steps = pretraining.pretrain(network, monitor.optimizer, corpus.sample, recipe)
    for step in monitor.follow(steps, recipe.steps, lambda: write_model(folder, network, tokenizer)):
        if step % evaluate_every == 0 or step == recipe.steps:
            monitor.evaluate(measure)
        if keep_every and step % keep_every == 0:
            monitor.keep(partial(write_model, folder / "snapshots" / f"step-{step}", network, tokenizer))
    return monitor.latest["valid_loss"]


def refuse_conflicts(settings: Pretraining) -> None:
    """A tokenizer comes from one place: --init, --tokenizer, or learning."""
    given = [name for name in ("init", "tokenizer", "vocab_size", "byte_level") if getattr(settings, name)]
    if len(given) > 1 and given[0] in ("init", "tokenizer"):
        raise UserError(f"{flag(given[0])} brings its own vocabulary, so {flag(given[1])} cannot go with it.")
