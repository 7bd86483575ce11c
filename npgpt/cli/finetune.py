"""Fine-tune a pre-trained model on a labelled task."""

from argparse import ArgumentParser
from typing import Any

import npgpt
from npgpt.cli.common import Report, add_run_flags, add_settings
from npgpt.commands import command_line
from npgpt.settings import Finetuning


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Finetuning)
    add_run_flags(parser)


def run(flags: dict[str, Any]) -> Report:
    from npgpt.runs.folder import stored_settings

    model = npgpt.finetune(**flags)
    result, settings = model.result or {}, stored_settings(model.folder)
    metrics = ", ".join(f"{name} {value:.4f}" for name, value in result["dev"].items())
    summary = (
        f"Dev {metrics} on {result['task']}, over {result['dev_examples']:,} examples "
        f"({result['seconds']:,.0f} s). The best epoch's model and the curves are in {model.folder}."
    )
    shared = {  # what was typed, or for a resumed run all that is not a default
        name: value if flags[name] is None else flags[name]
        for name, value in settings.items()
        if name != "transfer_layers"
        and value != getattr(Finetuning, name)
        and (flags[name] is not None or flags["resume"])
    }
    if settings["transfer_layers"] == "none":
        return Report(result, summary, command_line("finetune", **shared) + "  # the same, with pre-training")
    without = command_line("finetune", **shared, transfer_layers="none")
    return Report(result, summary, without + "  # the same, without pre-training")
