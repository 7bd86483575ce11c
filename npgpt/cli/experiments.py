"""Rerun one of the paper's experiments, and write its table beside the paper's figures."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_settings
from npgpt.settings import Experiment, parse


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", choices=["results"], help="results: Tables 2 to 4")
    add_settings(parser, Experiment)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.experiments.results import run_results

    del flags["experiment"]
    rows, markdown = run_results(Experiment(**parse(Experiment, flags)))
    return Report({"rows": rows}, markdown)
