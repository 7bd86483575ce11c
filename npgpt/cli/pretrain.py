"""Pre-train a language model on text."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_run_flags, add_settings, train
from npgpt.settings.presets import PRESETS, VOCABULARIES
from npgpt.settings.pretraining import Pretraining
from npgpt.terminal.commands import command_line


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Pretraining)
    add_run_flags(parser)
    parser.epilog = "presets:" + "".join(
        f"\n  {name:6} "
        + ", ".join(f"{size} {value}" for size, value in (sizes | VOCABULARIES[name]).items())
        for name, sizes in PRESETS.items()
    ).replace("_", " ")


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.api.pretraining import pretrain_into

    if not (finished := train(pretrain_into, flags)):
        return Report(None, "")
    folder, settings, result = finished
    scores = f"Held-out loss {result['valid_loss']:.3f}, perplexity {result['valid_perplexity']:.5g}"
    if "bits_per_byte" in result:  # the results of earlier releases lack it
        scores += f", {result['bits_per_byte']:.3f} bits per byte"
    steps = f"{result['steps']:,} steps"
    if result.get("best_step", result["steps"]) != result["steps"]:
        steps = f"{result['best_step']:,} of {steps}"
    summary = (
        f"{scores}, after {steps} ({result['tokens_per_s']:,} tokens/s, {result['seconds']:,.0f} s). "
        f"The model and its curves are in {folder}."
    )
    if "initial_valid_loss" in result:
        summary += f" Before training, the held-out loss was {result['initial_valid_loss']:.3f}."
    machine = {"backend": flags["backend"], "kernels": flags["kernels"]}
    if settings.data:  # the demo task is made of Python's documentation, and the others need a download
        return Report(result, summary, command_line("generate", model=folder, prompt="It was", **machine))
    return Report(result, summary, command_line("finetune", task="demo", model=folder, **machine))
