"""The runs that an experiment is made of. Each resumes where it stopped, and is not done twice."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npgpt.api.finetuning import finetune_into
from npgpt.api.pretraining import pretrain_into
from npgpt.api.sizes import new_config, work_out_sizes
from npgpt.commands import flag
from npgpt.config import Config
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.runs.folder import stored_settings
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import read_config
from npgpt.runs.storage import read_json
from npgpt.settings import GPT1, Experiment, Machine, Pretraining, settings_of
from npgpt.tasks.table import TASKS

RECIPE = ("epochs", "lr", "max_train", "max_dev")
SNAPSHOTS = 8  # in a pre-training run
TITLES = {"transformer": "Transformer", "lstm": "LSTM"}


@dataclass(frozen=True)
class Base:
    """A pre-trained model: one that was given, or one that the experiment trains with `settings`."""

    model: str
    config: Config
    settings: Mapping[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return self.settings is None or Path(self.model, "result.json").exists()

    def run(self) -> None:
        if self.settings is not None:
            say(f"\nPre-training {self.model}" + ": finished already" * self.finished)
            pretrain_into(self.model, Path(self.model, "run.json").exists(), self.settings)


def find_base(settings: Experiment, architecture: str, seed: int) -> Base | None:
    """None for an LSTM that was neither given nor can be trained."""
    given = settings.lstm if architecture == "lstm" else settings.model
    if settings.preset is None and (settings.data or settings.steps):
        raise UserError("--data and --steps are for pre-training, which needs a --preset.")
    if given or settings.preset is None:
        if not given and architecture == "lstm":
            return None
        config = read_config(find_folder(given or GPT1))
        if architecture == "lstm" and config.architecture != "lstm":
            raise UserError(f"--lstm needs a run of pretrain --architecture lstm, and {given} is not one.")
        return Base(given or GPT1, config)
    chosen = {name: getattr(settings, name) for name in ("preset", "data", "steps")}
    sizes = work_out_sizes(Pretraining(**chosen, architecture=architecture), None)
    chosen |= {"architecture": architecture, "seed": seed, "steps": sizes["steps"]}
    chosen |= {"keep_every": max(1, sizes["steps"] // SNAPSHOTS), **settings_of(Machine, settings)}
    folder = Path(settings.out, "pretrained", f"{architecture}-seed-{seed}").absolute()
    return Base(str(folder), new_config(sizes, settings.preset), chosen)


def main_base(settings: Experiment, seed: int) -> Base:
    base = find_base(settings, "transformer", seed)
    assert base is not None
    return base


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

    def run(self, settings: Experiment) -> dict[str, Any]:
        say(f"\n{TASKS[self.task].title}, in {self.folder}" + ": finished already" * self.finished)
        recipe = {name: getattr(settings, name) for name in (*RECIPE, "data_dir", "micro_batch")}
        resume = (self.folder / "run.json").exists()
        for limit in ("max_train", "max_dev"):  # left out, it would be taken from the run that is there
            if resume and recipe[limit] is None and stored_settings(self.folder).get(limit):
                raise UserError(f"{self.folder} was run with {flag(limit)}. Give the same, or another --out.")
        own = {"model": self.base.model, "task": self.task, "seed": self.seed, **self.changes}
        finetune_into(self.folder, resume, own | recipe | settings_of(Machine, settings))
        return read_json(self.folder / "result.json")
