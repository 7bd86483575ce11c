"""The paper's Tables 2 to 4: fine-tune on each task with each seed, and tabulate both sets of figures."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from npgpt.api.evaluation import evaluate
from npgpt.api.machine import for_inference
from npgpt.experiments.jobs import OWN, RECIPE, Job, main_base, prepare, seeds_of, tasks_of, title_of
from npgpt.experiments.report import FIGURES, Rows, figure, save, table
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
    """The rows and the Markdown for all the finished runs in the folder, saved and drawn after every run."""
    out, base = Path(settings.out), main_base(settings, 0)
    pairs = product(tasks_of(settings, PAPER_TASKS), seeds_of(settings))
    jobs = [Job(out / f"{task}-seed-{seed}", base, task, seed) for task, seed in pairs]
    prepare(settings, jobs)
    for job in jobs:
        job.run(settings)
        score_test_set(job, settings)
        rows = tabulate(out)
        saved = save(out, "results", rows, markdown(rows))
        plot(rows, out / "results.png")
    return saved


def score_test_set(job: Job, settings: Experiment) -> None:
    """If its labels are public."""
    task, record = TASKS.get(job.task), job.folder / "test.json"
    if task and "test" in task.files and not task.hides_labels("test") and not record.exists():
        test = Evaluation(
            model=str(job.folder), task=job.task, split="test", data_dir=settings.data_dir,
            max_examples=settings.max_dev, seed=job.seed, **for_inference(settings),
        )  # fmt: skip
        write_json(record, evaluate(test))


def tabulate(out: Path) -> list[dict[str, Any]]:
    """Runs that differ only in their seeds share rows: one for each figure that the paper gives."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for task in (*TASKS, OWN):
        for path in sorted(out.glob(f"{task}-seed-*/result.json")):
            run = stored_settings(path.parent) | read_json(path) | {"task": task}
            test = read_json(record) if (record := path.with_name("test.json")).exists() else {}
            run |= {"test": test.get("metrics", {}), "test_examples": test.get("examples", 0)}
            groups[(task, run["model"], str(run.get("train")), *(run[name] for name in RECIPE))].append(run)
    return [
        summarise(runs, metric) for runs in groups.values() for metric in runs[0]["paper"] or runs[0]["dev"]
    ]


def summarise(runs: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    first = runs[0]
    scored = first["dev_examples"], first["test_examples"]
    sampled = first["max_train"] == first["train_examples"] or first["max_dev"] in scored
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


def models_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(row["model"] for row in rows))


def markdown(rows: Rows) -> list[str]:
    models = models_of(rows)
    lines = [
        "# Results of " + " and ".join(f"`{model}`" for model in models),
        "",
        FIGURES,
        "The paper's are on test sets, from its own weights. GLUE's test labels are not public.",
        "The baseline is the training set's commonest label, scored on the dev set.",
    ]
    for title, tasks in (TABLES | {"Other tasks": ("dprd", "demo", OWN)}).items():
        if chosen := [row for task in tasks for row in rows if row["task"] == task]:
            lines += ["", f"## {title}", *table(HEADINGS, (cells(row, len(models) > 1) for row in chosen))]
    return lines


def metric_name(row: dict[str, Any]) -> str:
    return str(row["metric"]).replace("accuracy_", "accuracy, ")


def training(row: dict[str, Any]) -> str:
    return f"{row['epochs']} × {row['train_examples']:,} at {row['lr']:.3g}"


def cells(row: dict[str, Any], name_model: bool) -> list[str]:
    return [
        title_of(row["task"]) + (f", `{row['model']}`" if name_model else ""),
        metric_name(row),
        *map(figure, (row["baseline"], row["dev"], row["test"], [row["paper"]] if row["paper"] else [])),
        training(row) + (" (partial)" if row["partial"] else ""),
        str(len(row["seeds"])),
        f"{row['seconds']:,}",
    ]


def plot(rows: Rows, path: Path) -> None:
    """Two bars for each row: ours, on the test set if it was scored, over the paper's."""
    from matplotlib.figure import Figure

    models = [Path(model).name for model in models_of(rows)]
    canvas = Figure(figsize=(8, 1.5 + 0.42 * len(rows)), layout="constrained")
    canvas.suptitle(f"Fine-tuned from {' and '.join(models)}", parse_math=False)
    axes, names = canvas.add_subplot(), []

    def bar(place: float, values: list[float], color: str, label: str) -> None:
        scores = [100 * value for value in values]
        axes.barh(place, mean(scores), 0.38, color=color, label=label)
        axes.text(max(0, *scores) + 1.5, place, figure(values), va="center", fontsize="small")
        if len(scores) > 1:
            axes.plot(scores, [place] * len(scores), "k.", ms=4, label="each seed (± standard deviation)")

    for place, row in enumerate(rows):
        split = "test" if row["test"] else "dev"
        color, label = ("#a6cbe8", "npgpt, partial run") if row["partial"] else ("C0", "npgpt")
        bar(place - 0.2 * bool(row["paper"]), row[split], color, label)
        if row["paper"]:
            bar(place + 0.2, [row["paper"]], "0.75", "the paper, on the test set")
        model = f" from {Path(row['model']).name}" * (len(models) > 1)
        rivals = [other for other in rows if all(other[key] == row[key] for key in ("task", "metric"))]
        model += f", {training(row)}" * (len(rivals) > 1)
        names.append(f"{title_of(row['task'])}{model}\n{metric_name(row)}, {split} set")
    axes.set_yticks(range(len(rows)), names, fontsize="small", parse_math=False)
    axes.set(xlabel="Score × 100", xlim=(None, 112), xticks=range(0, 101, 20), ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    canvas.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False)
    save_figure(canvas, path)
