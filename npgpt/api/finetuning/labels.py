"""Fine-tuning on labels, as in the paper. The loop itself is in training/finetuning.py."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npgpt.api.finetuning.objective import Inputs
from npgpt.api.finetuning.task_head import new_head, start_head
from npgpt.api.finetuning.transfer import special_start
from npgpt.api.finetuning.updating import as_begun, continued
from npgpt.backend import Backend
from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.heads import task_loss
from npgpt.inference.scoring import example_batches, task_scores
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.runs.dev_predictions import write_dev_predictions
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.monitor import Monitor
from npgpt.runs.task_plots import plot_answers
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import with_defaults
from npgpt.settings.presets import FINETUNING_LR, LORA_LR, finetuning_warmup, lr_for_width
from npgpt.tasks import metrics
from npgpt.tasks.labels import listed
from npgpt.tasks.problem import Dataset, Problem, Row
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import report_cut, say, warn
from npgpt.training.finetuning import Example, finetune
from npgpt.training.step import Recipe, Step
from npgpt.transforms import Transformation

EPOCHS = 3  # the paper's
BATCH_SIZE = 32  # the paper's


class Labels:
    """The `Objective` of a network with a task head."""

    def __init__(
        self, network: Transformer, source: ModelFolder, data: Dataset, settings: Finetuning, resuming: bool
    ) -> None:
        if resuming:
            self.problem, self.kept_head = as_begun(source.problem, data), None
        else:
            self.problem, self.kept_head = continued(source, data, settings)
            settings = replace(settings, special_tokens=special_start(source, settings))
        self.resuming = resuming
        self.data = replace(data, problem=self.problem)
        self.title, self.summary = data.title, self.problem.summary
        self.settings = with_recipe(settings, len(data.train), network.config.width)
        self.network = network
        self.head = new_head(network, self.problem, settings)

        transform = Transformation(source.tokenizer, source.config.context, self.problem.kind)
        weights = class_weights(self.data, settings)
        self.train = examples_of(data.train, self.problem, transform, weights)
        self.dev_sets = {
            suffix: examples_of(rows, self.problem, transform, weights)
            for suffix, rows in data.dev_sets.items()
        }
        report_cut("examples cut", transform.cut, transform.context)
        warn_of_unscored(self.data)
        self.inputs: list[Inputs] = [
            [example.sequences for example in part] for part in (self.train, *self.dev_sets.values())
        ]

    def prepare(self) -> None:
        if not self.resuming:
            start_head(self.head, self.network, self.train, self.kept_head)

    def before_training(self, monitor: Monitor) -> None:
        """An untrained head has no score worth measuring."""

    def updates(self, optimizer: Adam, recipe: Recipe) -> Iterator[Step]:
        return finetune(self.network, self.head, optimizer, self.train, recipe, self.settings.lm_weight)

    def end_epoch(self, monitor: Monitor, epoch: int) -> None:
        scored = dict(monitor.evaluate(lambda: self.measure(monitor)))
        figures = ", ".join(f"{name.removeprefix('dev_')} {value:.4f}" for name, value in scored.items())
        say(f"Epoch {epoch}: dev {figures}")
        loss = scored.pop("dev_loss")
        if self.is_best(monitor, scored, loss):
            self.keep(monitor, scored, {"best_epoch": epoch, "dev_loss": loss})

    def measure(self, monitor: Monitor) -> dict[str, float]:
        scored: dict[str, float] = {}
        for suffix, examples in self.dev_sets.items():
            scores = self.scores(monitor, examples)
            predicted = self.problem.predictions(scores)
            scored |= metrics.score(self.problem, self.data.dev_sets[suffix], predicted, suffix)
            if suffix == "":  # the dev set that picks the best epoch
                self.dev_scores = scores
        return scored | {"dev_loss": self.dev_loss()}

    def scores(self, monitor: Monitor, examples: Sequence[Example]) -> Array:
        """Each rank scores its share of each batch."""
        backend, ranks = self.network.backend, self.network.backend.ranks
        inputs = [example.sequences for example in examples]
        shares = []
        for batch in monitor.watch(example_batches(inputs, ranks.size * backend.inference_tokens)):
            own = [batch[index] for index in ranks.share(len(batch))]
            shares += ranks.gather(task_scores(self.network, self.head, own) if own else None)
        return np.concatenate([share for share in shares if share is not None])

    def dev_loss(self) -> float:
        """A label that the model lacks has no probability, so its rows are left out."""
        classes, examples = set(self.problem.labels), self.dev_sets[""]
        known = [index for index, row in enumerate(self.data.dev) if not classes or row.label in classes]
        if not known:
            return 0.0
        labels = np.array([examples[index].label for index in known])
        weights = np.array([examples[index].weight for index in known])
        loss, _ = task_loss(Backend(), self.dev_scores[known], labels, weights / weights.sum())
        return float(loss)

    def is_best(self, monitor: Monitor, scored: Mapping[str, float], loss: float) -> bool:
        """A tie goes to the lower dev loss. On a small dev set, a barely trained epoch often ties."""
        best = monitor.progress.best
        if best is None:
            return True
        metric = self.settings.metric or self.problem.metrics[0]
        if metric != "loss" and scored[metric] != best[metric]:
            return scored[metric] > best[metric]
        best_loss = monitor.progress.best_details.get("dev_loss")  # a checkpoint may not have recorded it
        return best_loss is not None and loss < best_loss

    def keep(self, monitor: Monitor, scored: dict[str, float], details: dict[str, Any]) -> None:
        problem, rows, folder = self.problem, self.data.dev, monitor.run.path
        predicted = problem.predictions(self.dev_scores)
        if problem.labels:
            details["classes"] = metrics.by_class(problem, rows, predicted)
            details["never_predicted"] = metrics.never_predicted(problem, rows, predicted)
        monitor.keep_as_best(scored, details)
        if monitor.run.ranks.leads:
            write_dev_predictions(folder, problem, rows, self.dev_scores)
            title = f"{self.title}: dev set, epoch {details['best_epoch']}"
            plot_answers(folder, problem, rows, predicted, title)

    def conclude(self, monitor: Monitor) -> dict[str, Any]:
        best, details = monitor.progress.best, dict(monitor.progress.best_details)
        assert best is not None
        advice = advice_for(details.get("classes", {}))
        if missed := details.pop("never_predicted", None):
            warn(f"the model never predicts {listed(missed)} on the dev set. {advice}")
        baseline, metric = metrics.baseline(self.data), self.problem.metrics[0]
        if best[metric] <= baseline[metric]:
            warn(f"the model's {metric} does not beat the baseline of one constant answer. {advice}")

        counts = Counter(row.label for row in self.data.train + self.data.dev)
        return {
            "task": self.problem.name,
            "train_examples": len(self.train),
            "dev_examples": len(self.data.dev),
            "labels": {label: counts[label] for label in self.problem.labels},
            "dev": best,
            **details,
            "baseline": baseline,
            "paper": dict(TASKS[self.settings.task].paper) if self.settings.task else {},
        }


def warn_of_unscored(data: Dataset) -> None:
    unscored = {row.label for row in data.train} - {row.label for row in data.dev}
    if unscored and data.problem.has_classes:
        warn(
            f"the dev set has no example of {listed(sorted(unscored))}, which its scores therefore leave out."
        )


def advice_for(classes: Mapping[str, Mapping[str, float]]) -> str:
    advice = "Try more epochs or examples."
    sizes = [scores["examples"] for scores in classes.values() if scores["examples"]]
    if sizes and max(sizes) > 2 * min(sizes):
        advice += " For rare classes, give --class-weights balanced."
    return advice


def with_recipe(settings: Finetuning, examples: int, width: int) -> Finetuning:
    """Fill in the paper's recipe."""
    epochs = settings.epochs or EPOCHS
    batch_size = settings.batch_size or BATCH_SIZE
    lr = lr_for_width(LORA_LR if settings.lora else FINETUNING_LR, width)
    warmup = finetuning_warmup(epochs * math.ceil(examples / batch_size))
    return with_defaults(settings, epochs=epochs, batch_size=batch_size, lr=lr, warmup=warmup)


def with_metric(data: Dataset, settings: Finetuning) -> Dataset:
    """Put first the metric that picks the best epoch. For a user's classes, the default is macro F1."""
    problem, metric = data.problem, settings.metric
    suitable = metrics.OF_CLASSES if problem.labels else metrics.OF_SCORES
    if metric not in (None, "loss", *suitable):
        raise UserError(
            f"--metric {metric} does not suit {problem.summary}. Use {', '.join(suitable)} or loss."
        )
    names = list(problem.metrics)
    if not settings.task and problem.labels and problem.kind != "choice":
        names.insert(0, "macro_f1")
    if metric in suitable:
        names.insert(0, str(metric))
    return replace(data, problem=replace(problem, metrics=tuple(dict.fromkeys(names))))


def class_weights(data: Dataset, settings: Finetuning) -> dict[str, float]:
    """Balanced weights are scikit-learn's: examples / (classes · the class's examples)."""
    if not settings.class_weights:
        return {}
    if not data.problem.labels:
        raise UserError("--class-weights is for classes, and these labels are scores.")
    counts = Counter(row.label for row in data.train)
    return {label: len(data.train) / (len(counts) * count) for label, count in counts.items()}


def examples_of(
    rows: list[Row], problem: Problem, transform: Transformation, weights: Mapping[str, float]
) -> list[Example]:
    targets = problem.targets(rows)
    if not problem.labels:
        targets = (targets - problem.mean) / problem.spread
    pairs = zip(rows, targets, strict=True)
    return [Example(transform(row.texts), target, weights.get(row.label, 1.0)) for row, target in pairs]
