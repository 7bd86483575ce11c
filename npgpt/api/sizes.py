"""The sizes of a pre-training run: as given, or else those of the model it starts from or the preset."""

from typing import Any

from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.settings.presets import (
    LSTM_UNITS,
    PRESETS,
    PRETRAINING_RATE,
    VOCABULARIES,
    rate_for_width,
    shorten_warmup,
)
from npgpt.settings.training import Pretraining
from npgpt.terminal.commands import flag


def work_out_sizes(settings: Pretraining, start: Config | None) -> dict[str, Any]:
    preset = PRESETS[settings.preset]
    defaults = preset | (inherited(settings, start) if start else fresh(settings))
    if settings.units and defaults["architecture"] != "lstm":
        raise UserError("--units is for --architecture lstm.")
    steps = settings.steps or defaults["steps"]
    defaults["warmup"], defaults["lr"] = shorten_warmup(defaults["warmup"], defaults["lr"], steps)
    given = {name: getattr(settings, name) for name in defaults}
    return defaults | {name: value for name, value in given.items() if value is not None}


def inherited(settings: Pretraining, start: Config) -> dict[str, Any]:
    fixed = {name: getattr(start, name) for name in ("architecture", "layers", "width", "heads")}
    if start.architecture == "lstm":
        fixed["units"] = start.feed_forward
    for name, value in fixed.items():
        if getattr(settings, name) not in (None, value):
            raise UserError(f"{flag(name)} cannot change with --init: that model has {value}.")
    if (settings.context or 0) > start.context:
        raise UserError(f"--context {settings.context} is more than that model's {start.context}.")
    context = min(PRESETS[settings.preset]["context"], start.context)
    return fixed | {"context": context, "lr": rate_for_width(PRETRAINING_RATE, start.width)}


def fresh(settings: Pretraining) -> dict[str, Any]:
    """A model larger than its preset needs a lower rate."""
    preset = PRESETS[settings.preset]
    width, layers = settings.width or preset["width"], settings.layers or preset["layers"]
    rate = preset["lr"] * min(1, preset["width"] / width * (preset["layers"] / layers) ** 0.5)
    if settings.architecture == "lstm":
        return {
            "architecture": "lstm",
            "layers": 1,
            "heads": 1,
            "units": LSTM_UNITS[settings.preset],
            "lr": rate,
        }
    return {"architecture": "transformer", "lr": rate}


def new_config(sizes: dict[str, Any], preset: str) -> Config:
    """The vocabulary's size is the preset's, until there is a tokenizer."""
    shape = {name: sizes[name] for name in ("architecture", "context", "layers", "width", "heads")}
    (vocab_size,) = VOCABULARIES[preset].values()
    return Config(**shape, vocab_size=vocab_size, feed_forward=sizes.get("units", 4 * sizes["width"]))
