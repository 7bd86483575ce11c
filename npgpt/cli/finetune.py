"""Fine-tune a pre-trained model on a task, or on your own labelled data."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_run_flags, add_settings, train
from npgpt.cli.scores import score_lines
from npgpt.settings.finetuning import Finetuning
from npgpt.terminal.commands import command_line


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Finetuning)
    add_run_flags(parser)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.api.finetuning import finetune_into

    if not (finished := train(finetune_into, flags)):
        return Report(None, "")
    folder, _, result = finished
    kept = (
        f"Epoch {result['best_epoch']} was best, and is kept" if "best_epoch" in result else "The best epoch"
    )
    lines = [f"{kept}. On {result['dev_examples']:,} dev examples ({result['seconds']:,.0f} s):"]
    lines += score_lines(result["dev"], result)
    lines.append(f"The model, its plots and its answers on the dev set are in {folder}.")
    following = command_line(
        "predict", model=folder, backend=flags["backend"], kernels=flags["kernels"], input="FILE"
    )
    return Report(result, "\n".join(lines), following + "  # or texts in place of --input")
