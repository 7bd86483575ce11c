"""Runs side by side: the settings in which they differ, their results, and their curves."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from npgpt.errors import UserError
from npgpt.experiments.report import Rows, table
from npgpt.runs.folder import stored_settings
from npgpt.runs.plots import averaged, read_series, save_figure
from npgpt.runs.storage import read_json
from npgpt.settings.machine import Execution

NOT_COMPARED = {setting.name for setting in fields(Execution)} - {"precision"}
NOT_PLOTTED = ("step", "tokens", "lr", "grad_norm")


def compare_runs(runs: Sequence[str], out: str | None, overwrite: bool) -> tuple[Rows, str, Path]:
    """The rows, their Markdown, and where the plot is."""
    folders = [Path(run).expanduser() for run in runs]
    if strangers := [folder for folder in folders if not (folder / "metrics.jsonl").is_file()]:
        raise UserError(f"{strangers[0]} is not the folder of a run that has begun: it has no metrics.jsonl.")
    unused = (path for n in count(1) if not (path := Path("runs", f"compare-{n}.png")).exists())
    path = Path(out).expanduser() if out else next(unused)
    if path.suffix.lower() != ".png" or (path.exists() and not overwrite):
        raise UserError(f"--out must be a new .png file, or go with --overwrite, and {path} is neither.")

    settings = [stored_settings(folder) for folder in folders]
    names = dict.fromkeys(name for each in settings for name in each if name not in NOT_COMPARED)
    differing = [name for name in names if len({repr(each[name]) for each in settings if name in each}) > 1]
    curves = [read_series(folder / "metrics.jsonl") for folder in folders]
    rows = [
        {"run": str(folder), **{name: each.get(name) for name in differing}, **outcome(folder, series)}
        for folder, each, series in zip(folders, settings, curves, strict=True)
    ]
    plot([str(folder) for folder in folders], curves, path)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return (
        rows,
        "\n".join(table(columns, ([cell(row.get(name)) for name in columns] for row in rows))).strip(),
        path,
    )


def outcome(folder: Path, series: dict[str, Any]) -> dict[str, Any]:
    """A finished run's figures, or an unfinished one's latest."""
    if not (folder / "result.json").exists():
        latest = {name: values[-1] for name, values in series.items() if name not in NOT_PLOTTED}
        return {"state": f"at step {int(series['step'][-1]) if series else 0:,}", **latest}
    result = read_json(folder / "result.json")
    figures = {
        name: result[name]
        for name in ("valid_loss", "bits_per_byte", "best_step", "dev_loss", "best_epoch", "seconds")
        if name in result
    }
    return {"state": "finished", **result.get("dev", {}), **figures}


def cell(value: Any) -> str:
    if value is None:
        return ""
    text = f"{value:.5g}" if isinstance(value, float) else str(value)
    return " ".join(text.split()).replace("|", r"\|")


def plot(runs: list[str], curves: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for series in curves for name in series if name not in NOT_PLOTTED)) or [
        "loss"
    ]
    down, across = -(-len(names) // 3), min(len(names), 3)
    figure, lines = (
        Figure(figsize=(max(6, 4 * across), 3.2 * down + 0.25 * len(runs)), layout="constrained"),
        {},
    )
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(down, across, place, title=name, xlabel="Step")
        axes.grid(alpha=0.3)
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
        for number, series in enumerate(curves):
            if name in series:
                style: dict[str, Any] = {
                    "color": f"C{number}",
                    "ls": ("-", "--", ":")[number // 10 % 3],
                    "ms": 4,
                }
                marker = "o" if len(series[name]) <= 60 else ""
                (lines[runs[number]],) = axes.plot(*averaged(series[name]).T, marker=marker, **style)
    for text in figure.legend(lines.values(), lines, loc="outside lower center").get_texts():
        text.set_parse_math(False)
    save_figure(figure, path)
