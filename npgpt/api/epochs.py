"""Scoring the dev sets after each epoch of fine-tuning, and keeping the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.heads import TaskHead, task_loss
from npgpt.model import Transformer
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.monitor import Monitor
from npgpt.runs.task_plots import plot_answers
from npgpt.scoring import example_batches, task_scores
from npgpt.tasks import metrics
from npgpt.tasks.problem import Dataset
from npgpt.terminal.console import say
from npgpt.training.finetuning import Example


@dataclass
class Epochs:
    monitor: Monitor
    network: Transformer
    head: TaskHead
    data: Dataset
    dev_sets: Mapping[str, list[Example]]
    metric: str
    save_model: Callable[[], None]
    answers: Array = field(init=False)  # the latest, on the dev set that picks the epoch

    def end(self, epoch: int) -> None:
        """A tie goes to the lower dev loss. On a small dev set, a barely trained epoch often ties."""
        progress, scored = self.monitor.progress, dict(self.monitor.evaluate(self.measure))
        say(
            f"Epoch {epoch}: dev "
            + ", ".join(f"{name.removeprefix('dev_')} {x:.4f}" for name, x in scored.items())
        )
        loss, best_loss = scored.pop("dev_loss"), progress.best_details.get("dev_loss", -math.inf)
        if progress.best is None or (scored.get(self.metric, 0), -loss) > (
            progress.best.get(self.metric, 0),
            -best_loss,
        ):
            problem, truth = self.data.problem, self.data.problem.targets(self.data.dev)
            progress.best, progress.best_details = scored, {"best_epoch": epoch, "dev_loss": loss}
            if problem.labels:
                progress.best_details["classes"] = metrics.by_class(problem, truth, self.answers)
            self.monitor.keep(self.save_model)
            title, folder = f"{self.data.title}: dev set, epoch {epoch}", self.monitor.run.path
            self.monitor.keep(lambda: plot_answers(folder, problem, truth, self.answers, title))

    def measure(self) -> dict[str, float]:
        problem, scored = self.data.problem, dict[str, float]()
        scores = {suffix: self.scores(examples) for suffix, examples in self.dev_sets.items()}
        for suffix, rows in self.data.dev_sets.items():
            scored |= metrics.score(problem, rows, problem.predictions(scores[suffix]), suffix)
        self.answers, dev = problem.predictions(scores[""]), self.dev_sets[""]
        labels, weights = np.array([each.label for each in dev]), np.array([each.weight for each in dev])
        return scored | {
            "dev_loss": float(task_loss(Backend(), scores[""], labels, weights / weights.sum())[0])
        }

    def scores(self, examples: Sequence[Example]) -> Array:
        backend, ranks, scores = self.network.backend, self.network.backend.ranks, []
        parts = example_batches([each.sequences for each in examples], ranks.size * backend.inference_tokens)
        for part in self.monitor.watch(parts):
            own = [part[index] for index in ranks.share(len(part))]
            scores += ranks.gather(task_scores(self.network, self.head, own) if own else None)
        return np.concatenate([each for each in scores if each is not None])

    def check_best(self) -> None:
        """The best epoch's weights are only in the model's file, and the checkpoints go when the run ends."""
        progress, folder = self.monitor.progress, self.monitor.run.path
        if progress.best is not None and not (folder / "model.safetensors").exists():
            say("Warning: the best epoch's weights are gone, so the best remaining epoch will be kept.")
            progress.best = None
        elif progress.best is not None:
            try:
                ModelFolder(folder).verify()
            except UserError as error:
                raise UserError(
                    f"{error}\nIt held the best epoch. Restore it, or move it away and --resume: "
                    "then the best of the remaining epochs is kept."
                ) from None

    def warn(self, baseline: Mapping[str, float]) -> None:
        best, details = self.monitor.progress.best or {}, self.monitor.progress.best_details
        found = [label for label, scores in details.get("classes", {}).items() if scores["recall"]]
        advice = "Try more epochs or examples."
        sizes = [scores["examples"] for scores in details.get("classes", {}).values()]
        if sizes and max(sizes) > 2 * min(sizes):
            advice += " For rare classes, --class-weights balanced --metric macro_f1."
        if len(found) == 1 and details["classes"][found[0]]["recall"] == 1 and len(details["classes"]) > 1:
            say(f"Warning: the model gives one answer, {found[0]!r}: it gets no other class right. {advice}")
        elif best[name := self.data.problem.metrics[0]] <= baseline[name]:
            say(f"Warning: the model's {name} does not beat the baseline of one constant answer. {advice}")
