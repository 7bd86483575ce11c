"""A network with its head and its problem: from rows of text to answers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from npgpt.api.machine import out_of_memory
from npgpt.batch import Array
from npgpt.heads import TaskHead
from npgpt.model import Transformer
from npgpt.ops import Ops
from npgpt.tasks.problem import Problem, Row
from npgpt.terminal.console import report_cut
from npgpt.text.tokenizer import Tokenizer
from npgpt.training.finetuning import task_scores
from npgpt.transforms import Transformation

ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Classifier:
    network: Transformer
    head: TaskHead
    tokenizer: Tokenizer
    problem: Problem

    def stream(self, rows: Iterable[Row]) -> Iterator[tuple[list[Row], Array]]:
        """A few rows at a time with their scores, so that the rows need never be all in memory."""
        transform, remaining = (
            Transformation(self.tokenizer, self.network.config.context, self.problem.kind),
            iter(rows),
        )
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            inputs = [transform(row.texts) for row in chunk]
            with out_of_memory("Free some memory, or use another --backend."):
                scores = task_scores(self.network, self.head, inputs)
            yield chunk, scores
        report_cut(transform.cut, transform.context)

    def scores(self, rows: Sequence[Row]) -> Array:
        return np.concatenate([scores for _, scores in self.stream(rows)])

    def predict(self, texts: Any, columns: dict[str, Any]) -> list[dict[str, Any]]:
        rows = map(self.problem.row_of, [texts] if isinstance(texts, str) else texts)
        return [prediction for _, prediction in self.predictions(rows)]

    def predictions(self, rows: Iterable[Row]) -> Iterator[tuple[Row, dict[str, Any]]]:
        labels = self.problem.labels
        for chunk, scores in self.stream(rows):
            answers, chances = (
                self.problem.predictions(scores).tolist(),
                np.exp(scores - Ops(np).log_sum_exp(scores)).tolist(),
            )
            for row, answer, chance in zip(chunk, answers, chances, strict=True):
                if labels:
                    yield (
                        row,
                        {"label": labels[answer], "probabilities": dict(zip(labels, chance, strict=True))},
                    )
                else:
                    yield row, {"label": answer}
