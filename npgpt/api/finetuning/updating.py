"""Fine-tuning a model that is fine-tuned already: which classes its head keeps, and what it trained on."""

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npgpt.api.finetuning.task_head import HeadWeights
from npgpt.api.finetuning.transfer import starting_point
from npgpt.runs.folder import RunFolder
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.trained import seen_after, seen_before, write_record
from npgpt.settings.finetuning import Finetuning
from npgpt.tasks.answers import PROMPTS, Conversations, prompts_in
from npgpt.tasks.holdout import Start
from npgpt.tasks.labels import label_key, listed
from npgpt.tasks.problem import Answering, Dataset, Problem
from npgpt.terminal.console import say, warn


@dataclass
class Origin:
    """The model that a run starts from, fetched when it is first needed. On resuming, the run's own."""

    run: RunFolder
    settings: Finetuning

    @cached_property
    def source(self) -> ModelFolder:
        return starting_point(self.run, self.settings)

    @property
    def posed(self) -> Problem | Answering | None:
        """What the model was fine-tuned for, whose columns are sought first. Nothing is downloaded for it."""
        is_at_hand = self.run.has_weights or os.path.isdir(self.settings.model)
        return (self.source.answering or self.for_labels.problem) if is_at_hand else None

    @cached_property
    def for_answers(self) -> Start:
        """What the model has trained on, which must not be held out."""
        if self.run.has_weights:
            return seen_before(self.run.path)
        had_own_data = self.source.answering or (self.source.problem and self.source.problem.columns)
        return seen_after(self.source.path) or Start(trained=None if had_own_data else ())

    @cached_property
    def for_labels(self) -> Start:
        """The same, with the problem of the model's head if the run may keep that."""
        source, settings = self.source, self.settings
        drops_head = settings.new_head or settings.transfer_layers not in (None, source.config.layers)
        problem = source.problem
        if drops_head and not self.run.has_weights:
            problem = None
        return self.for_answers.for_labels(problem, source.tokenizer, source.config.context)

    def record(self, data: Dataset | Conversations) -> None:
        """Note what this run trains on and holds out, for a later run from its model."""
        if self.run.has_weights or not self.run.ranks.leads:
            return
        train, dev = set[str](), set[str]()
        if isinstance(data, Conversations):
            train = self.for_answers.all_keys(prompts_in(data.train), PROMPTS)
            dev = self.for_answers.all_keys(prompts_in(data.dev), PROMPTS)
        elif not self.settings.task:
            train = self.for_labels.all_keys(data.train, data.problem)
            dev = self.for_labels.all_keys(data.dev, data.problem)
        write_record(self.run.path, self.for_answers, train, dev)


def continued(source: ModelFolder, data: Dataset, settings: Finetuning) -> tuple[Problem, HeadWeights | None]:
    """The problem to train on, and the head to start from if the model's own suits it."""
    old, problem = source.problem, data.problem
    if old is None or settings.new_head:
        return problem, None
    if reason := why_unsuited(old, problem, settings, source.config.layers):
        warn(f"the model's head is replaced by a new one: {reason}.")
        return problem, None
    weight = source.read("head.weight", (source.config.width, old.outputs))
    bias = source.read("head.bias", (old.outputs,))
    if problem.labels and problem.kind != "choice":
        warn_of_absent(data)
        return problem, with_known_classes(old, problem, (weight, bias))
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
    if old.kind != "choice" and not set(map(label_key, old.labels)) <= set(map(label_key, new.labels)):
        return f"it was for the classes {listed(old.labels)}"
    return None


def on_one_scale(old: Problem, new: Problem) -> bool:
    """New scores may lie in a narrow part of the old range. A change of unit changes their size too."""
    is_in_range = abs(new.mean - old.mean) < 3 * old.spread and new.spread < 5 * old.spread
    return is_in_range and math.hypot(new.mean, new.spread) > math.hypot(old.mean, old.spread) / 5


def with_known_classes(old: Problem, problem: Problem, head: HeadWeights) -> HeadWeights:
    """A new class starts as the mean of the known ones, so at first it changes no answer."""
    known = {label_key(label): number for number, label in enumerate(old.labels)}
    say(f"The model's head is kept for its {len(old.labels):,} classes.")
    if added := [label for label in problem.labels if label_key(label) not in known]:
        say(f"These classes are added: {listed(added)}.")
    columns = [known.get(label_key(label), len(old.labels)) for label in problem.labels]
    weight, bias = head
    mean_column = weight.mean(axis=1, keepdims=True)  # goes last, for the new classes
    weight = np.concatenate([weight, mean_column], axis=1)
    bias = np.append(bias, bias.mean())
    return weight[:, columns], bias[columns]


def as_begun(begun: Problem | None, data: Dataset) -> Problem:
    """A resumed run keeps the classes, the scale and the metrics that it began with."""
    problem = data.problem
    if begun is None or not set(problem.labels) <= set(begun.labels):  # the data has changed
        return problem
    warn_of_absent(data)
    return replace(problem, labels=begun.labels, metrics=begun.metrics, mean=begun.mean, spread=begun.spread)


def warn_of_absent(data: Dataset) -> None:
    present = {row.label for row in data.train}
    absent = [label for label in data.problem.labels if label not in present]
    if absent and data.problem.kind != "choice":
        warn(
            f"this data has no example of {listed(absent)}, which the model keeps but may unlearn. "
            "Give --train the old data too, or --new-head for this data's classes alone."
        )
