"""The left of the paper's Figure 2: the score as more of the pre-trained blocks are kept."""

from pathlib import Path
from statistics import mean

from npgpt.errors import UserError
from npgpt.experiments.jobs import main_base, tasks_of
from npgpt.experiments.report import Rows, curve, level, panels, save
from npgpt.experiments.variants import compare, rows_where, variant_table
from npgpt.runs.plots import save_figure
from npgpt.settings.experiments import Experiment


def run(settings: Experiment) -> tuple[Rows, str]:
    tasks, base = tasks_of(settings, ("mnli", "race")), main_base(settings, 0)
    counts = sorted(set(settings.transfer_layers or range(base.config.layers + 1)))
    if counts[-1] > base.config.layers:
        raise UserError(f"--transfer-layers is {counts[-1]}, but the model has {base.config.layers}.")
    kept = {f"{count} kept": count for count in counts}
    variants = {name: (base, {"transfer_layers": count}) for name, count in kept.items()}
    rows = [row | {"layers": kept[row["variant"]]} for row in compare(settings, "layers", variants, tasks)]

    canvas, panel = panels("Layers transferred: the mean and range over seeds", rows)
    for task, axes in panel.items():
        chosen = rows_where(rows, task=task)
        curve(axes, [(row["layers"], row["dev"]) for row in chosen], "dev set")
        level(axes, mean(chosen[0]["baseline"]), "majority baseline")
        axes.set_xlabel("Blocks kept, beside the embeddings")
    panel[tasks[0]].legend()
    save_figure(canvas, Path(settings.out, "layers.png"))
    return save(Path(settings.out), "layers", rows, ["# Blocks transferred", *variant_table(rows)])
