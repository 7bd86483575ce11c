"""Run folders of earlier formats, in today's terms.

A folder is migrated in memory, as it is read. Its files change only if its run goes on.
Format 2 was written by 89e1776, and format 3 by version 0.1.0. Elsewhere the code sees only settings: six
stored switches, which are set here alone, let an earlier run go on as it began.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.corpus import Portion
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.pretraining import Pretraining

FORMAT = 4  # of everything in a run folder


def current_manifest(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a run.json, as they would be written today."""
    if stored["format"] > FORMAT:
        raise UserError(f"its format is {stored['format']}, which needs a newer npgpt.")
    if stored["format"] < 2:
        raise UserError(f"its format is {stored['format']}, which no release wrote.")
    settings = dict(stored["settings"])
    for name in ("train", "text"):
        if isinstance(settings.get(name), str):  # it was one file, or one column
            settings[name] = [settings[name]]
    given = stored.get("given", list(settings))

    if stored["data"] is not None:  # the run has begun, so a setting that it lacks was added later
        if stored["command"] == "pretrain":
            settings = asdict(Pretraining()) | settings | earlier_pretraining(stored)
        else:
            settings = asdict(Finetuning()) | settings | earlier_finetuning(stored)
        if settings["backend"] == "numpy" and settings["precision"] is None:  # a CPU had only float32
            settings["precision"] = "fp32"
    return {
        "command": stored["command"],
        "settings": settings,
        "given": given,
        "data": stored["data"],
        "architecture": stored.get("architecture"),
        "extends": current_result(stored["extends"]) if stored.get("extends") else None,
    }


def current_result(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a result.json. A figure that its release did not record is None."""
    result = dict(stored)
    if "steps" in result:  # of pre-training, which used to keep its last weights
        result.setdefault("best_step", result["steps"])
        result.setdefault("bits_per_byte", None)
    else:
        result.setdefault("best_epoch", None)
    return result


def began_in_format_2(stored: Mapping[str, Any]) -> bool:
    """Version 0.1.0 wrote `first_format` into a run that it resumed."""
    return stored.get("first_format", stored["format"]) == 2


def earlier_pretraining(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with which today's code does what the run's own release did."""
    settings: dict[str, Any] = {}
    if "portions" not in stored["settings"]:  # a corpus was always read whole
        settings["portions"] = [Portion(shards=None, max_characters=None)]
    if stored["settings"].get("order") is None:
        settings |= {"order": stored["settings"]["seed"], "skip": 0}
    if stored["format"] <= 3:
        settings |= {"optimizer": "adam", "verbatim": True, "unused_prose": True}
    if began_in_format_2(stored):
        settings |= {"join_documents": True, "records_only": True}
    return settings


def earlier_finetuning(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The same for fine-tuning."""
    settings: dict[str, Any] = {}
    if stored["format"] <= 3 and stored["settings"].get("train"):
        settings |= {"split_copies": True, "allow_unused": True, "fixed_columns": True}
    if began_in_format_2(stored):
        settings |= {"plain_head": True, "uncapped_dev": True}
    return settings


def earlier_names(stored: Collection[str]) -> dict[str, str]:
    """Our names for those of a checkpoint's parameters that had others.

    Up to format 2, each of GPT-2's norms was filed under the layer before it.
    """
    if "embedding.gain" not in stored:
        return {}
    blocks = range(sum(name.endswith(".attention.gain") for name in stored))
    ours = [*(f"blocks.{n}.norm_{k}" for n in blocks for k in (1, 2)), "final_norm"]
    theirs = ["embedding", *(f"blocks.{n}.{part}" for n in blocks for part in ("attention", "feed_forward"))]
    return {
        f"{new}.{kind}": f"{old}.{kind}"
        for new, old in zip(ours, theirs, strict=True)
        for kind in ("gain", "shift")
    }
