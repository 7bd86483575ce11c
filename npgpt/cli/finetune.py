"""Fine-tune a pre-trained model on a task, or on your own labelled data."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_run_flags, add_settings, train
from npgpt.settings.finetuning import Finetuning
from npgpt.terminal.commands import command_line

MOST_CLASSES = 20  # result.json has them all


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
    for name, value in result["dev"].items():
        beside = [f"of {list(result['labels'])[1]!r}"] if name == "f1" and len(result["labels"]) == 2 else []
        if name in result.get("baseline", {}):
            beside.append(
                f"{'majority' if result['labels'] else 'constant'} baseline {result['baseline'][name]:.4f}"
            )
        if name in result.get("paper", {}):
            beside.append(f"the paper {result['paper'][name]:.3f}, on the test set and from its own weights")
        lines.append(f"  {name} {value:.4f}" + (f"  ({'; '.join(beside)})" if beside else ""))
    lines += class_table(result.get("classes", {}))
    lines.append(f"The model and its plots are in {folder}.")
    following = command_line(
        "predict", model=folder, backend=flags["backend"], kernels=flags["kernels"], input="FILE"
    )
    return Report(result, "\n".join(lines), following + "  # or texts in place of --input")


def class_table(classes: dict[str, dict[str, float]]) -> list[str]:
    if not 0 < len(classes) <= MOST_CLASSES:
        return []
    return ["  precision  recall      F1  examples  class"] + [
        f"  {of['precision']:9.3f} {of['recall']:7.3f} {of['f1']:7.3f} {of['examples']:9,}  {label!r}"
        for label, of in classes.items()
    ]
