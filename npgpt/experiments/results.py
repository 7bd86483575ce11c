"""The paper's Tables 2 to 4: fine-tune on each task with each seed, and tabulate both sets of figures."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from npgpt.api.evaluation import evaluate
from npgpt.api.machine import for_inference
from npgpt.experiments.jobs import OWN, RECIPE, Job, main_base, prepare, seeds_of, tasks_of, title_of
from npgpt.experiments.report import (
    SCORES_NOTE,
    Row,
    Rows,
    distinct,
    mean_and_spread,
    rows_where,
    save,
    table,
)
from npgpt.runs.folder import stored_settings
from npgpt.runs.plots import save_figure
from npgpt.runs.storage import read_json, write_json
from npgpt.settings.experiments import Experiment
from npgpt.settings.inference import Evaluation
from npgpt.tasks.table import PAPER_TASKS, TASKS

TABLES = {
    "Table 2: natural language inference": ("mnli", "snli", "scitail", "qnli", "rte"),
    "Table 3: question answering and commonsense reasoning": ("storycloze", "race"),
    "Table 4: classification and semantic similarity": ("cola", "sst2", "mrpc", "stsb", "qqp"),
    "Other tasks": ("dprd", "demo", OWN),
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


def run(settings: Experiment) -> tuple[Rows, str]:
    """The report covers every finished run in the folder, and is saved again after each run."""
    out = Path(settings.out)
    base = main_base(settings, seed=0)
    jobs = [
        Job(out / f"{task}-seed-{seed}", base, task, seed)
        for task, seed in product(tasks_of(settings, PAPER_TASKS), seeds_of(settings))
    ]
    prepare(settings, jobs)
    for job in jobs:
        job.run(settings)
        score_test_set(job, settings)
        rows = tabulate(finished_runs(out))
        report = save(out, "results", rows, markdown(rows))
        plot(rows, out / "results.png")
    return report


def score_test_set(job: Job, settings: Experiment) -> None:
    """Write test.json into the run's folder, if the task has a test set whose labels are public."""
    task = TASKS.get(job.task)
    if task is None or "test" not in task.files or task.hides_labels("test"):
        return
    path = job.folder / "test.json"
    if path.exists():
        return
    evaluation = Evaluation(
        model=str(job.folder),
        task=job.task,
        split="test",
        data_dir=settings.data_dir,
        max_examples=settings.max_dev,
        seed=job.seed,
        **for_inference(settings),
    )
    write_json(path, evaluate(evaluation))


def read_result(folder: Path) -> dict[str, Any]:
    """A finished run's result, with its scores on the test set if it has any."""
    result = read_json(folder / "result.json")
    if (folder / "test.json").exists():
        test = read_json(folder / "test.json")
        result |= {"test": test["metrics"], "test_examples": test["examples"]}
    return result


def finished_runs(out: Path) -> Rows:
    """Each run's settings and result, as one dictionary."""
    runs = []
    for task in (*TASKS, OWN):
        for path in sorted(out.glob(f"{task}-seed-*/result.json")):
            runs.append(stored_settings(path.parent) | read_result(path.parent) | {"task": task})
    return runs


def tabulate(runs: Rows) -> Rows:
    """Runs that differ only in their seeds share rows: one for each metric that the paper gives."""
    groups = defaultdict(list)
    for each in runs:
        recipe = tuple(str(each.get(name)) for name in ("task", "model", "train", *RECIPE))
        groups[recipe].append(each)
    rows = []
    for group in groups.values():
        metrics = group[0]["paper"] or group[0]["dev"]
        rows += [summarise(group, metric) for metric in metrics]
    return rows


def summarise(runs: Rows, metric: str) -> Row:
    def scores(part: str) -> list[float]:
        return [each[part][metric] for each in runs if metric in each.get(part, {})]

    first = runs[0]
    return {
        **{name: first[name] for name in ("task", "model", "train_examples", "epochs", "lr")},
        "special_tokens": first.get("special_tokens"),
        "metric": metric,
        "seeds": [each["seed"] for each in runs],
        "baseline": scores("baseline"),
        "dev": scores("dev"),
        "test": scores("test"),
        "paper": first["paper"].get(metric),
        "partial": is_partial(first),
        "seconds": round(mean(each["seconds"] for each in runs)),
    }


def is_partial(run: Row) -> bool:
    """Whether a flag made it shorter than the paper's run. A limit above a set's size cuts nothing."""
    if run["epochs"] < Experiment.epochs or run.get("max_train") == run["train_examples"]:
        return True
    return run.get("max_dev") in (run["dev_examples"], run.get("test_examples", 0))


def markdown(rows: Rows) -> list[str]:
    models = distinct(rows, "model")
    lines = [
        "# Results of " + " and ".join(f"`{model}`" for model in models),
        "",
        SCORES_NOTE,
        "The paper's are on test sets, from its own weights. GLUE's test labels are not public.",
        "The baseline is the training set's commonest label, scored on the dev set.",
    ]
    for title, tasks in TABLES.items():
        body = [cells(row, rows) for task in tasks for row in rows_where(rows, task=task)]
        if body:
            lines += ["", f"## {title}", *table(HEADINGS, body)]
    return lines


def metric_name(row: Row) -> str:
    return str(row["metric"]).replace("accuracy_", "accuracy, ")


def describe_training(row: Row, rows: Rows) -> str:
    training = f"{row['epochs']} × {row['train_examples']:,} at {row['lr']:.3g}"
    alike = rows_where(rows, task=row["task"], model=row["model"])
    if row["special_tokens"] and len(distinct(alike, "special_tokens")) > 1:
        training += f", {row['special_tokens']} start"
    return training


def cells(row: Row, rows: Rows) -> list[str]:
    title = title_of(row["task"])
    if len(distinct(rows, "model")) > 1:
        title += f", `{row['model']}`"
    training = describe_training(row, rows)
    if row["partial"]:
        training += " (partial)"
    paper = [row["paper"]] if row["paper"] else []
    scores = [mean_and_spread(each) for each in (row["baseline"], row["dev"], row["test"], paper)]
    return [title, metric_name(row), *scores, training, str(len(row["seeds"])), f"{row['seconds']:,}"]


def best_split(row: Row) -> str:
    """The test set if it was scored, since the paper's scores are on that."""
    return "test" if row["test"] else "dev"


def plot(rows: Rows, path: Path) -> None:
    """For each row, a bar for our score above one for the paper's."""
    from matplotlib.figure import Figure

    models = [Path(model).name for model in distinct(rows, "model")]
    figure = Figure(figsize=(8, 1.5 + 0.42 * len(rows)), layout="constrained")
    figure.suptitle(f"Fine-tuned from {' and '.join(models)}", parse_math=False)
    axes = figure.add_subplot()
    for place, row in enumerate(rows):
        color, label = ("#a6cbe8", "npgpt, partial run") if row["partial"] else ("C0", "npgpt")
        ours = row[best_split(row)]
        if row["paper"]:
            draw_bar(axes, place - 0.2, ours, color, label)
            draw_bar(axes, place + 0.2, [row["paper"]], "0.75", "the paper, on the test set")
        else:
            draw_bar(axes, place, ours, color, label)
    names = [bar_name(row, rows) for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize="small", parse_math=False)
    axes.set(xlabel="Score × 100", xlim=(None, 112), xticks=range(0, 101, 20), ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))  # each label once
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False)
    save_figure(figure, path)


def draw_bar(axes: Any, place: float, scores: list[float], color: str, label: str) -> None:
    percents = [100 * score for score in scores]
    axes.barh(place, mean(percents), 0.38, color=color, label=label)
    axes.text(max(0, *percents) + 1.5, place, mean_and_spread(scores), va="center", fontsize="small")
    if len(scores) > 1:
        axes.plot(percents, [place] * len(scores), "k.", ms=4, label="each seed (± standard deviation)")


def bar_name(row: Row, rows: Rows) -> str:
    """The task and the metric, and whatever else tells this row from the others."""
    name = title_of(row["task"])
    if len(distinct(rows, "model")) > 1:
        name += f" from {Path(row['model']).name}"
    if len(rows_where(rows, task=row["task"], metric=row["metric"])) > 1:
        name += f", {describe_training(row, rows)}"
    return f"{name}\n{metric_name(row)}, {best_split(row)} set"
