"""Pre-train a language model on text."""

from argparse import ArgumentParser
from typing import Any

import npgpt
from npgpt.cli.common import Report, add_run_flags, add_settings
from npgpt.commands import command_line
from npgpt.presets import PRESETS, VOCABULARIES
from npgpt.settings import Pretraining


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Pretraining)
    add_run_flags(parser)
    parser.epilog = "presets:" + "".join(
        f"\n  {name:6} "
        + ", ".join(f"{size} {value}" for size, value in (sizes | VOCABULARIES[name]).items())
        for name, sizes in PRESETS.items()
    ).replace("_", " ")


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.runs.folder import stored_settings

    model = npgpt.pretrain(**flags)
    result, settings = model.result or {}, stored_settings(model.folder)
    summary = (
        f"Held-out loss {result['valid_loss']:.3f}, perplexity {result['valid_perplexity']:.5g}, after "
        f"{result['steps']:,} steps ({result['tokens_per_s']:,} tokens/s, {result['seconds']:,.0f} s). "
        f"The model and its curves are in {model.folder}."
    )
    task = "sst2" if settings["data"] else "demo"
    return Report(
        result, summary, command_line("finetune", task=task, model=model.folder, backend=flags["backend"])
    )
