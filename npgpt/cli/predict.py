"""Label texts, a file or a task's split with a fine-tuned model, or answer prompts."""

import json
from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_settings
from npgpt.settings.inference import Predicting
from npgpt.settings.options import parse


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "texts",
        nargs="*",
        metavar="TEXT",
        help="one for each example; two for a pair; or a question and its choices",
    )
    add_settings(parser, Predicting)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    """The input may be larger than memory, so this prints as it goes, and leaves nothing to report."""
    from npgpt.api.prediction import predict

    texts, count = flags.pop("texts"), 0
    for count, prediction in enumerate(
        predict(Predicting(**parse(Predicting, flags)), texts, show=not as_json), 1
    ):
        if as_json:
            print('{"predictions": [' if count == 1 else ", ", json.dumps(prediction), sep="", end="")
    if as_json:
        print("]}" if count else '{"predictions": []}')
    return Report(None, "")
