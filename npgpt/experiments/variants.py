"""Fine-tuning several variants of a model on the same tasks and seeds."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from npgpt.experiments.jobs import Base, Job, prepare, require_same, seeds_of
from npgpt.experiments.report import FIGURES, Rows, figure, heading, table
from npgpt.settings.experiments import Experiment
from npgpt.settings.presets import FINETUNING_LR, lr_for_width

Variants = Mapping[str, tuple[Base, Mapping[str, Any]]]  # by name: the model, and what changes in the recipe


def compare(settings: Experiment, name: str, variants: Variants, tasks: Sequence[str]) -> Rows:
    """A row for each variant and task, with the paper's metric on the dev set for each seed."""
    jobs = {
        (variant, task, seed): Job(
            Path(settings.out, name, variant.lower().replace(" ", "-"), f"{task}-seed-{seed}"),
            base, task, seed, changes,
        )
        for seed, task, (variant, (base, changes)) in product(seeds_of(settings), tasks, variants.items())
    }  # fmt: skip
    for job in jobs.values():  # unlike `results`, these tables have no room for two learning rates
        require_same(job.folder, {"lr": settings.lr or lr_for_width(FINETUNING_LR, job.base.config.width)})
    prepare(settings, list(jobs.values()))
    results = {key: job.run(settings) for key, job in jobs.items()}
    rows = []
    for variant, task in product(variants, tasks):
        runs = [results[variant, task, seed] for seed in seeds_of(settings)]
        scored = [result["dev"] for key, result in results.items() if key[1] == task]
        metric = next(name for name in scored[0] if all(name in each for each in scored))
        rows.append(
            {
                "variant": variant,
                "model": variants[variant][0].model,
                "task": task,
                "metric": metric,
                "seeds": seeds_of(settings),
                **{part: [run[part][metric] for run in runs] for part in ("dev", "baseline")},
                "train_examples": runs[0]["train_examples"],
                "epochs": settings.epochs,
                "seconds": round(mean(run["seconds"] for run in runs)),
            }
        )
    return rows


def rows_where(rows: Rows, **wanted: object) -> Rows:
    return [row for row in rows if wanted.items() <= row.items()]


def variant_table(rows: Rows) -> list[str]:
    def cells(title: str, chosen: Rows, part: str) -> list[str]:
        means = [mean(scores) for scores in zip(*(row[part] for row in chosen), strict=True)]
        return [title, figure(means), *(figure(row[part]) for row in chosen)]

    groups = {row["variant"]: rows_where(rows, variant=row["variant"]) for row in rows}
    first = groups[rows[0]["variant"]]
    body = [cells(variant, chosen, "dev") for variant, chosen in groups.items()]
    body.append(cells("Majority baseline", first, "baseline"))
    body.append(["Epochs × examples", "", *(f"{row['epochs']} × {row['train_examples']:,}" for row in first)])
    seeds = ", ".join(map(str, rows[0]["seeds"]))
    return [
        "",
        f"On the dev sets, with seeds {seeds}. {FIGURES}",
        *table(["", "Mean", *(heading(row["task"], row["metric"]) for row in first)], body),
    ]
