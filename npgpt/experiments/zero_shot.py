"""The right of the paper's Figure 2: zero-shot scores of the snapshots kept during pre-training."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from npgpt.api.evaluation import evaluate
from npgpt.errors import UserError
from npgpt.experiments.jobs import TITLES, Base, lstm_base, main_base, seeds_of
from npgpt.experiments.report import FIGURES, Rows, curve, figure, heading, level, panels, save, table
from npgpt.experiments.variants import rows_where
from npgpt.runs.plots import save_figure
from npgpt.runs.storage import read_json, write_json
from npgpt.runs.token_cache import digest
from npgpt.settings.experiments import Experiment
from npgpt.settings.inference import Evaluation
from npgpt.settings.machine import Machine
from npgpt.settings.options import settings_of
from npgpt.tasks.table import TASKS
from npgpt.tasks.zero_shot import RULES
from npgpt.terminal.console import say

CHANCE = {"cola": 0.0, "sst2": 0.5, "race": 0.25, "dprd": 0.5}


@dataclass(frozen=True)
class Point:
    base: Base
    step: int | None  # None for a model that is not from a run of ours
    model: str
    task: str
    seed: int

    def record(self, settings: Experiment) -> Path:
        """Where its score is kept. The name changes with whatever the score depends on."""
        weights = Path(self.model, "model.safetensors")
        inputs = [self.model, weights.exists() and weights.stat().st_mtime_ns, settings.data_dir]
        inputs += [settings.max_dev, self.seed] if settings.max_dev else []
        return Path(settings.out, "zero-shot", f"{self.task}-{digest(inputs)}.json")

    def score(self, settings: Experiment) -> dict[str, Any]:
        if not (record := self.record(settings)).exists():
            say(f"\n{TASKS[self.task].title}, {self.model}")
            asked = Evaluation(
                model=self.model, task=self.task, zero_shot=True, data_dir=settings.data_dir,
                max_examples=settings.max_dev, seed=self.seed, **settings_of(Machine, settings),
            )  # fmt: skip
            write_json(record, evaluate(asked))
        return read_json(record)


def snapshots(base: Base) -> dict[int | None, str]:
    """The model at each step that was kept, or is going to be."""
    if base.settings:
        last, every = base.settings["steps"], base.settings["keep_every"]
        steps = list(range(every, last, every))
    else:
        result = Path(base.model, "result.json")
        last = read_json(result).get("steps") if result.exists() else None
        configs = Path(base.model).glob("snapshots/step-*/config.json")
        steps = sorted(int(path.parent.name.removeprefix("step-")) for path in configs)
    kept: dict[int | None, str] = {n: str(Path(base.model, "snapshots", f"step-{n}")) for n in steps}
    return kept | {last: base.model}


def run(settings: Experiment) -> tuple[Rows, str]:
    tasks = list(dict.fromkeys(settings.tasks or RULES))
    if not set(tasks) <= set(RULES):
        raise UserError(f"The paper has zero-shot rules only for {', '.join(RULES)}.")
    points = [
        Point(base, step, model, task, seed)
        for find, seed in product((main_base, lstm_base), seeds_of(settings))
        if (base := find(settings, seed))
        for (step, model), task in product(snapshots(base).items(), tasks)
    ]
    # With a given model and no sample, every seed gives the same score, which counts once.
    points = list({point.record(settings): point for point in points}.values())
    bases = {point.base.model: point.base for point in points}.values()
    left = [point for point in points if not point.record(settings).exists()]
    say(f"To do in {settings.out}: {len(left):,} of {len(points):,} runs.")
    for each in bases:
        each.run()

    scores: dict[tuple[str, int | None, str], dict[int, Any]] = defaultdict(dict)
    for point in points:
        scores[TITLES[point.base.config.architecture], point.step, point.task][point.seed] = point.score(
            settings
        )
    rows = [
        {
            "variant": variant,
            "step": step,
            "task": task,
            "metric": TASKS[task].metrics[0],
            "seeds": list(runs),
            "dev": [each["metrics"][TASKS[task].metrics[0]] for each in runs.values()],
            "examples": min(each["examples"] for each in runs.values()),
            "chance": CHANCE[task],
        }
        for (variant, step, task), runs in scores.items()
    ]
    plot(rows, tasks, Path(settings.out, "zero-shot.png"))
    return save(Path(settings.out), "zero-shot", rows, markdown(rows, tasks))


def markdown(rows: Rows, tasks: list[str]) -> list[str]:
    body = [
        [
            variant,
            f"{step:,}" if step else "",
            *(figure(row["dev"]) for row in rows_where(rows, variant=variant, step=step)),
        ]
        for variant, step in dict.fromkeys((row["variant"], row["step"]) for row in rows)
    ]
    body.append(["Chance", "", *(figure([CHANCE[task]]) for task in tasks)])
    body.append(["Examples", "", *(f"{row['examples']:,}" for row in rows[: len(tasks)])])
    return ["# Zero-shot", "", FIGURES, *table(["", "Step", *map(heading, tasks)], body)]


def plot(rows: Rows, tasks: list[str], path: Path) -> None:
    canvas, panel = panels("Zero-shot scores: the mean and range over seeds", rows)
    for task, axes in panel.items():
        for variant in dict.fromkeys(row["variant"] for row in rows):
            chosen = rows_where(rows, task=task, variant=variant)
            if points := [(row["step"], row["dev"]) for row in chosen if row["step"]]:
                curve(axes, points, variant)
            if chosen[-1]["step"] is None:
                level(axes, mean(chosen[-1]["dev"]), f"{variant}, as given", "-")
        level(axes, CHANCE[task], "chance")
        axes.set(xlabel="Pre-training updates", xlim=(0, None))
        if not any(row["step"] for row in rows):
            axes.set(xlabel="", xticks=[])
    panel[tasks[0]].legend()
    save_figure(canvas, path)
