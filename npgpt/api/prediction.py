"""What `npgpt predict` does. In Python, `Model.predict` is the public way in."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import tee
from pathlib import Path
from typing import Any

from npgpt.api.answerer import Answerer, conversation_of
from npgpt.api.classifier import Classifier
from npgpt.api.datasets import names_a_file
from npgpt.api.model import Model, load
from npgpt.errors import UserError
from npgpt.runs import prediction_files
from npgpt.runs.architectures import import_class
from npgpt.runs.prediction_files import Prediction, Writer
from npgpt.runs.storage import replacing
from npgpt.settings.inference import Inference, Predicting
from npgpt.settings.machine import Machine
from npgpt.settings.options import settings_of
from npgpt.tables.reader import rereadable
from npgpt.tables.table import Table
from npgpt.tasks.answer_tables import open_prompts, read_prompts
from npgpt.tasks.download import find_task
from npgpt.tasks.layout import open_for
from npgpt.tasks.problem import Answering, Problem, Row
from npgpt.tasks.readers import read_split
from npgpt.tasks.table import TASKS
from npgpt.terminal.console import say, warn

Answers = Iterator[tuple[Prediction, Sequence[Any]]]  # each with its row's texts and other values


def open_fine_tuned(settings: Inference) -> Model:
    if settings.model is None:
        raise UserError("Give --model, the folder of a fine-tuning run.")
    if settings.input and settings.task:
        raise UserError("Give either --input or --task.")
    model = load(
        settings.model, architecture=import_class(settings.architecture), **settings_of(Machine, settings)
    )
    if model._answering and (settings.task or settings.label or settings.choices):
        raise UserError(f"{settings.model} answers prompts, so it takes no --task, --label or --choices.")
    return model


def task_rows(problem: Problem, settings: Inference, name: str) -> list[Row]:
    task = TASKS[name]
    if (task.kind, sorted(task.labels)) != (problem.kind, sorted(problem.labels)):
        raise UserError(
            f"{settings.model} was fine-tuned on {problem.name}, whose inputs or labels are not {name}'s."
        )
    return read_split(
        task, find_task(task, settings.data_dir), settings.split, settings.encoding, settings.encoding_errors
    )


def predict(settings: Predicting, texts: list[str], show: bool) -> Iterator[Prediction]:
    """Yield the predictions in order, writing each to the output file, or else with `show` to stdout."""
    check_request(settings, texts)
    for_glue = settings.task is not None and TASKS[settings.task].hides_labels(settings.split)
    out = Path(settings.out) if settings.out else None
    if for_glue and not out:
        out = Path(glue_name(settings))
    if out and out.exists():
        require_replaceable(out, settings)
    model = open_fine_tuned(settings)
    problem = model._answering or model._classifier().problem

    with ExitStack() as stack:
        source = stack.enter_context(rereadable(settings.input))
        if answerer := model._answerer():
            others, answers = prompt_answers(answerer, source, texts, settings)
        elif source:
            others, answers = table_answers(model._classifier(), source, settings)
        else:
            others, answers = [], row_answers(model._classifier(), texts, settings)
        write: Writer | None = None
        if out:
            write = open_writer(stack, out, problem, others, for_glue)
        elif show:
            write = prediction_files.table_writer(sys.stdout, problem, others, "\t")
        count = 0
        for prediction, values in answers:
            if write:
                write(prediction, values)
            count += 1
            yield prediction
    if for_glue:
        say(f"Wrote {count:,} rows to {out}, as GLUE's leaderboard takes them.")
    elif out:
        say(f"Wrote {count:,} rows to {out}.")


def check_request(settings: Predicting, texts: list[str]) -> None:
    inputs = [each for each in (texts, settings.input, settings.task) if each]
    if len(inputs) != 1:
        raise UserError("Give one thing to label: some texts, --input FILE, or --task NAME.")
    if settings.out and Path(settings.out).suffix.lower() not in (".csv", ".tsv", ".txt", ".jsonl"):
        raise UserError("--out must end in .csv, .tsv or .jsonl.")
    if texts == ["-"]:
        raise UserError("To read what is piped in, give --input -.")
    if name := next(filter(names_a_file, texts), None):
        raise UserError(
            f"{name} could be a text or a file. For the file's rows, give --input {name}; "
            "for the text, pipe it to --input -."
        )


def require_replaceable(out: Path, settings: Predicting) -> None:
    if not out.is_file():
        raise UserError(f"{out} is a folder, a pipe or a device. Choose another --out.")
    if settings.input and Path(settings.input).exists() and out.samefile(settings.input):
        raise UserError(f"{out} is the input, and would be written over. Choose another --out.")
    if not settings.overwrite:
        raise UserError(f"{out} would be written over. Choose another --out, or give --overwrite.")


def prompt_answers(
    answerer: Answerer, source: Any, texts: list[str], settings: Predicting
) -> tuple[list[str], Answers]:
    """As `table_answers`, for a model that answers. A conversation's last turn is written as its prompt."""
    if not source:
        predictions = answerer.predictions(map(conversation_of, texts))
        return [], zip(predictions, ([text] for text in texts), strict=True)
    table, columns = open_prompts(source, answerer.answering, settings)
    others = list(range(table.width))
    used = set(columns.used(table))
    if len(used) == 1:  # it is written as the prompt, so it need not be written again
        others.remove(used.pop())

    def answers() -> Answers:
        ahead, behind = tee(read_prompts(table, columns))
        predictions = answerer.predictions(turns for _, turns in ahead)
        for prediction, (record, turns) in zip(predictions, behind, strict=True):
            prompt = turns[-1].text if turns else ""
            yield prediction, [prompt, *(record.values[column] for column in others)]

    return other_names(table, others), answers()


def row_answers(classifier: Classifier, texts: list[str], settings: Predicting) -> Answers:
    problem = classifier.problem
    rows = task_rows(problem, settings, settings.task) if settings.task else typed_rows(problem, texts)
    return ((prediction, row.texts) for row, prediction in classifier.predictions(rows))


def table_answers(classifier: Classifier, source: Any, settings: Predicting) -> tuple[list[str], Answers]:
    """The names of the input's other columns, and an answer for each of its rows."""
    table, layout = open_for(source, classifier.problem, settings, labelled=False)
    texts = table.find(*layout.text, *layout.choices)
    others = [column for column in range(table.width) if column not in texts]

    def answers() -> Answers:
        ahead, behind = tee(layout.read(table))  # they are never more than a batch apart
        predictions = classifier.table_predictions(row for _, row in ahead)
        for prediction, (record, _) in zip(predictions, behind, strict=True):
            exact = layout.arrange(table.texts(record, texts))
            yield prediction, [*exact, *(record.values[column] for column in others)]

    return other_names(table, others), answers()


def other_names(table: Table, others: list[int]) -> list[str]:
    header = table.header or [""] * table.width
    binary: set[int] = set()
    for row in table.sample:
        binary.update(column for column, value in enumerate(row.values) if isinstance(value, bytes))
    for column in sorted(binary):
        warn(f"in {table.name}, column {table.title(column)!r} is binary, and comes out empty.")
    return [header[column] or f"column {column + 1}" for column in others]


def open_writer(
    stack: ExitStack, out: Path, problem: Problem | Answering, others: list[str], for_glue: bool
) -> Writer:
    suffix = out.suffix.lower()
    encoding = "utf-8-sig" if suffix == ".csv" and not for_glue else "utf-8"  # Excel needs a byte order mark
    scratch = stack.enter_context(replacing(out.resolve()))  # a link stays one
    file = stack.enter_context(scratch.open("w", encoding=encoding, errors="replace", newline=""))
    if for_glue and isinstance(problem, Problem):
        return prediction_files.glue_writer(file, problem)
    if suffix == ".jsonl":
        return prediction_files.json_lines_writer(file, problem, others)
    return prediction_files.table_writer(file, problem, others, "," if suffix == ".csv" else "\t")


def glue_name(settings: Predicting) -> str:
    """The name that GLUE's leaderboard expects."""
    title = TASKS[str(settings.task)].title
    if settings.task == "mnli":
        title += "-mm" if settings.split == "test_mismatched" else "-m"
    return f"{title}.tsv"


def typed_rows(problem: Problem, texts: list[str]) -> list[Row]:
    """Group the texts of a command line into examples: singly, in pairs, or all as one multiple choice."""
    size = {"classification": 1, "choice": len(texts)}.get(problem.kind, 2)
    return [problem.row_of(texts[start : start + size]) for start in range(0, len(texts), size)]
