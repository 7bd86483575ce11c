"""The paper's Tables 2 to 4: fine-tune on each task with each seed, and tabulate both sets of figures."""

from collections import defaultdict
from itertools import product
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
HEADINGS = (
    "Task",
    "Metric",
    "Baseline",
    "Ours, dev",
    "Ours, test",
    "Paper, test",
    "Training",
    "Seeds",
    "Seconds",
)
RECIPE = ("model", "epochs", "lr", "max_train", "max_dev")


def run_results(settings: Experiment) -> tuple[list[dict[str, Any]], str]:
    """The rows and the Markdown for all the finished runs in the folder. Both are saved after every run."""
    out = Path(settings.out)
    runs = list(product(dict.fromkeys(settings.tasks or PAPER_TASKS), dict.fromkeys(settings.seeds or [0])))
    say(f"{len(runs)} fine-tuning runs of {settings.model}, in {out}")
    for task, seed in runs:
        one_run(settings, task, seed)
        rows = tabulate(out)
        write_json(out / "results.json", {"rows": rows})
        write_text(out / "results.md", markdown(rows))
    return rows, markdown(rows)


def one_run(settings: Experiment, task: str, seed: int) -> None:
    """Fine-tune, and score the test set if its labels are public. What is finished is not done again."""
    folder, machine = Path(settings.out, f"{task}-seed-{seed}"), settings_of(Machine, settings)
    say(
        f"\n{TASKS[task].title}, seed {seed}"
        + (": finished already" if (folder / "result.json").exists() else "")
    )
    recipe = {name: getattr(settings, name) for name in (*RECIPE, "data_dir", "micro_batch")}
    resume = (folder / "run.json").exists()
    for limit in ("max_train", "max_dev"):  # left out, it would be taken from the run that is there
        if resume and recipe[limit] is None and stored_settings(folder).get(limit):
            raise UserError(f"{folder} was run with {flag(limit)}. Give the same, or another --out.")
    finetune_into(folder, resume, {"task": task, "seed": seed, **recipe, **machine})
    has_test_labels = "test" in TASKS[task].files and not TASKS[task].hides_labels("test")
    if has_test_labels and not (folder / "test.json").exists():
        test = Evaluation(
            model=str(folder), task=task, split="test", data_dir=settings.data_dir,
            max_examples=settings.max_dev, seed=seed, **machine,
        )  # fmt: skip
        write_json(folder / "test.json", evaluate(test))


def tabulate(out: Path) -> list[dict[str, Any]]:
    """Runs that differ only in their seeds share rows: one for each figure that the paper gives."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for task in TASKS:
        for path in sorted(out.glob(f"{task}-seed-*/result.json")):
            run, test = stored_settings(path.parent) | read_json(path), path.with_name("test.json")
            run["test"] = read_json(test)["metrics"] if test.exists() else {}
            groups[(task, *(run[name] for name in RECIPE))].append(run)
    return [
        summarise(runs, metric) for runs in groups.values() for metric in runs[0]["paper"] or runs[0]["dev"]
    ]


def summarise(runs: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    first = runs[0]
    sampled = first["max_train"] == first["train_examples"] or first["max_dev"] == first["dev_examples"]
    return {
        **{name: first[name] for name in ("task", "model", "train_examples", "epochs", "lr")},
        "metric": metric,
        "seeds": [run["seed"] for run in runs],
        **{
            part: [run[part][metric] for run in runs if metric in run[part]]
            for part in ("baseline", "dev", "test")
        },
        "paper": first["paper"].get(metric),
        "partial": sampled or first["epochs"] < Experiment.epochs,
        "seconds": round(mean(run["seconds"] for run in runs)),
    }


def markdown(rows: list[dict[str, Any]]) -> str:
    models = dict.fromkeys(row["model"] for row in rows)
    lines = [
        "# Results of " + " and ".join(f"`{model}`" for model in models),
        "",
        "Figures are × 100: the mean over seeds ± the standard deviation.",
        "The paper's are on test sets, from its own weights. GLUE's test labels are not public.",
        "The baseline is the training set's commonest label, scored on the dev set.",
    ]
    for title, tasks in (TABLES | {"Other tasks": ("demo",)}).items():
        if chosen := [row for task in tasks for row in rows if row["task"] == task]:
            lines += ["", f"## {title}", "", f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|"]
            lines += [markdown_row(row, name_model=len(models) > 1) for row in chosen]
    return "\n".join(lines) + "\n"


def markdown_row(row: dict[str, Any], name_model: bool) -> str:
    cells = [
        TASKS[row["task"]].title + (f", `{row['model']}`" if name_model else ""),
        row["metric"].replace("_", ", "),
        *map(figure, (row["baseline"], row["dev"], row["test"], [row["paper"]] if row["paper"] else [])),
        f"{row['epochs']} × {row['train_examples']:,} at {row['lr']:.3g}"
        + (" (partial)" if row["partial"] else ""),
        str(len(row["seeds"])),
        f"{row['seconds']:,}",
    ]
    return f"| {' | '.join(cells)} |"


def figure(values: list[float]) -> str:
    spread = f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * mean(values):.1f}{spread}" if values else ""
