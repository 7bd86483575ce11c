"""What run folders of earlier formats meant, in today's terms."""

from collections.abc import Collection, Mapping
from typing import Any

# What a pre-training run of format 1 did about the settings that came later. It read JSON Lines as text.
SINCE_FORMAT_1 = {"plain": True, "architecture": "transformer", "epochs": None, "text": None, "units": None}


def current_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a run.json, as they would be stored today."""
    settings = dict(stored)
    if isinstance(settings.get("train"), str):  # it was one file
        settings["train"] = [settings["train"]]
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
