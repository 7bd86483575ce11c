"""What run folders of earlier formats meant, in today's terms."""

from collections.abc import Collection, Mapping
from typing import Any


def current_settings(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a run.json, as they would be stored today."""
    settings = dict(manifest["settings"])
    if manifest["format"] < 4 and manifest["data"] is not None:  # it has no data until it has begun
        if manifest["command"] == "pretrain":
            settings |= {"optimizer": "adam", "verbatim": True}
        elif settings.get("train"):
            settings |= {"split_copies": True, "allow_unused": True}
    for name in ("train", "text"):
        if isinstance(settings.get(name), str):  # it was one file, or one column
            settings[name] = [settings[name]]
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
