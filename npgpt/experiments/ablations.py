"""The paper's Table 5: what pre-training, the auxiliary loss and the Transformer are each worth."""

from pathlib import Path
from statistics import mean

from npgpt.experiments.jobs import lstm_base, main_base, tasks_of
from npgpt.experiments.report import Rows, level, panels, save, table
from npgpt.experiments.variants import compare, rows_where, variant_table
from npgpt.runs.plots import save_figure
from npgpt.settings.experiments import Experiment
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import warn

TABLE_5_TASKS = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte")
PAPER = {
    "Full": (45.4, 91.3, 82.3, 82.0, 70.3, 81.8, 88.1, 56.0),
    "No pre-training": (18.9, 84.0, 79.4, 30.9, 65.5, 75.7, 71.2, 53.8),
    "No auxiliary loss": (47.9, 92.0, 84.9, 83.2, 69.8, 81.1, 86.9, 54.4),
    "LSTM": (30.3, 90.5, 83.2, 71.8, 68.1, 73.7, 81.1, 54.6),
}


def run(settings: Experiment) -> tuple[Rows, str]:
    tasks, base = tasks_of(settings, TABLE_5_TASKS), main_base(settings, 0)
    changes: dict[str, dict[str, object]] = {
        "Full": {},
        "No pre-training": {"transfer_layers": "none"},
        "No auxiliary loss": {"lm_weight": 0},
    }
    variants = {name: (base, change) for name, change in changes.items()}
    if lstm := lstm_base(settings, 0):
        variants["LSTM"] = lstm, {}
    else:
        warn("the LSTM's row is left out. Give one with --lstm, or have one pre-trained with --preset.")
    rows = compare(settings, "ablations", variants, tasks)
    plot(rows, tasks, Path(settings.out, "ablations.png"))
    return save(
        Path(settings.out), "ablations", rows, ["# Table 5", *variant_table(rows), *paper_table(tasks)]
    )


def paper_table(tasks: list[str]) -> list[str]:
    if not (shared := [task for task in tasks if task in TABLE_5_TASKS]):
        return []
    body = []
    for variant, figures in PAPER.items():
        chosen = [figures[TABLE_5_TASKS.index(task)] for task in shared]
        body.append([variant, *(f"{value:.1f}" for value in (mean(chosen), *chosen))])
    return [
        "",
        "The paper's, on the test sets, with the mean of these columns:",
        *table(["", "Mean", *(TASKS[task].title for task in shared)], body),
    ]


def plot(rows: Rows, tasks: list[str], path: Path) -> None:
    canvas, panel = panels("Ablations: a dot for each seed, and a bar at their mean", rows)
    for task, axes in panel.items():
        chosen = rows_where(rows, task=task)
        for place, row in enumerate(chosen):
            axes.plot([place] * len(row["dev"]), row["dev"], "o", color=f"C{place}", alpha=0.6)
            axes.plot(place, mean(row["dev"]), "_", color=f"C{place}", ms=24)
        level(axes, mean(chosen[0]["baseline"]), "majority baseline")
        axes.set_xticks(range(len(chosen)), [row["variant"] for row in chosen], rotation=25, ha="right")
        axes.margins(x=0.15)
    panel[tasks[0]].legend()
    save_figure(canvas, path)
