"""What `npgpt evaluate` does: score a fine-tuned model, a zero-shot rule, or perplexity."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from npgpt.api.answerer import Answerer
from npgpt.api.generation import check_kv_cache
from npgpt.api.memory import out_of_memory
from npgpt.api.model import Model, load
from npgpt.api.prediction import open_fine_tuned, task_rows
from npgpt.batch import Array
from npgpt.compute.resources import available_cores
from npgpt.corpora.source import Source
from npgpt.errors import UserError
from npgpt.inference.scoring import log_probabilities
from npgpt.runs.architectures import import_class
from npgpt.runs.token_cache import TokenCache
from npgpt.runs.trained import seen_after
from npgpt.settings.data import Documents, Tables
from npgpt.settings.inference import Evaluation
from npgpt.settings.machine import Machine
from npgpt.settings.options import settings_of
from npgpt.tasks import metrics
from npgpt.tasks.answers import PROMPTS, prompts_in, read_answered
from npgpt.tasks.download import find_task
from npgpt.tasks.holdout import Start
from npgpt.tasks.labels import listed
from npgpt.tasks.own import read_labelled
from npgpt.tasks.problem import Problem, Row, sample_rows
from npgpt.tasks.readers import read_split
from npgpt.tasks.table import TASKS
from npgpt.tasks.zero_shot import RULES, fit_threshold
from npgpt.terminal.console import progress_bar, report_unknown, warn
from npgpt.text.bits import bits_per_byte
from npgpt.text.tokenizer import END_OF_TEXT

ROWS_AT_ONCE = 128  # in zero-shot scoring, between updates of the progress bar


@out_of_memory("Free some memory, or use another --backend.")
def evaluate(settings: Evaluation) -> dict[str, Any]:
    if settings.data and (settings.task or settings.input or settings.zero_shot):
        raise UserError("--data measures perplexity, and cannot go with --task, --input or --zero-shot.")
    if settings.data:
        return perplexity(settings)
    if settings.zero_shot:
        return zero_shot(settings)
    return fine_tuned(settings)


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))  # a float overflows soon after


def open_model(settings: Evaluation) -> Model:
    if settings.model is None:
        raise UserError("Give --model, a folder or a Hugging Face name.")
    return load(
        settings.model, architecture=import_class(settings.architecture), **settings_of(Machine, settings)
    )


def require_labels(task: str, split: str) -> None:
    if TASKS[task].hides_labels(split):
        raise UserError(
            "GLUE keeps its test labels secret. Send its leaderboard the file from predict --split test."
        )


def fine_tuned(settings: Evaluation) -> dict[str, Any]:
    model = open_fine_tuned(settings)
    seen = seen_after(model.folder) or Start()
    if answerer := model._answerer():
        return loss_on_answers(answerer, settings, seen)
    classifier = model._classifier()
    if settings.answer:
        raise UserError(f"{settings.model} gives labels, so name their column with --label, not --answer.")
    problem = classifier.problem
    name = settings.task
    if name is None and problem.columns is None:  # it was fine-tuned on a task, not on a user's file
        name = problem.name
    if settings.input:
        rows = read_labelled(settings.input, problem, settings)
    elif name is None:
        raise UserError(f"Give --input, a labelled file like {problem.name}.")
    else:
        require_labels(name, settings.split)
        rows = task_rows(problem, settings, name)
    rows = sample_rows(rows, settings.max_examples, settings.seed)
    warn_if_trained(seen.for_labels(problem, model.tokenizer, model.network.config.context), rows, problem)
    predicted = problem.predictions(classifier.scores(rows))
    constant = np.full(len(rows), metrics.constant_answer(problem, rows))
    result: dict[str, Any] = {
        "examples": len(rows),
        "metrics": metrics.score(problem, rows, predicted),
        "baseline": metrics.score(problem, rows, constant),
    }
    if problem.labels:
        result["classes"] = metrics.by_class(problem, rows, predicted)
    if missed := metrics.never_predicted(problem, rows, predicted):
        warn(f"the model never predicts {listed(missed)} on these examples.")
    return result


def warn_if_trained(seen: Start, rows: list[Row], problem: Problem) -> None:
    if seen.trained and (count := len(seen.trained_on(rows, problem))):
        warn(
            f"the model has trained on {count:,} of these {len(rows):,} examples, so its scores are too good."
        )


def loss_on_answers(answerer: Answerer, settings: Evaluation, seen: Start) -> dict[str, Any]:
    if not settings.input:
        raise UserError(f"Give --input, a table of prompts and answers like {answerer.answering.name}.")
    rows = read_answered(settings.input, answerer.answering, settings, settings.answer)
    rows = sample_rows(rows, settings.max_examples, settings.seed)
    warn_if_trained(seen, prompts_in(rows), PROMPTS)
    (examples,) = answerer.examples(rows)

    def watch(batches: Sequence[Any]) -> Iterator[Any]:
        with progress_bar("Scoring", len(batches), "batches", brief=True) as bar:
            for batch in batches:
                yield batch
                bar.update()

    loss = answerer.loss(examples, watch)
    return {"examples": len(rows), "metrics": {"loss": loss, "perplexity": perplexity_of(loss)}}


def zero_shot(settings: Evaluation) -> dict[str, Any]:
    if settings.task is None or settings.task not in RULES or settings.input:
        raise UserError(f"--zero-shot needs a --task that the paper has a rule for: {', '.join(RULES)}.")
    require_labels(settings.task, settings.split)
    task, rule = TASKS[settings.task], RULES[settings.task]
    problem = Problem(settings.task, task.labels, task.kind, task.metrics)
    folder = find_task(task, settings.data_dir)

    def sample(split: str) -> list[Row]:
        rows = read_split(task, folder, split, settings.encoding, settings.encoding_errors)
        return sample_rows(rows, settings.max_examples, settings.seed)

    def scores(rows: Sequence[Row], purpose: str) -> Array:
        parts = []
        with progress_bar(purpose, len(rows), "examples") as bar:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                parts.append(rule(model.network, model.tokenizer, rows[start : start + ROWS_AT_ONCE]))
                bar.update(len(parts[-1]))
        return np.concatenate(parts)

    rows = sample(settings.split)
    model = open_model(settings)
    if settings.task == "race":
        check_kv_cache(model.network)
    if settings.task == "cola":
        training = sample("train")
        threshold = fit_threshold(scores(training, "Fitting the threshold"), problem.targets(training))
        predicted = (scores(rows, "Scoring") > threshold).astype(int)
    else:
        predicted = scores(rows, "Scoring").argmax(axis=1)
    return {"examples": len(rows), "metrics": metrics.score(problem, rows, predicted)}


def perplexity(settings: Evaluation) -> dict[str, Any]:
    """The files are read as one text, as in pre-training. Each token after the first is an example."""
    source = Source(
        settings.data,
        settings.encoding,
        settings.text,
        options=Documents(**settings_of(Tables, settings)),
    )
    model = open_model(settings)
    cache = TokenCache(source, settings.threads or available_cores())
    tokens = cache.tokens(model.tokenizer, end_of_text=True)
    report_unknown(tokens.unknown / len(tokens.ids))
    ids = tokens.ids
    if ids[-1] == model.tokenizer.vocab.get(END_OF_TEXT):
        ids = ids[:-1]  # a file may have been cut anywhere, so its end is not scored
    if settings.max_examples:
        ids = ids[: settings.max_examples + 1]
    if len(ids) < 2:
        raise UserError("Perplexity needs two tokens or more, since the first is only read.")
    total = 0.0
    with progress_bar("Scoring", len(ids) - 1, "tokens") as bar:
        for _, stretch in log_probabilities(model.network, [ids], [1]):
            total -= float(stretch.sum(dtype=np.float64))
            bar.update(len(stretch))
    loss = total / (len(ids) - 1)
    scores = {
        "loss": loss,
        "perplexity": perplexity_of(loss),
        "bits_per_byte": bits_per_byte(loss, ids[1:], tokens.ids, tokens.bytes, model.tokenizer),
    }
    return {"examples": len(ids) - 1, "metrics": scores}
