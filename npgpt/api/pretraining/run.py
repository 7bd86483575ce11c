"""A pre-training run, from files to a run folder. The loop itself is in training/pretraining.py."""

import os
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from npgpt.api.evaluation import perplexity_of
from npgpt.api.machine import check_kernels, for_inference
from npgpt.api.model import Model, load
from npgpt.api.pretraining.continuing import extend, progress_at_end
from npgpt.api.pretraining.held_out import HeldOut, steps_between_measurements
from npgpt.api.pretraining.pacing import on_time
from npgpt.api.pretraining.planning import Plan, Planner
from npgpt.api.pretraining.portions import Supply
from npgpt.api.pretraining.sizes import architecture_of
from npgpt.api.training import class_of, computing_for, describe, new_optimizer, require_saved
from npgpt.backend import ALONE, Ranks
from npgpt.batch import Array
from npgpt.corpora.corpus import ShuffledSpans
from npgpt.corpora.word_vectors import word_vectors
from npgpt.errors import UserError
from npgpt.extensions.initial_values import tuned_rates, tuned_values
from npgpt.extensions.muon import Muon
from npgpt.optim import Adam
from npgpt.runs.architectures import Architecture, name_of
from npgpt.runs.folder import RunFolder
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder, write_model
from npgpt.runs.monitor import Monitor
from npgpt.runs.opening import open_run
from npgpt.runs.plots import plot_curves
from npgpt.settings.options import listing, parse
from npgpt.settings.presets import DEFAULT_PRESET
from npgpt.settings.pretraining import Pretraining
from npgpt.settings.training import IN_MEMORY
from npgpt.tables.items import as_items
from npgpt.terminal.commands import flag
from npgpt.terminal.console import collecting_warnings, quietly, report_unknown, say, warn
from npgpt.training import pretraining


@listing(Pretraining)
def pretrain(
    data: Any = None,
    *,
    texts: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Pre-train on a path or a list of paths, on a list of `texts`, or else on Python's documentation.

    The settings are the flags of `npgpt pretrain`, with underscores: `minutes=15`, `batch_size=8`.
    `architecture` may also be your own subclass of `Transformer`.
    """
    require_saved(settings.get("init"))
    with quietly(quiet):
        folder, chosen = pretrain_into(out, resume, {"data": data, **settings}, texts=texts)
    own_class = class_of(settings.get("architecture"), settings.get("init"))
    return load(folder, architecture=own_class, quiet=quiet, **for_inference(chosen))


def pretrain_into(
    out: str | os.PathLike[str] | None,
    resume: bool,
    settings: Mapping[str, Any],
    ranks: Ranks = ALONE,
    texts: Any = None,
) -> tuple[Path, Pretraining]:
    """Make a run or finish one, and return its folder and its settings."""
    own_class = class_of(settings.get("architecture"), settings.get("init"))
    if own_class:
        settings = {**settings, "architecture": name_of(own_class)}
    given = parse(Pretraining, settings)
    if texts is not None:
        if "data" in given:
            raise UserError("Give either data or texts.")
        given["data"] = [IN_MEMORY]
        texts = [texts] if isinstance(texts, str) else as_items(texts)  # they are read more than once
    if "steps" in given and "epochs" in given:
        raise UserError("Give either --steps or --epochs.")
    name = f"{given['minutes']:g}-minutes" if "minutes" in given else given.get("preset", DEFAULT_PRESET)

    with (
        open_run("pretrain", name, out, resume, given, ranks, own_class) as run,
        collecting_warnings() as warnings,
    ):
        chosen = Pretraining(**run.manifest.settings)
        if not run.finished:
            with computing_for(run, chosen) as backend:
                start = starting_point(run, chosen, own_class)
                plan = Planner(run, backend, start, own_class, Supply(chosen, texts)).plan(chosen)
                announce(run, plan)
                monitor = train(run, plan)
                if ranks.leads:
                    record(run, plan, monitor, warnings)
    return run.path, chosen


def starting_point(
    run: RunFolder, settings: Pretraining, own_class: Architecture | None
) -> ModelFolder | None:
    """The model of --init, or in a resumed run its own, which has its config and its tokenizer."""
    if run.has_weights:
        return ModelFolder(run.path)
    refuse_conflicts(settings)
    if not settings.init:
        return None
    with run.ranks.leader_first():
        start = ModelFolder(find_folder(settings.init))
    start.check_maths()
    architecture = architecture_of(start.config)
    if own_class is None and settings.architecture not in (None, architecture, start.config.architecture):
        raise UserError(f"--architecture cannot change with --init: that model has {architecture}.")
    return start


def refuse_conflicts(settings: Pretraining) -> None:
    """A tokenizer comes from one place: --init, --tokenizer, or learning."""
    given = [name for name in ("init", "tokenizer", "vocab_size", "byte_level") if getattr(settings, name)]
    if len(given) > 1 and given[0] in ("init", "tokenizer"):
        raise UserError(f"{flag(given[0])} brings its own vocabulary, so {flag(given[1])} cannot go with it.")
    if (settings.freeze is not None or settings.lora) and not settings.init:
        raise UserError("--freeze and --lora leave trained weights as they are, so they need --init.")


def announce(run: RunFolder, plan: Plan) -> None:
    settings, recipe, text = plan.settings, plan.recipe, plan.text
    size = sum(len(each.ids) for each in (text.tokens, *text.more))
    tokens = recipe.steps * plan.step_tokens
    if settings.minutes:
        say(f"Plan    {plan.flags}")
    say(f"Model   {describe(plan.network)}")
    relation = "and" if settings.valid else "of which"
    say(f"Corpus  {size:,} tokens, {relation} {text.held_out.size:,} are held out")
    report_unknown(text.tokens.unknown / len(text.tokens.ids))
    say(
        f"Recipe  {recipe.steps:,} steps of {recipe.batch_size} × {settings.context} tokens, "
        f"{tokens:,} in all ({tokens / size:,.3g} times the corpus)"
    )
    say(
        f"        {str(settings.optimizer).title()}, peak learning rate {recipe.rate:.3g} after "
        f"{recipe.warmup:,} steps of warm-up, dropout {settings.dropout:g}"
    )
    say(f"Machine {plan.machine}")
    say(f"Folder  {run.path}")


def train(run: RunFolder, plan: Plan) -> Monitor:
    settings, network, text = plan.settings, plan.network, plan.text
    monitor = get_ready(run, plan)
    held_out = HeldOut(monitor, network, text.tokenizer, text.held_out)
    if settings.init and monitor.optimizer.steps == 0:
        held_out.before_training()

    interval = steps_between_measurements(settings, plan.recipe.steps, plan.step_tokens, text.held_out)
    assert settings.order is not None and settings.skip is not None
    spans = ShuffledSpans(text.corpus, settings.order, settings.skip)
    loop = partial(pretraining.pretrain, network, monitor.optimizer, spans)
    for step in monitor.follow(on_time(loop, plan, monitor), plan.recipe.steps):
        if step % interval == 0 or step == monitor.total:
            held_out.after(step)
        if settings.keep_every and step % settings.keep_every == 0:
            snapshot = run.path / "snapshots" / f"step-{step}"
            monitor.keep(partial(write_model, snapshot, network, text.tokenizer))
    return monitor


def get_ready(run: RunFolder, plan: Plan) -> Monitor:
    """Give the network its weights and its optimiser: new ones, or those of the checkpoint."""
    settings, network = plan.settings, plan.network
    resuming = run.checkpoint.exists()
    check_kernels(network, settings)
    started = time.perf_counter()
    network.params.load(() if resuming else first_weights(plan), settings.seed)
    setup_seconds = plan.seconds + time.perf_counter() - started
    plan.store_in(run)

    save_model = partial(write_model, run.path, network, plan.text.tokenizer)
    monitor = Monitor(run, optimizer_for(plan), save_model, settings.save_every, setup_seconds)
    if plan.extends and not resuming:
        monitor.start_from(progress_at_end(plan.extends, setup_seconds))
    return monitor


def first_weights(plan: Plan) -> Iterable[tuple[str, Array]]:
    """The parameters that do not start as the paper's do, with their values."""
    network, settings, ranks = plan.network, plan.settings, plan.network.backend.ranks
    if plan.start:
        return plan.start.tensors(network.params)
    if settings.optimizer == "adam":
        return ()
    vectors = np.empty(0)
    if ranks.leads:  # one rank computes them, since all must start from the same bits
        config = network.config
        vectors = word_vectors(plan.text.corpus, config.vocab_size, config.width, settings.seed)
    return tuned_values(network, ranks.gather(vectors)[0], settings.seed)


def optimizer_for(plan: Plan) -> Adam:
    optimizer = new_optimizer(plan.network, plan.settings)
    if isinstance(optimizer, Muon) and not plan.settings.init:
        optimizer.rates = tuned_rates(plan.network)
    if plan.extends:
        extend(optimizer, plan.extends["steps"])
    return optimizer


def record(run: RunFolder, plan: Plan, monitor: Monitor, warnings: list[str]) -> None:
    progress = monitor.progress
    assert progress.best is not None
    best_step, loss = progress.best_details["best_step"], progress.best["valid_loss"]
    if best_step != monitor.total:
        warn(
            f"the held-out loss rose from {loss:.3f} at step {best_step:,} to "
            f"{monitor.latest['valid_loss']:.3f} at the end, so the weights of step {best_step:,} are kept. "
            "Try more text, fewer steps or a higher --dropout."
        )
    if progress.initial_loss is not None and loss > progress.initial_loss:
        warn("the held-out loss was lower before training. Try a lower --lr, or more text.")

    plot_curves(run, f"Pre-training: {run.path.resolve().name}", progress.initial_loss)
    result = {
        "steps": monitor.total,
        "tokens": monitor.total * plan.step_tokens,
        "best_step": best_step,
        "valid_loss": loss,
        "valid_perplexity": perplexity_of(loss),
        "bits_per_byte": plan.text.bits_per_byte(loss),
        "tokens_per_s": round(monitor.tokens_per_s),
        "seconds": monitor.seconds,
        "warnings": warnings,
    }
    if progress.initial_loss is not None:
        result["initial_valid_loss"] = progress.initial_loss
    run.finish(result)
