"""Rerun one of the paper's experiments, and write its table beside the paper's figures."""

from argparse import ArgumentParser
from importlib import import_module
from typing import Any

from npgpt.cli.common import Report, add_settings
from npgpt.errors import UserError
from npgpt.settings.experiments import Experiment
from npgpt.settings.options import parse
from npgpt.terminal.commands import flag

EXPERIMENTS = {
    "results": "Tables 2 to 4",
    "ablations": "Table 5",
    "layers": "Figure 2, left",
    "zero-shot": "Figure 2, right",
}


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment", choices=EXPERIMENTS, help="; ".join(map(": ".join, EXPERIMENTS.items()))
    )
    add_settings(parser, Experiment)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    name = flags.pop("experiment")
    only = {
        "transfer_layers": ["layers"],
        "lstm": ["ablations", "zero-shot"],
        "train": ["results", "ablations", "layers"],
    }
    for setting, users in only.items():
        if flags[setting] and name not in users:
            raise UserError(f"{flag(setting)} is only for {' and '.join(users)}.")
    experiment = import_module("npgpt.experiments." + name.replace("-", "_"))
    rows, markdown = experiment.run(Experiment(**parse(Experiment, flags)))
    return Report({"rows": rows}, markdown)
