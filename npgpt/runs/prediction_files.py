"""Writing predictions a row at a time: for people and their spreadsheets, or for GLUE's leaderboard."""

import csv
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from npgpt.tables.cells import as_text
from npgpt.tables.names import normal
from npgpt.tasks.problem import Answering, Problem

Prediction = dict[str, Any]
Writer = Callable[[Prediction, Sequence[Any]], None]  # takes a row's texts and then its other values

# The empty string before whatever a spreadsheet might run as a formula.
FORMULA = re.compile(
    r"""
    (?: ^ (?= [\s"]* [=+\-@] )                 # at the start of the text,
      | (?<= [;,\t\n] ) (?= "* [=+\-@] ) )     # or after a possible separator,
    (?! [+-] \d+ (\.\d+)? ([eE][+-]?\d+)? (?: $ | [;,\t\n] ) )  # unless it is a plain number
    """,
    re.VERBOSE,
)


def inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe in front makes it text.

    A spreadsheet that expects another separator than the file's also starts a cell after a semicolon, a comma
    or a tab inside the text, so a formula there gets the apostrophe too.
    """
    if cell in ("+", "-"):
        return cell
    return FORMULA.sub("'", cell.replace("\r\n", "\n").replace("\r", "\n"))  # csv may not quote a bare \r


def text_columns(problem: Problem | Answering) -> list[str]:
    if isinstance(problem, Answering):
        return ["prompt"]
    if problem.kind == "choice":
        first = problem.columns["text"][:1] if problem.columns else []
        prompts = ["question", "document"] if "question" in map(normal, first) else ["document", "question"]
        return [*prompts, *(f"choice {label}" for label in problem.labels)]
    return ["text"] if problem.kind == "classification" else ["text 1", "text 2"]


def answer_columns(problem: Problem | Answering) -> list[str]:
    if isinstance(problem, Answering):
        return ["answer"]
    return ["label", *(f"p({label})" for label in problem.labels)]


def input_columns(problem: Problem | Answering, others: Sequence[str]) -> list[str]:
    """The names of the texts and of the input's other columns. A name that is taken gets `input` in front."""
    names = text_columns(problem)
    taken = {"probabilities", *(name.casefold() for name in answer_columns(problem) + names)}
    for name in others:
        while name.casefold() in taken:
            name = f"input {name}"
        taken.add(name.casefold())
        names.append(name)
    return names


def table_writer(file: TextIO, problem: Problem | Answering, others: Sequence[str], separator: str) -> Writer:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(inert, answer_columns(problem) + input_columns(problem, others)))

    def write(prediction: Prediction, values: Sequence[Any]) -> None:
        if isinstance(problem, Answering):
            answer = [inert(prediction["answer"] or "")]
        elif (label := prediction["label"]) is None:
            answer = [""] * (1 + len(problem.labels))
        elif problem.labels:
            answer = [inert(label), *(f"{chance:.4f}" for chance in prediction["probabilities"].values())]
        else:
            answer = [f"{label:.6g}"]
        writer.writerow(answer + [table_cell(value) for value in values])

    return write


def json_lines_writer(file: TextIO, problem: Problem | Answering, others: Sequence[str]) -> Writer:
    names = input_columns(problem, others)

    def write(prediction: Prediction, values: Sequence[Any]) -> None:
        inputs = dict(zip(names, map(json_value, values), strict=True))
        file.write(json.dumps(prediction | inputs) + "\n")

    return write


def table_cell(value: Any) -> Any:
    if is_number(value):
        return value
    if is_empty_container(value):
        return json.dumps(value)
    return inert(as_text(value) or "")


def json_value(value: Any) -> Any:
    """A value that JSON has no type for, such as a date, becomes its text. A gap becomes null."""
    if isinstance(value, str) or is_number(value) or is_empty_container(value):
        return value
    return as_text(value) or None


def is_empty_container(value: Any) -> bool:
    """A list or an object that holds anything has been flattened into several columns."""
    return isinstance(value, list | dict) and not value


def is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def glue_writer(file: TextIO, problem: Problem) -> Writer:
    file.write("index\tprediction\n")
    written = 0

    def write(prediction: Prediction, _: Sequence[Any]) -> None:
        nonlocal written
        label = prediction["label"]
        if not problem.labels:
            label = f"{min(max(label, 0), 5):.3f}"  # the leaderboard refuses an STS-B score outside 0 to 5
        file.write(f"{written}\t{label}\n")
        written += 1

    return write
