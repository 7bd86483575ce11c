"""An experiment's JSON, its Markdown tables, and the parts that its plots share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from npgpt.experiments.jobs import title_of
from npgpt.runs.storage import write_json, write_text
from npgpt.tasks.table import TASKS

Rows = list[dict[str, Any]]
FIGURES = "Figures are × 100: the mean over seeds ± the standard deviation."


def save(out: Path, name: str, rows: Rows, lines: Iterable[str]) -> tuple[Rows, str]:
    markdown = "\n".join(lines) + "\n"
    write_json(out / f"{name}.json", {"rows": rows})
    write_text(out / f"{name}.md", markdown)
    return rows, markdown


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return ["", lines[0], "|---" * len(headings) + "|", *lines[1:]]


def figure(values: Sequence[float]) -> str:
    spread = f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * mean(values):.1f}{spread}" if values else ""


def heading(task: str, metric: str | None = None) -> str:
    return f"{title_of(task)} ({metric or TASKS[task].metrics[0]})"


def panels(title: str, rows: Rows) -> tuple[Any, dict[str, Any]]:
    """A figure with axes for each task, four to a row."""
    from matplotlib.figure import Figure

    tasks = {row["task"]: row.get("metric") for row in rows}
    down, across = -(-len(tasks) // 4), min(len(tasks), 4)
    canvas = Figure(figsize=(max(5.5, 3.3 * across), 3.2 * down + 0.3), layout="constrained")
    canvas.suptitle(title, parse_math=False)
    axes = {task: canvas.add_subplot(down, across, number) for number, task in enumerate(tasks, 1)}
    for task, each in axes.items():
        each.set_title(heading(task, tasks[task]), fontsize="medium")
        each.grid(alpha=0.3)
    return canvas, axes


def curve(axes: Any, points: Sequence[tuple[int, Sequence[float]]], label: str) -> None:
    """The mean over seeds, in a band from the least to the greatest."""
    x, scores = zip(*points, strict=True)
    style = "x--" if axes.lines else "o-"  # so that a second curve cannot hide the first
    (line,) = axes.plot(x, list(map(mean, scores)), style, ms=5, label=label)
    axes.fill_between(
        x, list(map(min, scores)), list(map(max, scores)), color=line.get_color(), alpha=0.2, lw=0
    )
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5, min_n_ticks=1)


def level(axes: Any, value: float, label: str, style: str = ":") -> None:
    axes.axhline(value, color="0.35", linestyle=style, label=label)
