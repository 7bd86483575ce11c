"""Fine-tuning a model that is fine-tuned already: whether its head is kept, and for which classes."""

from dataclasses import replace

import numpy as np

from npgpt.batch import Array
from npgpt.runs.model_files import ModelFolder
from npgpt.settings.finetuning import Finetuning
from npgpt.tasks.labels import label_key, listed
from npgpt.tasks.problem import Problem
from npgpt.terminal.console import say, warn

Head = tuple[Array, Array]  # its (D, C) weight and its bias


def continued(source: ModelFolder, problem: Problem, settings: Finetuning) -> tuple[Problem, Head | None]:
    """The problem to train on, and the head to start from if the model's own suits it."""
    old = source.problem
    if old is None or settings.new_head:
        return problem, None
    if reason := why_unsuited(old, problem, settings, source.config.layers):
        say(f"The model's head is replaced by a new one: {reason}.")
        return problem, None
    weight = source.read("head.weight", (source.config.width, old.outputs))
    bias = source.read("head.bias", (old.outputs,))
    if problem.labels and problem.kind != "choice":
        return with_known_classes(old, problem, (weight, bias), settings)
    say("The model's head is kept, and trained further.")
    return replace(problem, mean=old.mean, spread=old.spread), (weight, bias)


def why_unsuited(old: Problem, new: Problem, settings: Finetuning, blocks: int) -> str | None:
    if settings.transfer_layers not in (None, blocks):
        return "it read blocks that --transfer-layers starts afresh"
    if (old.kind, bool(old.labels)) != (new.kind, bool(new.labels)):
        return f"it was for {old.summary}"
    if settings.task and old.columns is None and old.name != new.name:
        return f"it was for the task {old.name}"
    if not old.labels and not on_one_scale(old, new):
        return f"its scores were on another scale, around {old.mean:.3g}"
    return None


def on_one_scale(old: Problem, new: Problem) -> bool:
    return abs(new.mean - old.mean) < 3 * old.spread and 1 / 5 < new.spread / old.spread < 5


def with_known_classes(
    old: Problem, problem: Problem, head: Head, settings: Finetuning
) -> tuple[Problem, Head | None]:
    """A new class starts as the mean of the known ones, so at first it changes no answer."""
    known = {label_key(label): number for number, label in enumerate(old.labels)}
    present = set(map(label_key, problem.labels))
    absent = [label for label in old.labels if label_key(label) not in present]
    if len(absent) == len(old.labels) or (absent and settings.task):
        warn(
            f"the model's head is replaced, since this data lacks its classes {listed(absent)}. "
            "To add classes to those, give --train some examples of both."
        )
        return problem, None
    say(f"The model's head is kept for its {len(old.labels):,} classes.")
    if added := [label for label in problem.labels if label_key(label) not in known]:
        say(f"These classes are added: {listed(added)}.")
    if absent:
        warn_of_absent(absent)
        problem = replace(problem, labels=sorted([*problem.labels, *absent], key=label_key))
    columns = [known.get(label_key(label), len(old.labels)) for label in problem.labels]
    weight, bias = (np.concatenate([x, x.mean(axis=-1, keepdims=True)], axis=-1)[..., columns] for x in head)
    return problem, (weight, bias)


def as_begun(begun: Problem | None, problem: Problem) -> Problem:
    """A resumed run keeps the classes, the scale and the metrics that it began with."""
    if begun is None or not set(problem.labels) <= set(begun.labels):  # the data has changed
        return problem
    if absent := [label for label in begun.labels if label not in problem.labels]:
        warn_of_absent(absent)
    return replace(problem, labels=begun.labels, metrics=begun.metrics, mean=begun.mean, spread=begun.spread)


def warn_of_absent(labels: list[str]) -> None:
    warn(
        f"this data has no example of {listed(labels)}, which the model keeps but may unlearn. "
        "Give --train the old data too, or --new-head for this data's classes alone."
    )
