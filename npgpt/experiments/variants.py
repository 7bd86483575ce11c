"""Fine-tuning several variants of a model on the same tasks and seeds."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from npgpt.api.finetuning.transfer import default_start
from npgpt.config import Config
from npgpt.experiments.jobs import Base, Job, has_begun, prepare, require_same, seeds_of
from npgpt.experiments.report import SCORES_NOTE, Rows, distinct, heading, mean_and_spread, rows_where, table
from npgpt.runs.folder import stored_settings
from npgpt.settings.experiments import Experiment
from npgpt.settings.presets import FINETUNING_LR, lr_for_width


class Variant(NamedTuple):
    name: str
    base: Base
    changes: Mapping[str, Any]  # to the settings of `finetune`


def run_variants(settings: Experiment, out: Path, variants: Sequence[Variant], tasks: Sequence[str]) -> Rows:
    """A row for each variant and task, with each seed's score on the dev set."""
    seeds = seeds_of(settings)
    jobs = {}
    for seed, task, variant in product(seeds, tasks, variants):
        folder = out / variant.name.lower().replace(" ", "-") / f"{task}-seed-{seed}"
        require_same_defaults(folder, settings, variant.base.config)
        jobs[variant.name, task, seed] = Job(folder, variant.base, task, seed, variant.changes)
    prepare(settings, list(jobs.values()))
    results = {key: job.run(settings) for key, job in jobs.items()}

    rows = []
    for variant, task in product(variants, tasks):
        metric = shared_metric([results[each.name, task, seed] for each, seed in product(variants, seeds)])
        runs = [results[variant.name, task, seed] for seed in seeds]
        row = {
            "variant": variant.name,
            "model": variant.base.model,
            "task": task,
            "metric": metric,
            "seeds": seeds,
            "dev": [run["dev"][metric] for run in runs],
            "baseline": [run["baseline"][metric] for run in runs],
            "train_examples": runs[0]["train_examples"],
            "epochs": settings.epochs,
            "seconds": round(mean(run["seconds"] for run in runs)),
        }
        rows.append(row)
    return rows


def require_same_defaults(folder: Path, settings: Experiment, config: Config) -> None:
    """The table shows neither the learning rate nor the special tokens' start, so its runs must agree."""
    require_same(folder, {"lr": settings.lr or lr_for_width(FINETUNING_LR, config.width)})
    if has_begun(folder) and stored_settings(folder).get("special_tokens"):  # a fine-tuned base has its own
        require_same(folder, {"special_tokens": settings.special_tokens or default_start(config)})


def shared_metric(results: Sequence[Mapping[str, Any]]) -> str:
    """The first metric that all the runs have. For one of the paper's tasks, it is the paper's."""
    return next(name for name in results[0]["dev"] if all(name in result["dev"] for result in results))


def variant_table(rows: Rows) -> list[str]:
    """A line for each variant, and a column for each task."""
    variants = distinct(rows, "variant")
    first_line = rows_where(rows, variant=variants[0])
    body = []
    for variant in variants:
        body.append([variant, *score_cells([row["dev"] for row in rows_where(rows, variant=variant)])])
    body.append(["Majority baseline", *score_cells([row["baseline"] for row in first_line])])
    sizes = [f"{row['epochs']} × {row['train_examples']:,}" for row in first_line]
    body.append(["Epochs × examples", "", *sizes])

    headings = ["", "Mean", *(heading(row["task"], row["metric"]) for row in first_line)]
    seeds = ", ".join(map(str, rows[0]["seeds"]))
    return ["", f"On the dev sets, with seeds {seeds}. {SCORES_NOTE}", *table(headings, body)]


def score_cells(by_task: list[list[float]]) -> list[str]:
    """A cell for the mean over the tasks, and then one for each task. A task has a score for each seed."""
    means = [mean(scores) for scores in zip(*by_task, strict=True)]
    return [mean_and_spread(scores) for scores in (means, *by_task)]
