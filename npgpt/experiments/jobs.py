"""The runs that an experiment is made of. Each resumes where it stopped, and is not done twice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from npgpt.api.datasets import read_dataset
from npgpt.api.finetuning.objective import fingerprint
from npgpt.api.finetuning.run import finetune_into
from npgpt.api.pretraining.run import pretrain_into
from npgpt.api.pretraining.sizes import new_config, work_out_sizes
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.runs.folder import read_manifest, read_result, stored_settings
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder, read_config
from npgpt.runs.trained import seen_before
from npgpt.settings.data import OwnData
from npgpt.settings.experiments import Experiment
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.machine import Machine
from npgpt.settings.options import GPT1, settings_of
from npgpt.settings.presets import PRESETS
from npgpt.settings.pretraining import Pretraining
from npgpt.tasks.table import TASKS
from npgpt.terminal.commands import flag
from npgpt.terminal.console import quietly, say, warn

# What an experiment may change in fine-tuning.
RECIPE = ("epochs", "lr", "special_tokens", "max_train", "max_dev")
SNAPSHOTS = 8  # in a pre-training run
# The settings that a pre-training run takes from another, to see the same tokens with the same recipe.
SAME_TEXT = ("data", "valid", "encoding", "text", "plain", "verbatim", "unwrap", "max_characters")
SAME_TOKENS = (*SAME_TEXT, "steps", "batch_size", "context", "optimizer", "dropout")
WHAT_WAS_READ = ("portions", "pinned")
OWN = "own"  # stands for --train among the tasks


def require_same(folder: Path, wanted: Mapping[str, Any]) -> None:
    """A run that is there already must be the one that is asked for, or a table would mix two recipes."""
    if not has_begun(folder):
        return
    stored = stored_settings(folder)
    for name, value in wanted.items():
        if name not in stored or stored[name] == value:  # until its first step, a run stores no defaults
            continue
        was = f"with {flag(name)} {stored[name]}" if stored[name] else f"without {flag(name)}"
        raise UserError(f"{folder} was run {was}. Give the same, or another --out.")


def has_begun(folder: Path) -> bool:
    return (folder / "run.json").exists()


def is_finished(folder: Path) -> bool:
    return (folder / "result.json").exists()


def announce(title: str, folder: Path) -> None:
    if is_finished(folder):
        title += ": finished already"
    say(f"\n{title}")


@dataclass(frozen=True)
class Base:
    """A pre-trained model: one that was given, or one that the experiment trains with `settings`."""

    model: str
    settings: Mapping[str, Any] | None = None

    @cached_property
    def config(self) -> Config:
        if self.settings is None:
            return read_config(find_folder(self.model))
        chosen = Pretraining(**self.settings)
        return new_config(work_out_sizes(chosen, None), chosen.preset)

    def run(self) -> None:
        if self.settings is not None:
            folder = Path(self.model)
            announce(f"Pre-training {folder}", folder)
            pretrain_into(folder, has_begun(folder), self.settings)


def main_base(settings: Experiment, seed: int) -> Base:
    """The Transformer: --model, or else one to pre-train at --preset, or else the released GPT-1."""
    if settings.preset is None and (settings.data or settings.steps):
        raise UserError("--data and --steps are for pre-training, which needs a --preset.")
    if settings.model:
        return Base(settings.model)
    if settings.preset:
        return base_to_train(settings, "transformer", seed, rival=settings.lstm)
    return Base(GPT1)


def lstm_base(settings: Experiment, seed: int) -> Base | None:
    """The LSTM: --lstm, or else one to pre-train at --preset. There is no released one."""
    if settings.lstm:
        base = Base(settings.lstm)
        if base.config.architecture != "lstm":
            raise UserError(
                f"--lstm needs a run of pretrain --architecture lstm, and {base.model} is not one."
            )
        return base
    if settings.preset:
        return base_to_train(settings, "lstm", seed, rival=settings.model)
    return None


def base_to_train(settings: Experiment, architecture: str, seed: int, rival: str | None) -> Base:
    """`rival` is the model of the other architecture, if the user gave one."""
    chosen = same_tokens_as(rival) if rival else {}
    folder = Path(settings.out, "pretrained", f"{architecture}-seed-{seed}").absolute()
    if has_begun(folder) or settings.data not in (None, chosen.get("data")):  # then it has its own
        chosen |= dict.fromkeys(WHAT_WAS_READ)
    if settings.data:
        chosen["data"] = settings.data
    chosen["steps"] = settings.steps or chosen.get("steps") or PRESETS[str(settings.preset)]["steps"]
    chosen |= {"preset": settings.preset, "architecture": architecture, "seed": seed}
    require_same(folder, {name: chosen.get(name) for name in ("preset", "data", "steps", "tokenizer")})
    chosen |= {"keep_every": math.ceil(chosen["steps"] / SNAPSHOTS), "micro_batch": settings.micro_batch}
    return Base(str(folder), chosen | settings_of(Machine, settings))


def same_tokens_as(model: str) -> dict[str, Any]:
    """The settings with which a new run sees the tokens that `model` was pre-trained on."""
    theirs = stored_settings(Path(model)) if has_begun(Path(model)) else {}
    if "preset" not in theirs:
        warn(f"{model} is not from npgpt pretrain, so the two models differ in their text too.")
        return {}
    return {name: theirs.get(name) for name in (*SAME_TOKENS, *WHAT_WAS_READ)} | {"tokenizer": model}


def tasks_of(settings: Experiment, usual: Sequence[str]) -> list[str]:
    if settings.train:
        return [OWN, *dict.fromkeys(settings.tasks or [])]
    return list(dict.fromkeys(settings.tasks or usual))


def title_of(task: str) -> str:
    return "Your data" if task == OWN else TASKS[task].title


def seeds_of(settings: Experiment) -> list[int]:
    return list(dict.fromkeys(settings.seeds or [0]))


@dataclass(frozen=True)
class Job:
    """One fine-tuning run. `changes` are the settings that set its variant apart."""

    folder: Path
    base: Base
    task: str
    seed: int
    changes: Mapping[str, Any] = field(default_factory=dict)

    def data_settings(self, settings: Experiment) -> dict[str, Any]:
        if self.task != OWN:
            return {"task": self.task}
        chosen = settings_of(OwnData, settings)
        # A run that began with one of these switches goes on without the user repeating it.
        for switch in ("allow_unused", "split_copies"):
            if not chosen[switch]:
                del chosen[switch]
        return chosen

    def check(self, settings: Experiment) -> None:
        """Refuse if the folder holds a run of other settings, or of other data."""
        recipe = {name: getattr(settings, name) for name in RECIPE}
        for name in ("lr", "special_tokens"):
            if recipe[name] is None:  # the run has stored the default that it worked out
                del recipe[name]
        require_same(self.folder, recipe | self.data_settings(settings) | {"model": self.base.model})
        if self.task == OWN and is_finished(self.folder):
            model = ModelFolder(self.folder)
            start = seen_before(self.folder).for_labels(model.problem, model.tokenizer, model.config.context)
            stored = replace(Finetuning(**stored_settings(self.folder)), allow_unused=True)  # as on resuming
            with quietly(True):
                data = read_dataset(stored, {}, lambda: start, model.problem)
            if fingerprint(data) != read_manifest(self.folder).data:
                raise UserError(f"The data has changed since {self.folder} was run. Give another --out.")

    def run(self, settings: Experiment) -> dict[str, Any]:
        """Returns the run's result."""
        announce(f"{title_of(self.task)}, in {self.folder}", self.folder)
        chosen = {"model": self.base.model, "seed": self.seed, **self.data_settings(settings), **self.changes}
        chosen |= {name: getattr(settings, name) for name in (*RECIPE, "data_dir", "micro_batch")}
        finetune_into(self.folder, has_begun(self.folder), chosen | settings_of(Machine, settings))
        return read_result(self.folder)


def prepare(settings: Experiment, jobs: Sequence[Job]) -> None:
    """Say what is left to do, and pre-train whatever the jobs start from."""
    for job in jobs:
        job.check(settings)
    left = [job for job in jobs if not is_finished(job.folder)]
    say(f"To do in {settings.out}: {len(left):,} of {len(jobs):,} runs.")
    pretrain_each([job.base for job in jobs])


def pretrain_each(bases: Sequence[Base]) -> None:
    by_folder = {base.model: base for base in bases}
    for base in by_folder.values():
        base.run()
