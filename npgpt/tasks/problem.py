"""What a fine-tuned model is asked, whichever task or file the examples come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.tables.cells import is_list
from npgpt.transforms import Kind

Item = TypeVar("Item")

# How many texts an example of each kind may have, besides any choices.
TEXT_COUNTS = {"classification": (1,), "entailment": (2,), "similarity": (2,), "choice": (0, 1, 2)}
INPUTS = {"classification": "one text", "entailment": "an ordered pair", "similarity": "an unordered pair"}


class Row(NamedTuple):
    """One example. In multiple choice the texts are a document, a question, and then the answers."""

    texts: tuple[str, ...]
    label: str = ""  # as the file spells it
    group: str = ""  # a part of the split that is also scored by itself


def choice_texts(prompts: Sequence[str], answers: Sequence[str]) -> tuple[str, ...]:
    """A multiple choice's texts, with an empty one for a question or a document that it lacks."""
    document, question, *_ = *prompts, "", ""
    return document, question, *answers


@dataclass(frozen=True)
class Problem:
    """It is saved with the model, as `npgpt_task` in config.json."""

    name: str  # a task's, or the training file's
    labels: Sequence[str]  # none for regression; in multiple choice, a name for each answer
    kind: Kind = "classification"
    metrics: Sequence[str] = ("accuracy",)  # the first picks the best epoch
    mean: float = 0.0  # regression learns (score - mean) / spread, so that any scale suits the recipe
    spread: float = 1.0
    columns: Mapping[str, Any] | None = None  # where a user's file had its texts and label
    outline: Sequence[str] | None = None  # all that file's columns

    @property
    def has_classes(self) -> bool:
        """False for regression, and for multiple choice, whose labels only number the answers."""
        return bool(self.labels) and self.kind != "choice"

    @property
    def outputs(self) -> int:
        """The head's width. In multiple choice it scores each answer alone."""
        return len(self.labels) if self.has_classes else 1

    @property
    def summary(self) -> str:
        if self.kind == "choice":
            return f"a choice among {len(self.labels)} answers"
        output = f"one of {len(self.labels):,} classes" if self.labels else "a score"
        return f"{INPUTS[self.kind]} to {output}"

    @property
    def prompt_counts(self) -> tuple[int, ...]:
        """How many texts came before the choices in training."""
        return (len(self.columns["text"]),) if self.columns else (1, 2)

    def row_of(self, item: Any) -> Row:
        """From a text, a pair, or up to two texts and then the choices, loose or in a list."""
        parts = list(item) if is_list(item) else [item]
        answers = len(self.labels) if self.kind == "choice" else 0
        if parts and isinstance(parts[-1], list | tuple):
            has_its_choices = not answers or len(parts[-1]) == answers
            parts = [*parts[:-1], *parts[-1]]
        else:  # only their number tells loose choices from the texts before them
            has_its_choices = not answers or len(parts) - answers in self.prompt_counts
        prompts = len(parts) - answers
        are_texts = all(isinstance(part, str) for part in parts)
        if not (has_its_choices and are_texts and prompts in TEXT_COUNTS[self.kind]):
            raise UserError(f"This model's task is {self.summary}, so it cannot take {item!r:.80}.")
        texts = [part.strip() for part in parts]  # as in training
        return Row(choice_texts(texts[:prompts], texts[prompts:]) if answers else tuple(texts))

    def targets(self, rows: Sequence[Row]) -> Array:
        """Each row's class number, or its score. An unseen label gets the number after the last class's."""
        if not self.labels:
            return np.array([float(row.label) for row in rows])
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers.get(row.label, len(numbers)) for row in rows])

    def predictions(self, scores: Array) -> Array:
        """From the head's scores to class numbers, or to the labels' own scale."""
        if self.labels:
            return scores.argmax(axis=1)
        return scores[:, 0].astype(float) * self.spread + self.mean


@dataclass(frozen=True)
class Answering:
    """What a model that answers has in place of a `Problem`. It is saved as `npgpt_answering`."""

    name: str  # the training file's
    text: list[str]  # its columns of prompts; none for conversations
    answer: str  # its column of answers, or of conversations
    longest: int = 0  # the most tokens of answer in one training example
    outline: Sequence[str] = ()  # all the training file's columns


@dataclass(frozen=True)
class Dataset:
    title: str
    problem: Problem
    train: list[Row]
    # By the suffix of their metrics' names. The one with no suffix picks the best epoch.
    dev_sets: Mapping[str, list[Row]]

    @property
    def dev(self) -> list[Row]:
        return self.dev_sets[""]


def sample_rows(rows: list[Item], most: int | None, seed: int) -> list[Item]:
    """A seeded sample, in the file's order."""
    if most is None or most >= len(rows):
        return rows
    chosen = np.random.default_rng(seed).permutation(len(rows))[:most]
    return [rows[index] for index in np.sort(chosen)]
