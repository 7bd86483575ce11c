"""The runs that an experiment is made of. Each resumes where it stopped, and is not done twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from npgpt.api.datasets import read_dataset
from npgpt.api.finetuning import finetune_into, fingerprint
from npgpt.api.pretraining import pretrain_into
from npgpt.api.sizes import new_config, work_out_sizes
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.runs.folder import stored_settings
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import read_config
from npgpt.runs.storage import read_json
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

RECIPE = ("epochs", "lr", "max_train", "max_dev")
SNAPSHOTS = 8  # in a pre-training run
SAME_TEXT = ("data", "encoding", "text", "plain", "verbatim", "unwrap", "max_characters")
SAME_TOKENS = (*SAME_TEXT, "steps", "batch_size", "context", "optimizer", "dropout")  # and the same recipe
OWN = "own"  # stands for --train among the tasks
TITLES = {"transformer": "Transformer", "lstm": "LSTM"}


def require_same(folder: Path, wanted: Mapping[str, Any]) -> None:
    """A run that is there already must be the one that is asked for, or a table would mix two recipes."""
    stored = stored_settings(folder) if (folder / "run.json").exists() else {}
    for name, value in wanted.items():
        if stored.get(name, value) != value:  # before its first step, a run has stored only what was given
            was = f"with {flag(name)} {stored[name]}" if stored[name] else f"without {flag(name)}"
            raise UserError(f"{folder} was run {was}. Give the same, or another --out.")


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

    @property
    def finished(self) -> bool:
        return self.settings is None or Path(self.model, "result.json").exists()

    def run(self) -> None:
        if self.settings is not None:
            say(f"\nPre-training {self.model}" + ": finished already" * self.finished)
            pretrain_into(self.model, Path(self.model, "run.json").exists(), self.settings)


def main_base(settings: Experiment, seed: int) -> Base:
    if settings.preset is None and (settings.data or settings.steps):
        raise UserError("--data and --steps are for pre-training, which needs a --preset.")
    if settings.model or settings.preset is None:
        return Base(settings.model or GPT1)
    return own_base(settings, "transformer", seed, settings.lstm)


def lstm_base(settings: Experiment, seed: int) -> Base | None:
    if settings.lstm is None:
        return own_base(settings, "lstm", seed, settings.model) if settings.preset else None
    if (base := Base(settings.lstm)).config.architecture != "lstm":
        raise UserError(
            f"--lstm needs a run of pretrain --architecture lstm, and {settings.lstm} is not one."
        )
    return base


def own_base(settings: Experiment, architecture: str, seed: int, rival: str | None) -> Base:
    """A model to pre-train. If its rival was given, it gets the same tokens as that one's run."""
    chosen = {name: getattr(settings, name) for name in ("data", "steps") if getattr(settings, name)}
    if rival and Path(rival, "run.json").exists() and "preset" in (theirs := stored_settings(Path(rival))):
        chosen = {name: theirs.get(name) for name in SAME_TOKENS} | {"tokenizer": rival} | chosen
    elif rival:
        warn(f"{rival} is not from npgpt pretrain, so the two models differ in their text too.")
    chosen["steps"] = chosen.get("steps") or PRESETS[str(settings.preset)]["steps"]
    chosen |= {"preset": settings.preset, "architecture": architecture, "seed": seed}
    folder = Path(settings.out, "pretrained", f"{architecture}-seed-{seed}").absolute()
    require_same(folder, {name: chosen.get(name) for name in ("preset", "data", "steps", "tokenizer")})
    chosen |= {"keep_every": -(-chosen["steps"] // SNAPSHOTS), "micro_batch": settings.micro_batch}
    return Base(str(folder), chosen | settings_of(Machine, settings))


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

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def data(self, settings: Experiment) -> dict[str, Any]:
        if self.task != OWN:
            return {"task": self.task}
        chosen = settings_of(OwnData, settings)
        for permission in ("allow_unused", "split_copies"):  # a run that has one is the same run without it
            if not chosen[permission]:
                del chosen[permission]
        return chosen

    def check(self, settings: Experiment) -> None:
        wanted = {name: getattr(settings, name) for name in RECIPE if name != "lr" or settings.lr}
        require_same(self.folder, wanted | self.data(settings) | {"model": self.base.model})
        if self.task == OWN and self.finished:
            with quietly(True):
                data = read_dataset(Finetuning(**stored_settings(self.folder)), {})
            if fingerprint(data) != read_json(self.folder / "run.json")["data"]:
                raise UserError(f"The data has changed since {self.folder} was run. Give another --out.")

    def run(self, settings: Experiment) -> dict[str, Any]:
        say(f"\n{title_of(self.task)}, in {self.folder}" + ": finished already" * self.finished)
        recipe = {name: getattr(settings, name) for name in (*RECIPE, "data_dir", "micro_batch")}
        resume = (self.folder / "run.json").exists()
        own = {"model": self.base.model, "seed": self.seed, **self.data(settings), **self.changes}
        finetune_into(self.folder, resume, own | recipe | settings_of(Machine, settings))
        return read_json(self.folder / "result.json")


def prepare(settings: Experiment, jobs: Sequence[Job]) -> None:
    """Say what is left to do, and pre-train whatever the jobs start from."""
    for job in jobs:
        job.check(settings)
    say(f"To do in {settings.out}: {sum(not job.finished for job in jobs):,} of {len(jobs):,} runs.")
    for base in {job.base.model: job.base for job in jobs}.values():
        base.run()
