"""The sizes of a pre-training run: as given, or else those of the model it starts from or the preset."""

from typing import Any

from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.settings.presets import (
    DEPARTURES,
    LORA_LR,
    PRESETS,
    PRETRAINING_LR,
    VOCABULARIES,
    lr_for_width,
    shorten_warmup,
)
from npgpt.settings.pretraining import Pretraining
from npgpt.terminal.commands import flag


def work_out_sizes(settings: Pretraining, start: Config | None) -> dict[str, Any]:
    defaults = PRESETS[settings.preset] | (inherited(settings, start) if start else fresh(settings))
    steps = settings.steps or defaults["steps"]
    defaults["warmup"], defaults["lr"] = shorten_warmup(defaults["warmup"], defaults["lr"], steps)
    given = {name: getattr(settings, name) for name in defaults}
    return defaults | {name: value for name, value in given.items() if value is not None}


def inherited(settings: Pretraining, start: Config) -> dict[str, Any]:
    fixed = {name: getattr(start, name) for name in ("layers", "width", "heads")} | {
        "units": start.feed_forward
    }
    for name, value in fixed.items():
        if getattr(settings, name) not in (None, value):
            raise UserError(f"{flag(name)} cannot change with --init: that model has {value}.")
    if (settings.context or 0) > start.context:
        raise UserError(f"--context {settings.context} is more than that model's {start.context}.")
    return fixed | {
        "architecture": start.architecture,
        "context": min(PRESETS[settings.preset]["context"], start.context),
        "lr": lr_for_width(LORA_LR * 2 if settings.lora else PRETRAINING_LR, start.width),
    }


def fresh(settings: Pretraining) -> dict[str, Any]:
    """A model larger than its preset needs a lower learning rate."""
    preset, architecture = PRESETS[settings.preset], settings.architecture or "transformer"
    width, layers = settings.width or preset["width"], settings.layers or preset["layers"]
    lr = preset["lr"] * min(1, preset["width"] / width * (preset["layers"] / layers) ** 0.5)
    sizes = {"architecture": architecture, "units": 4 * width, "lr": lr}
    return sizes | DEPARTURES.get((architecture, settings.preset), {})


def new_config(sizes: dict[str, Any], preset: str) -> Config:
    """The vocabulary's size is the preset's, until there is a tokenizer."""
    shape = {name: sizes[name] for name in ("architecture", "context", "layers", "width", "heads")}
    (vocab_size,) = VOCABULARIES[preset].values()
    return Config(**shape, vocab_size=vocab_size, feed_forward=sizes["units"])
