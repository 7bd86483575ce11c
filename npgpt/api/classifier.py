"""A network with its head and its problem: from rows of text to answers."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from npgpt.api.datasets import as_examples
from npgpt.api.memory import out_of_memory
from npgpt.batch import Array
from npgpt.heads import TaskHead
from npgpt.inference.scoring import task_scores
from npgpt.model import Transformer
from npgpt.ops import Ops
from npgpt.settings.data import Columns
from npgpt.settings.options import parse
from npgpt.tasks.labels import spelling
from npgpt.tasks.layout import open_for
from npgpt.tasks.problem import Problem, Row
from npgpt.terminal.console import report_cut
from npgpt.text.tokenizer import Tokenizer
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
        transform = Transformation(self.tokenizer, self.network.config.context, self.problem.kind)
        remaining = iter(rows)
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            inputs = [transform(row.texts) for row in chunk]
            with out_of_memory("Free some memory, or use another --backend."):
                scores = task_scores(self.network, self.head, inputs)
            yield chunk, scores
        report_cut("examples cut", transform.cut, transform.context)

    def scores(self, rows: Sequence[Row]) -> Array:
        return np.concatenate([scores for _, scores in self.stream(rows)])

    def predict(self, texts: Any, columns: dict[str, Any]) -> list[dict[str, Any]]:
        """For a text, a list of examples, or a table in memory or at a `Path`."""
        given = parse(Columns, columns)
        if not isinstance(texts, os.PathLike):
            texts = as_examples(texts)
            if not texts:
                return []
            if not given and (label := self.label_column(texts[0])):
                given = {"label": label}
            is_table = bool(given) or isinstance(texts[0], Mapping)
            if not is_table:
                rows = map(self.problem.row_of, texts)
                return [prediction for _, prediction in self.predictions(rows)]
            given.setdefault("header", "no")  # every item gets an answer
        table, layout = open_for(texts, self.problem, Columns(**given), labelled=False)
        return list(self.table_predictions(row for _, row in layout.read(table)))

    def label_column(self, item: Any) -> str | None:
        """If the item is a tuple that ends with a label, as in training, the number of its last column."""
        label = (self.problem.columns or {}).get("label")
        if not isinstance(item, tuple | list) or label != str(len(item)):
            return None
        known_label = spelling(self.problem.labels)(Row((), str(item[-1])))
        return label if known_label else None

    def table_predictions(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        """One for each row of a table. A row with no text gets no label."""
        for row, prediction in self.predictions(rows):
            if any(row.texts):
                yield prediction
            elif self.problem.labels:
                yield {"label": None, "probabilities": {}}
            else:
                yield {"label": None}

    def predictions(self, rows: Iterable[Row]) -> Iterator[tuple[Row, dict[str, Any]]]:
        labels = self.problem.labels
        for chunk, scores in self.stream(rows):
            answers = self.problem.predictions(scores).tolist()
            softmax = np.exp(scores - Ops(np).log_sum_exp(scores)).tolist()
            for row, answer, probabilities in zip(chunk, answers, softmax, strict=True):
                if labels:
                    by_label = dict(zip(labels, probabilities, strict=True))
                    yield row, {"label": labels[answer], "probabilities": by_label}
                else:
                    yield row, {"label": answer}
