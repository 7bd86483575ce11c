"""The paper's Tables 2 to 4: fine-tune on each task with each seed, and tabulate both sets of figures."""

from pathlib import Path
from statistics import mean, stdev
from typing import Any

from npgpt.api.finetuning import finetune_into
from npgpt.api.prediction import evaluate
from npgpt.commands import flag
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.runs.folder import stored_settings
from npgpt.runs.storage import read_json, write_json, write_text
from npgpt.settings import Evaluation, Experiment, Machine, settings_of
from npgpt.tasks.table import PAPER_TASKS, TASKS

TABLES = {
    "Table 2: natural language inference": ("mnli", "snli", "scitail", "qnli", "rte"),
    "Table 3: question answering and commonsense reasoning": ("storycloze", "race"),
    "Table 4: classification and semantic similarity": ("cola", "sst2", "mrpc", "stsb", "qqp"),
}
FOR_EACH_RUN = ("model", "data_dir", "epochs", "lr", "max_train", "max_dev", "micro_batch")


def run_results(settings: Experiment) -> tuple[list[dict[str, Any]], str]:
    """The table's rows and its Markdown. Both are saved after every task; finished runs are not repeated."""
    out, tasks, rows = Path(settings.out), list(dict.fromkeys(settings.tasks or PAPER_TASKS)), []
    seeds = list(dict.fromkeys(settings.seeds or [0]))
    say(f"{len(tasks) * len(seeds)} fine-tuning runs of {settings.model}, in {out}")
    for task in tasks:
        rows += summarise(task, [one_run(settings, task, seed) for seed in seeds], settings)
        write_json(out / "results.json", {"model": settings.model, "seeds": seeds, "rows": rows})
        write_text(out / "results.md", markdown(rows, settings.model, seeds))
    return rows, markdown(rows, settings.model, seeds)


def one_run(settings: Experiment, task: str, seed: int) -> dict[str, Any]:
    """A run's result, with its test figures where the test set's labels are public."""
    folder, machine = Path(settings.out, f"{task}-seed-{seed}"), settings_of(Machine, settings)
    say(f"\n{TASKS[task].title}, seed {seed}" + ": finished already" * (folder / "result.json").exists())
    recipe = {name: getattr(settings, name) for name in FOR_EACH_RUN}
    resume = (folder / "run.json").exists()
    for limit in ("max_train", "max_dev"):  # left out, it would be taken from the run that is there
        if resume and recipe[limit] is None and stored_settings(folder).get(limit):
            raise UserError(f"{folder} was run with {flag(limit)}. Give the same, or another --out.")
    finetune_into(folder, resume, {"task": task, "seed": seed, **recipe, **machine})
    result = read_json(folder / "result.json")
    if "test" in TASKS[task].files and not TASKS[task].is_glue:
        if not (folder / "test.json").exists():
            test = Evaluation(
                model=str(folder), task=task, split="test", data_dir=settings.data_dir,
                max_examples=settings.max_dev, seed=seed, **machine,
            )  # fmt: skip
            write_json(folder / "test.json", evaluate(test))
        result["test"] = read_json(folder / "test.json")["metrics"]
    return result


def summarise(task: str, results: list[dict[str, Any]], settings: Experiment) -> list[dict[str, Any]]:
    """A row for each figure that the paper gives for the task."""
    first = results[0]
    limits = {"train_examples": settings.max_train, "dev_examples": settings.max_dev}
    return [
        {
            "task": task,
            "metric": metric,
            "paper": first["paper"].get(metric),
            "baseline": first["baseline"].get(metric),
            "dev": [result["dev"][metric] for result in results if metric in result["dev"]],
            "test": [result["test"][metric] for result in results if metric in result.get("test", {})],
            "train_examples": first["train_examples"],
            "epochs": settings.epochs,
            "partial": settings.epochs < Experiment.epochs
            or any(first[size] == most for size, most in limits.items()),
            "seconds": round(mean(result["seconds"] for result in results)),
        }
        for metric in first["paper"] or first["dev"]
    ]


def markdown(rows: list[dict[str, Any]], model: str, seeds: list[int]) -> str:
    lines = [
        f"# Results of `{model}`",
        "",
        f"Figures are × 100, over seeds {', '.join(map(str, seeds))}: the mean ± the standard deviation.",
        "The paper's are on test sets, from its own weights. GLUE's test labels are not public.",
        "The baseline is the training set's commonest label, scored on the dev set.",
    ]
    for title, tasks in (TABLES | {"Other tasks": ("demo",)}).items():
        if chosen := [row for task in tasks for row in rows if row["task"] == task]:
            lines += [
                "",
                f"## {title}",
                "",
                "| Task | Metric | Baseline | Ours, dev | Ours, test | Paper, test | Training | Seconds |",
                "|---" * 8 + "|",
            ]
            lines += map(markdown_row, chosen)
    return "\n".join(lines) + "\n"


def markdown_row(row: dict[str, Any]) -> str:
    def figure(values: list[float | None]) -> str:
        known = [100 * value for value in values if value is not None]
        return (
            "" if not known else f"{mean(known):.1f}" + (f" ± {stdev(known):.1f}" if len(known) > 1 else "")
        )

    figures = map(figure, ([row["baseline"]], row["dev"], row["test"], [row["paper"]]))
    training = f"{row['epochs']} × {row['train_examples']:,}" + " (partial)" * row["partial"]
    cells = [
        TASKS[row["task"]].title,
        row["metric"].replace("_", ", "),
        *figures,
        training,
        f"{row['seconds']:,}",
    ]
    return "| " + " | ".join(cells) + " |"
