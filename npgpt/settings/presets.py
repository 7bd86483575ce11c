"""The model sizes, and how the paper's recipe is scaled down to the small ones."""

from typing import Any

COLUMNS = ("layers", "width", "heads", "context", "batch_size", "steps", "warmup", "lr")
ROWS = {
    "tiny": (2, 128, 2, 128, 16, 700, 350, 4e-3),
    "small": (4, 256, 4, 256, 16, 3000, 600, 2e-3),
    "gpt1": (12, 768, 12, 512, 64, 3_000_000, 2000, 2.5e-4),  # 100 epochs of a billion tokens
}
PRESETS: dict[str, dict[str, Any]] = {
    name: dict(zip(COLUMNS, row, strict=True)) for name, row in ROWS.items()
}
VOCABULARIES = {"tiny": {"vocab_size": 2048}, "small": {"vocab_size": 8192}, "gpt1": {"merges": 40_000}}
LSTM_UNITS = {"tiny": 240, "small": 744, "gpt1": 2048}  # the paper's, or about the Transformer's parameters

PRETRAINING_RATE, FINETUNING_RATE = 2.5e-4, 6.25e-5  # the paper's, at its width of 768


def rate_for_width(paper_rate: float, width: int) -> float:
    """Adam moves a layer's output in proportion to its width, so a narrower model takes a higher rate."""
    return paper_rate * max(1, 768 / width)


def shorten_warmup(warmup: int, rate: float, steps: int) -> tuple[int, float]:
    """The warm-up and peak rate of a run too short for the preset's: half the run, and a lower peak.

    With the norm after the sum, a rate that climbs too steeply leaves the model predicting word
    frequencies and nothing else, for good. So the peak falls with the warm-up, down to a quarter.
    """
    shortened = min(warmup, steps // 2)
    return shortened, rate * max(shortened / warmup, 1 / 4)


def finetuning_warmup(steps: int) -> int:
    return round(0.002 * steps)
