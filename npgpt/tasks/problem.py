"""What a fine-tuned model is asked, whichever task or file the examples come from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.transforms import Kind

Item = TypeVar("Item")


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

    @property
    def outputs(self) -> int:
        """Of the head. In multiple choice it scores each answer alone."""
        return len(self.labels) if self.labels and self.kind != "choice" else 1

    @property
    def summary(self) -> str:
        inputs = {
            "classification": "one text",
            "entailment": "an ordered pair",
            "similarity": "an unordered pair",
        }
        if self.kind == "choice":
            return f"a choice among {len(self.labels)} answers"
        return f"{inputs[self.kind]} to " + (
            f"one of {len(self.labels):,} classes" if self.labels else "a score"
        )

    def row_of(self, item: Any) -> Row:
        """From a text, a pair, or up to two texts and then the choices, loose or in a list."""
        parts = [item] if isinstance(item, str) or not isinstance(item, Iterable) else list(item)
        if parts and isinstance(parts[-1], list | tuple):
            parts = [*parts[:-1], *parts[-1]]
        answers = len(self.labels) if self.kind == "choice" else 0
        counts = (0, 1, 2) if answers else (1,) if self.kind == "classification" else (2,)
        given = len(parts) - answers
        if (
            given not in counts
            or isinstance(item, Mapping)
            or not all(isinstance(part, str) for part in parts)
        ):
            raise UserError(f"This model's task is {self.summary}, so it cannot take {item!r:.80}.")
        parts = [part.strip() for part in parts]  # as in training
        return Row(choice_texts(parts[:given], parts[given:]) if answers else tuple(parts))

    def targets(self, rows: Sequence[Row]) -> Array:
        """Each row's class number, or its score. An unseen label gets the number after the last class's."""
        if not self.labels:
            return np.array([float(row.label) for row in rows])
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers.get(row.label, len(numbers)) for row in rows])

    def predictions(self, scores: Array) -> Array:
        """From the head's scores to class numbers, or to the labels' own scale."""
        return scores.argmax(axis=1) if self.labels else scores[:, 0].astype(float) * self.spread + self.mean


@dataclass(frozen=True)
class Answering:
    """What a model that answers has in place of a `Problem`. It is saved as `npgpt_answering`."""

    name: str  # the training file's
    text: list[str]  # its columns of prompts; none for conversations
    answer: str  # its column of answers, or of conversations
    longest: int = 0  # the most tokens of answer in one training example


@dataclass(frozen=True)
class Dataset:
    title: str
    problem: Problem
    train: list[Row]
    dev_sets: Mapping[
        str, list[Row]
    ]  # by the suffix of their metrics; the one with none picks the best epoch

    @property
    def dev(self) -> list[Row]:
        return self.dev_sets[""]


def sample_rows(rows: list[Item], most: int | None, seed: int) -> list[Item]:
    """A seeded sample, in the file's order."""
    if most is None or most >= len(rows):
        return rows
    return [rows[index] for index in np.sort(np.random.default_rng(seed).permutation(len(rows))[:most])]
