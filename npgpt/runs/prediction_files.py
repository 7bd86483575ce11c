"""Writing predictions a row at a time: for people and their spreadsheets, or for GLUE's leaderboard."""

import csv
import json
import re
from collections.abc import Callable
from typing import Any, TextIO

from npgpt.tasks.problem import Problem, Row

Prediction = dict[str, Any]
Writer = Callable[[Row, Prediction], None]

# Where a cell may start, if a formula's first character follows, and not a plain number.
FORMULA = re.compile(
    r"""(?:^(?=[\s"]*[=+\-@])|(?<=[;,\t\n])(?="*[=+\-@]))(?![+-]\d+(\.\d+)?(?:$|[;,\t\n]))"""
)


def inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe in front makes it text.

    Where the list separator is not the file's, a spreadsheet also starts a cell after a semicolon, a comma or
    a tab inside the text, so formulas there get the apostrophe too.
    """
    return FORMULA.sub("'", cell.replace("\r\n", "\n").replace("\r", "\n"))  # csv may not quote a bare \r


def text_columns(problem: Problem) -> list[str]:
    if problem.kind == "choice":
        return ["document", "question", *(f"choice {label}" for label in problem.labels)]
    return ["text"] if problem.kind == "classification" else ["text 1", "text 2"]


def table_writer(file: TextIO, problem: Problem, separator: str) -> Writer:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(
        map(inert, ["label", *(f"p({label})" for label in problem.labels), *text_columns(problem)])
    )

    def write(row: Row, prediction: Prediction) -> None:
        label = inert(prediction["label"]) if problem.labels else f"{prediction['label']:.6g}"
        chances = [f"{chance:.4f}" for chance in prediction.get("probabilities", {}).values()]
        writer.writerow([label, *chances, *map(inert, row.texts)])

    return write


def json_lines_writer(file: TextIO, problem: Problem) -> Writer:
    def write(row: Row, prediction: Prediction) -> None:
        file.write(json.dumps(prediction | dict(zip(text_columns(problem), row.texts, strict=True))) + "\n")

    return write


def glue_writer(file: TextIO, problem: Problem) -> Writer:
    file.write("index\tprediction\n")
    written = 0

    def write(_: Row, prediction: Prediction) -> None:
        nonlocal written
        # The leaderboard refuses an STS-B score outside 0 to 5.
        label = prediction["label"] if problem.labels else f"{min(max(prediction['label'], 0), 5):.3f}"
        file.write(f"{written}\t{label}\n")
        written += 1

    return write
