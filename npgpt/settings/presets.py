"""The model sizes, and how the paper's recipe is scaled down to the small ones."""

from typing import Any

COLUMNS = ("layers", "width", "heads", "context", "batch_size", "steps")
ROWS = {
    "tiny": (2, 128, 2, 128, 16, 700),
    "small": (4, 256, 4, 256, 16, 3000),
    "gpt1": (12, 768, 12, 512, 64, 3_000_000),  # 100 epochs of a billion tokens
}
DEFAULT_PRESET = "tiny"
PRESETS: dict[str, dict[str, Any]] = {
    name: dict(zip(COLUMNS, row, strict=True)) for name, row in ROWS.items()
}
VOCABULARIES = {"tiny": {"vocab_size": 2048}, "small": {"vocab_size": 8192}, "gpt1": {"merges": 40_000}}
# Where an architecture departs from a preset. An LSTM has the paper's units, or the Transformer's parameters.
DEPARTURES = {
    ("lstm", preset): {"layers": 1, "heads": 1, "units": units}
    for preset, units in {"tiny": 240, "small": 744, "gpt1": 2048}.items()
}

# Adam's steps of warm-up and peak learning rate.
ADAM_RATES = {"tiny": (350, 4e-3), "small": (600, 2e-3), "gpt1": (2000, 2.5e-4)}
PRETRAINING_LR, FINETUNING_LR = 2.5e-4, 6.25e-5  # the paper's learning rates, at its width of 768
LORA_LR = 5e-4


def lr_for_width(paper_lr: float, width: int) -> float:
    """Adam moves a layer's output in proportion to its width, so a narrower model takes a higher one."""
    return paper_lr * max(1, 768 / width)


def shorten_warmup(warmup: int, peak: float, steps: int) -> tuple[int, float]:
    """The warm-up and peak learning rate of a run too short for the preset's: half the run, and a lower peak.

    In a post-norm model, a learning rate that climbs too steeply leaves it predicting word
    frequencies and nothing else, for good. So the peak falls with the warm-up, down to a quarter.
    """
    shortened = min(warmup, steps // 2)
    return shortened, peak * max(shortened / warmup, 1 / 4)


def finetuning_warmup(steps: int) -> int:
    return round(0.002 * steps)
